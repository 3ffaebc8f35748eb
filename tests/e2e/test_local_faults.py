"""A local caller that dies, stalls or sends garbage harms no one else."""

import collections
import os
import random
import socket

import psutil
import pytest
from grpc import StatusCode

from tests.e2e.buffers import HostBuffer
from tests.e2e.local_steps import LocalSteps, packet_of
from tests.e2e.wire import CODES, MIB, request_of
from tests.e2e.work import Work, slow_work, until_accepted, until_rise, wait_until_idle, wordy_work
from tests.python.support import lease_socket, random_logits, wait_until

pytestmark = pytest.mark.usefixtures("bystander")
CALLERS_FAULTS = {
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.RESOURCE_EXHAUSTED,
    StatusCode.DEADLINE_EXCEEDED,
}


def test_a_caller_that_dies_cancels_its_step(server, connection):
    """All that the server sees of a death is the connection closing."""
    cancelled = until_rise(server, "tokendraw_calls_total", method="local", code="CANCELLED")
    with cancelled, HostBuffer(lease_socket(server)) as buffer:
        work = slow_work(connection, 20, buffer)
        with until_accepted(server, "shared_memory"):
            LocalSteps(buffer).send(work.request)


def test_a_caller_that_stalls_in_a_reply_holds_up_only_itself(server):
    work = wordy_work()
    with HostBuffer(lease_socket(server)) as deaf, HostBuffer(lease_socket(server)) as other:
        before = server.metric("tokendraw_calls_total", method="local")
        with until_rise(server, "tokendraw_calls_total", method="local"):
            for step in range(5):
                LocalSteps(deaf).send(work.request, step)
        work.run(LocalSteps(other))
        assert server.metric("tokendraw_calls_total", method="local") == before + 2
        for step in range(5):
            reply = LocalSteps(deaf).receive()
            assert reply.id == step
            work.check(reply.response)


def test_callers_that_leave_in_a_reply_leave_no_thread_or_descriptor(server):
    process, request = psutil.Process(server.process.pid), wordy_work(1).request
    wait_until_idle(server)
    threads, descriptors = process.num_threads(), process.num_fds()
    for _ in range(40):
        with HostBuffer(lease_socket(server), MIB) as buffer, open(os.devnull) as stray:
            socket.send_fds(buffer.connection, [packet_of(buffer.place(request))], [stray.fileno()])
            assert buffer.connection.recv(1) == b"\1"
    # gRPC's own threads and connections come and go.
    wait_until(lambda: process.num_threads() < threads + 20)
    wait_until(lambda: process.num_fds() < descriptors + 20)


@pytest.mark.long
def test_a_caller_that_never_reads_loses_its_lease(server):
    with HostBuffer(lease_socket(server)) as deaf:
        LocalSteps(deaf).send(wordy_work().request)
        wait_until(lambda: server.metric("tokendraw_shared_buffers") == 1)
        wait_until(lambda: server.metric("tokendraw_shared_buffers") == 0, 40)
        marks = {packet[0] for packet in iter(lambda: deaf.connection.recv(MIB), b"")}
        assert marks == {1}


def mutated(packet, rng):
    packet = bytearray(packet)
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(packet) + 1), rng.randrange(len(packet) + 1)
        packet[start : start + rng.choice([0, 1, 1, 1, 4, 1000])] = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(8), b"\xff" * 9 + b"\1", packet[other:][:16]]
        )
    return bytes(packet) or b"\0"


@pytest.mark.parametrize("rounds", [3000, pytest.param(200_000, marks=pytest.mark.long)])
def test_every_mutated_packet_gets_one_answer(server, rounds):
    rng, codes, rows = random.Random(rounds), collections.Counter(), random_logits(3, 50)
    params = {"top_k": 5, "logit_bias": {1: 2}, "prompt_token_ids": [1], "repetition_penalty": 2}
    requests = [
        request_of(rows, params, indices=[2, 0], output={"kept": True, "logprobs": {"top_n": 2}}),
        request_of(rows, {"typical_p": 0.5}, drafts=[{"token_ids": [1, 2], "parents": [-1, -1]}]),
        request_of(rows, {}, {"top_p": 0.5}, {"draw": 2}, mask={"data": b"\x0f" * 8, "rows": 1}),
    ]
    with HostBuffer(lease_socket(server), MIB) as buffer:
        steps, packets = LocalSteps(buffer), [packet_of(buffer.place(each)) for each in requests]
        for _ in range(rounds):
            buffer.connection.send(mutated(rng.choice(packets), rng))
            codes[CODES[steps.receive().failure.code]] += 1
        Work().run(steps)
    assert {StatusCode.OK, StatusCode.INVALID_ARGUMENT} <= set(codes)
    assert set(codes) <= {StatusCode.OK, *CALLERS_FAULTS}


def test_an_empty_packet_ends_the_lease(server):
    with HostBuffer(lease_socket(server), MIB) as buffer:
        buffer.connection.send(b"")
        assert buffer.connection.recv(1) == b""
