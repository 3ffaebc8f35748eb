"""Steps in flight, replicas and closing. tests/client has the faults that C++ meets too."""

import asyncio
import contextlib
import subprocess
import sys

import grpc
import numpy as np
import psutil
import pytest
import tokendraw

from tests.python.support import (
    freeze,
    lease_socket,
    random_logits,
    restarting,
    wait_until,
)
from tests.support.scripted import ScriptedServer
from tests.support.server import ROOT, Server

LOGITS = random_logits()


def test_calls_are_spread_over_the_healthy_replicas(server, own_server):
    not_serving = b"\x08\x02"
    with ScriptedServer(health=not_serving) as draining:
        address = f"ipv4:{server.address},{own_server.address},{draining.address}"
        before = server.metric("tokendraw_calls_total")
        with tokendraw.Client(address) as client:
            for _ in range(200):
                client.sample(LOGITS[0, :9])
    assert not draining.requests
    assert server.metric("tokendraw_calls_total") - before > 20
    assert own_server.metric("tokendraw_calls_total") > 20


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


def test_an_oversized_step_spares_the_others_in_flight():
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
