import asyncio
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import psutil
import pytest
import tokendraw
from tokendraw.v1 import sampler_pb2 as pb

from tests.python.support import (
    TRANSPORTS,
    lease_socket,
    open_sampler,
    random_logits,
    restarting,
    wait_until,
)
from tests.support.server import ROOT, Server, free_port

LOGITS = random_logits()
WAYS = ["blocking-unary", "blocking-stream", "asyncio-unary", "asyncio-stream"]


def freeze(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)


@contextlib.contextmanager
def scripted_server(failures, health=None, message="scripted"):
    """Fails each attempt with the next (code, pushback in ms), and then answers with token 0."""
    seen = SimpleNamespace(requests=[], times=[], headers=[], peers=set())
    script = iter(failures)

    def attempt(request, context):
        seen.requests.append(request)
        seen.times.append(time.monotonic())
        seen.headers.append(dict(context.invocation_metadata()))
        seen.peers.add(context.peer())
        return next(script, None), pb.SampleResponse(token_ids=[0] * request.logits.rows)

    def unary(request, context):
        failure, response = attempt(request, context)
        if failure:
            context.set_trailing_metadata([("grpc-retry-pushback-ms", str(failure[1]))])
            context.abort(failure[0], message)
        return response.SerializeToString()

    def stream(steps, context):
        for step in steps:
            failure, response = attempt(step.request, context)
            reply = pb.SampleStreamResponse(id=step.id, response=response)
            if failure:
                reply.failure.code, reply.failure.retry_after_ms = failure[0].value[0], failure[1]
                reply.failure.message = message
            yield reply.SerializeToString()

    def watch(_request, _context):
        yield health

    handlers = {
        "tokendraw.v1.Sampler": {
            "Sample": grpc.unary_unary_rpc_method_handler(unary, pb.SampleRequest.FromString),
            "SampleStream": grpc.stream_stream_rpc_method_handler(
                stream, pb.SampleStreamRequest.FromString
            ),
        },
        "grpc.health.v1.Health": {"Watch": grpc.unary_stream_rpc_method_handler(watch)}
        if health
        else {},
    }
    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(
            threads, [grpc.method_handlers_generic_handler(*entry) for entry in handlers.items()]
        )
        seen.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield seen
        finally:
            server.stop(0).wait()


@pytest.mark.parametrize("way", WAYS)
def test_a_large_unseeded_request_is_resent_unchanged_after_the_pushback(way):
    busy = [(grpc.StatusCode.UNAVAILABLE, 150)] * 2
    with scripted_server(busy) as server, open_sampler(way, server, connect_timeout=0.2) as sample:
        result = sample(LOGITS[:2])
    first, second, third = server.requests
    assert first == second == third
    assert first.params[0].seed == result.seed
    assert np.diff(server.times).min() >= 0.15
    if "unary" in way:
        assert server.headers[0]["tokendraw-request-bytes"] == str(first.ByteSize())


@pytest.mark.parametrize("way", WAYS)
def test_the_deadline_covers_every_retry(way):
    busy = itertools.repeat((grpc.StatusCode.UNAVAILABLE, 0))
    with scripted_server(busy) as server, open_sampler(way, server) as sample:
        started = time.monotonic()
        with pytest.raises(tokendraw.Error, match=server.address) as caught:
            sample(LOGITS[0, :9], timeout=0.4)
    assert time.monotonic() - started < 2
    assert caught.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
    assert 2 <= len(server.requests) <= 8


@pytest.mark.parametrize("way", WAYS)
def test_other_failures_are_final(way):
    with (
        scripted_server([(grpc.StatusCode.RESOURCE_EXHAUSTED, 0)]) as server,
        open_sampler(way, server) as sample,
        pytest.raises(tokendraw.Error, match="scripted") as caught,
    ):
        sample(LOGITS[0])
    assert caught.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert len(server.requests) == 1


@pytest.mark.parametrize("way", ["blocking-unary", "asyncio-unary"])
def test_a_reset_for_want_of_buffers_is_retried(way):
    reset = "Stream removed (RST_STREAM (Received RST_STREAM with error code 11))"
    with (
        scripted_server([(grpc.StatusCode.RESOURCE_EXHAUSTED, 0)], message=reset) as server,
        open_sampler(way, server) as sample,
    ):
        assert sample(LOGITS[0]).token_ids.tolist() == [0]
    assert len(server.requests) == 2


def test_parts_travel_over_separate_connections_and_are_retried_alone():
    busy = [(grpc.StatusCode.UNAVAILABLE, 0)]
    with scripted_server(busy) as server, open_sampler("split", server) as sample:
        sample(LOGITS)
    assert (len(server.peers), len(server.requests)) == (3, 4)
    assert all(len(request.logits.data) >= 1 << 20 for request in server.requests)


def test_calls_are_spread_over_the_healthy_replicas(server, own_server):
    not_serving = b"\x08\x02"
    with scripted_server([], health=not_serving) as draining:
        address = f"ipv4:{server.address},{own_server.address},{draining.address}"
        before = server.metric("tokendraw_calls_total")
        with tokendraw.Client(address) as client:
            for _ in range(200):
                client.sample(LOGITS[0, :9])
    assert not draining.requests
    assert server.metric("tokendraw_calls_total") - before > 20
    assert own_server.metric("tokendraw_calls_total") > 20


