"""Steps on a lease's own connection, against the server and against one that follows a script."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tokendraw

from tests.python.support import assert_same_result, lease_socket, open_sampler, random_logits
from tests.support.ports import free_port
from tests.support.scripted import BUFFER_ID, SILENCE, TOKEN, ScriptedServer

LOGITS = random_logits(6, 1001)
WAYS = [f"{style}-shared{way}" for style in ("blocking", "asyncio") for way in ("", "-stream")]


def without_grpc(server):
    """Only the shared socket leads to the server."""
    return SimpleNamespace(address=f"127.0.0.1:{free_port()}", folder=server.folder)


@pytest.mark.parametrize("way", WAYS)
def test_a_timeout_closes_the_connection(way):
    with ScriptedServer([SILENCE]) as server, open_sampler(way, server) as sample:
        with pytest.raises(tokendraw.Error, match=r"within 0\.3 s") as caught:
            sample(LOGITS[0], timeout=0.3)
        assert server.lease_closed.wait(1)
        assert sample(LOGITS[0]).token_ids.tolist() == [TOKEN]
    assert caught.value.code is grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_long_wait_sleeps():
    with ScriptedServer([SILENCE]) as server, open_sampler("blocking-shared", server) as sample:
        before = time.thread_time()
        with pytest.raises(tokendraw.Error, match="within 1 s"):
            sample(LOGITS[0], timeout=1)
        assert time.thread_time() - before < 0.2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("max_step_bytes", [0, 16])
def test_a_step_that_the_socket_does_not_take_goes_by_grpc(way, max_step_bytes):
    with (
        ScriptedServer(max_step_bytes=max_step_bytes) as server,
        open_sampler(way, server) as sample,
    ):
        assert sample(LOGITS[0]).token_ids.tolist() == [TOKEN]
    assert not server.local_steps
    assert server.requests[0].logits.shared.buffer_id == BUFFER_ID


def test_a_cancelled_task_closes_the_connection():
    async def decode(server):
        path = lease_socket(server)
        async with tokendraw.AsyncClient(server.address, shared_socket=path) as client:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.sample(LOGITS[0]), 0.3)
            assert server.lease_closed.wait(1)
            return await client.sample(LOGITS[0])

    with ScriptedServer([SILENCE]) as server:
        assert asyncio.run(decode(server)).token_ids.tolist() == [TOKEN]


@pytest.mark.parametrize("closed", ["client", "stream"])
def test_closing_wakes_a_thread_that_waits(closed):
    with (
        ScriptedServer([SILENCE]) as server,
        tokendraw.Client(server.address, shared_socket=lease_socket(server)) as client,
        client.stream() as stream,
        ThreadPoolExecutor(1) as thread,
    ):
        waiting = thread.submit(stream.submit(LOGITS[0]).result)
        time.sleep(0.1)
        (client if closed == "client" else stream).close()
        assert waiting.exception(2).code is grpc.StatusCode.CANCELLED


@pytest.mark.parametrize("way", WAYS)
def test_the_server_answers_without_grpc_however_long_the_reply(server, client, way):
    logits = random_logits(2)
    with open_sampler(way, without_grpc(server), connect_timeout=1) as sample:
        for options in ({"top_k": 50}, {"kept": True}):
            expected = client.sample(logits, seed=1, offset=0, **options)
            assert_same_result(sample(logits, seed=1, offset=0, **options), expected)


def test_steps_on_one_array_get_their_own_replies_when_one_is_dropped(server):
    with (
        tokendraw.Client(server.address, shared_socket=lease_socket(server)) as shared,
        shared.stream() as stream,
    ):
        array = shared.shared_array(LOGITS.shape, np.float32)
        array[:] = LOGITS
        steps = [stream.submit(row, temperature=0) for row in array]
        del steps[0]
        assert [step.result().token_ids[0] for step in steps] == LOGITS[1:].argmax(1).tolist()
        assert stream.sample(array[3], temperature=0).token_ids[0] == LOGITS[3].argmax()
