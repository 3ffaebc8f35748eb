"""A lease's connection is the same service as gRPC."""

import contextlib
import time

import numpy as np
import psutil
import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.buffers import BUFFERS, HostBuffer
from tests.e2e.fixtures import each_backend_with
from tests.e2e.local_steps import PACKET_BYTES, LocalSteps, packet_of
from tests.e2e.wire import MIB, Connection, announce, fails, pushback_ms, request_of, response_of
from tests.e2e.work import (
    ROOM_FOR_ANY_WORK,
    Work,
    slow_work,
    until_accepted,
    until_rise,
    wordy_work,
)
from tests.python.support import SHARED_FLAG, lease_socket, random_logits, wait_until
from tests.support.server import Server

ROWS = random_logits(3, 5000)
SEED = {"seed": 1, "offset": 0}
REQUESTS = [
    request_of(ROWS, {**SEED, "top_k": 50, "top_p": 0.9}, dtype=pb.DTYPE_BF16),
    request_of(ROWS, SEED, indices=[2, 0], num_samples=5, output={"logprobs": {"top_n": 3}}),
    request_of(ROWS, {**SEED, "logit_bias": {7: 9}, "min_p": 0.1}, output={"kept": True}),
    request_of(ROWS, {**SEED, "draw": pb.DRAW_CUMULATIVE}, drafts=[{"token_ids": [1, 2]}]),
    request_of([[np.nan, 0], [0, 1]], SEED, output={"seed": True, "kept_mask": True}),
]


@pytest.fixture
def buffer(server):
    with HostBuffer(lease_socket(server)) as leased:
        yield leased


@each_backend_with(["shared_memory"])
def test_answers_equal_grpcs(server, connection, transport):
    with BUFFERS[transport](lease_socket(server)) as buffer:
        steps = LocalSteps(buffer)
        for step_id, request in enumerate(REQUESTS, 2**63):
            steps.send(request, step_id)
            expected = pb.SampleStreamResponse(id=step_id, response=connection.sample(request))
            assert steps.receive() == expected


def test_a_bad_step_fails_as_by_grpc_and_is_counted_and_logged():
    bad = request_of([1], {"top_p": 90})
    with Server(SHARED_FLAG) as server, HostBuffer(lease_socket(server)) as buffer:
        steps = LocalSteps(buffer)
        with fails(StatusCode.INVALID_ARGUMENT) as local:
            steps.sample(bad)
        Work().run(steps)
        (line,) = (line for line in server.log().splitlines() if "warning" in line)
        assert "unix:local-" in line and local.value.details() in line
        for code in ("OK", "INVALID_ARGUMENT"):
            assert server.metric("tokendraw_calls_total", method="local", code=code) == 1
        assert server.metric("tokendraw_calls_total") == 2
        assert server.metric("tokendraw_call_duration_seconds_count", method="local") == 1
        assert server.metric("tokendraw_logits_bytes_total", transport="shared_memory") == 4000
        with Connection(server.address) as connection:
            assert connection.start(bad).details() == local.value.details()


def test_a_long_reply_comes_in_marked_packets(connection, buffer):
    work, steps = wordy_work(), LocalSteps(buffer)
    steps.send(work.request)
    packets = steps.packets()
    assert [packet[0] for packet in packets] == [1] * (len(packets) - 1) + [0]
    assert len(packets) > 1 and max(map(len, packets)) <= PACKET_BYTES
    reply = pb.SampleStreamResponse.FromString(b"".join(packet[1:] for packet in packets))
    assert reply.response == connection.sample(work.request)


def test_max_step_bytes_is_exact(buffer):
    work, steps = Work(), LocalSteps(buffer)
    request = buffer.place(work.request)
    history = request.params[0].prompt_token_ids
    history.extend([0] * (buffer.max_step_bytes // 2))
    history.extend([0] * (buffer.max_step_bytes - len(packet_of(request, 9))))
    buffer.connection.send(packet_of(request, 9))
    work.check(response_of(steps.receive()))

    history.append(0)
    buffer.connection.send(packet_of(request, 9))
    reply = steps.receive()
    assert reply.id == 9
    with fails(StatusCode.RESOURCE_EXHAUSTED, "max_step_bytes"):
        response_of(reply)
    work.run(steps)


def test_a_step_expires_and_the_connection_goes_on(server, connection, buffer):
    work, steps = slow_work(connection, 20, buffer), LocalSteps(buffer)
    with until_rise(server, "tokendraw_calls_total", method="local", code="DEADLINE_EXCEEDED"):
        steps.send(work.request, timeout_ms=20)
    with fails(StatusCode.DEADLINE_EXCEEDED):
        response_of(steps.receive())
    Work().run(steps)


@pytest.mark.parametrize("limit", ["--max_calls=1", f"--max_pending_bytes={MIB}"])
def test_steps_share_the_budgets_of_calls(limit):
    with Server(SHARED_FLAG, limit) as server, HostBuffer(lease_socket(server)) as buffer:
        steps, work = LocalSteps(buffer), wordy_work()
        with Connection(server.address) as other:
            holder = other.start_without_sending(announce(MIB))
            wait_until(lambda: server.metric("tokendraw_pending_bytes") > 0)
            with fails(StatusCode.UNAVAILABLE, limit.split("=")[0]) as refusal:
                work.run(steps)
            assert holder.cancel()
        assert pushback_ms(refusal.value) > 0
        wait_until(lambda: server.metric("tokendraw_pending_bytes") == 0)
        work.run(steps)


def test_a_drain_finishes_the_accepted_step_and_refuses_the_next(backend):
    with (
        Server(SHARED_FLAG, ROOM_FOR_ANY_WORK, backend=backend) as server,
        Connection(server.address) as connection,
        HostBuffer(lease_socket(server)) as busy,
        HostBuffer(lease_socket(server)) as idle,
    ):
        work, stream = slow_work(connection, 1, busy), connection.stream()
        Work().run(stream)
        with until_accepted(server, "shared_memory"):
            LocalSteps(busy).send(work.request)
        server.process.terminate()
        with fails(StatusCode.UNAVAILABLE, "shutting down"):
            stream.receive(1)
        with fails(StatusCode.UNAVAILABLE, "shutting down") as refusal:
            Work().run(LocalSteps(idle))
        assert pushback_ms(refusal.value) > 0
        work.check(response_of(LocalSteps(busy).receive()))
        assert server.process.wait(10) == 0
        assert busy.connection.recv(1) == idle.connection.recv(1) == b""


def test_idle_leases_use_no_cpu(server):
    """A thread that polled would spoil every second, and a busy host spoils few."""
    process = psutil.Process(server.process.pid)

    def cpu_in_a_second():
        before = sum(process.cpu_times()[:2])
        time.sleep(1)
        return sum(process.cpu_times()[:2]) - before

    with contextlib.ExitStack() as stack:
        for _ in range(16):
            Work().run(LocalSteps(stack.enter_context(HostBuffer(lease_socket(server), MIB))))
        assert any(cpu_in_a_second() < 0.03 for _ in range(3))