@pytest.mark.parametrize("way", WAYS)
def test_an_unreachable_server_is_named(way):
    nobody = SimpleNamespace(address=f"127.0.0.1:{free_port()}")
    with (
        open_sampler(way, nobody, connect_timeout=0.2) as sample,
        pytest.raises(tokendraw.Error, match=f"cannot reach .* {nobody.address}") as caught,
    ):
        sample(LOGITS[0])
    assert caught.value.code is grpc.StatusCode.UNAVAILABLE


def test_a_listener_that_never_answers_counts_as_unreachable():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = tokendraw.Client(f"127.0.0.1:{silent.getsockname()[1]}", connect_timeout=2)
        started = time.monotonic()
        with client, pytest.raises(tokendraw.Error, match="cannot reach"):
            client.sample(LOGITS[0])
    assert time.monotonic() - started < 3.8


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_restart_changes_no_token(own_server, transport):
    with open_sampler(transport, own_server, connect_timeout=4.5) as sample:
        before = sample(LOGITS, seed=1).token_ids
        with restarting(own_server):
            assert sample(LOGITS, seed=1).token_ids.tolist() == before.tolist()


def test_steps_in_flight_survive_a_restart_and_fail_alone(own_server, client):
    logits = LOGITS[:, :500].copy()
    expected = [client.sample(logits + step, seed=1, offset=step).token_ids for step in range(9)]
    with tokendraw.Client(own_server.address) as own, own.stream() as stream:
        stream.sample(logits)
        freeze(own_server)
        bad = stream.submit(logits, top_p=2)
        steps, reused = [], np.empty_like(logits)
        for step in range(9):
            reused[:] = logits + step
            steps.append(stream.submit(reused, seed=1, offset=step))
        reused[:] = np.nan
        with restarting(own_server):
            tokens = [step.result().token_ids for step in reversed(steps)]
        np.testing.assert_equal(tokens[::-1], expected)
        with pytest.raises(tokendraw.InvalidArgumentError, match="top_p"):
            bad.result()


def test_an_oversized_step_fails_alone():
    with (
        Server("--max_request_bytes=1048576") as server,
        tokendraw.Client(server.address) as client,
        client.stream() as stream,
    ):
        large, small = stream.submit(LOGITS), stream.submit(LOGITS[0], temperature=0)
        assert small.result().token_ids[0] == LOGITS[0].argmax()
        with pytest.raises(tokendraw.Error) as caught:
            large.result()
    assert caught.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("way", WAYS)
def test_a_frozen_server_costs_one_deadline(own_server, way):
    with open_sampler(way, own_server) as sample:
        sample(LOGITS[0])
        freeze(own_server)
        with pytest.raises(tokendraw.Error, match=r"within 0\.2 s"):
            sample(LOGITS[1], timeout=0.2)
        own_server.process.send_signal(signal.SIGCONT)
        assert sample(LOGITS[2], temperature=0).token_ids[0] == LOGITS[2].argmax()


def test_concurrent_asyncio_steps_get_their_own_replies(server):
    async def decode():
        async with tokendraw.AsyncClient(server.address) as client, client.stream() as stream:
            assert (await client.info()).backend == "cpu"
            steps = [asyncio.create_task(stream.sample(row, temperature=0)) for row in LOGITS]
            await asyncio.sleep(0)
            steps[0].cancel()
            return [result.token_ids[0] for result in await asyncio.gather(*steps[1:])]

    assert asyncio.run(decode()) == LOGITS[1:].argmax(1).tolist()


def test_a_closed_client_says_so(server):
    with tokendraw.Client(server.address) as client:
        client.sample(LOGITS[0])
    with pytest.raises(tokendraw.Error, match="is closed"):
        client.sample(LOGITS[0])


def test_a_client_that_is_never_closed_leaks_no_connection(own_server):
    process = psutil.Process(own_server.process.pid)
    before = process.num_fds()
    for _ in range(10):
        tokendraw.Client(own_server.address).sample(LOGITS[0])
        tokendraw.Client(own_server.address).stream().sample(LOGITS[0])
    wait_until(lambda: process.num_fds() <= before + 2)


def test_an_asyncio_client_in_a_second_loop_says_so(server):
    client = tokendraw.AsyncClient(server.address)
    with contextlib.closing(asyncio.new_event_loop()) as first:
        first.run_until_complete(client.info())
        with pytest.raises(tokendraw.Error, match="another event loop"):
            asyncio.run(client.info())
        first.run_until_complete(client.close())


def test_a_program_that_closes_nothing_exits_quietly(server):
    program = f"""
import tokendraw
client = tokendraw.Client("{server.address}", shared_socket="{lease_socket(server)}")
stream, logits = client.stream(), client.shared_array(5, "float32")
stream.sample(logits)
stream.submit(logits)
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=ROOT / "client/python/src", capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")
