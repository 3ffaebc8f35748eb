"""Clients share a server's few leases."""

import asyncio
import contextlib
import threading

import grpc
import numpy as np
import pytest
import tokendraw

from tests.python.support import SHARED_FLAG, lease_socket, random_logits, wait_until
from tests.python.test_shared_memory import expect_leases, sidecar
from tests.support.server import Server

LOGITS = random_logits(100, 101)
GREEDY = LOGITS.argmax(1).tolist()


@pytest.fixture(scope="module")
def small_server():
    with Server(SHARED_FLAG, "--max_shared_buffers=4") as running:
        yield running


def test_idle_clients_give_way_and_then_rest(small_server):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(sidecar(small_server)) for _ in range(3)]
        for client in clients[:2]:
            steps = [client.stream().submit(row, temperature=0) for row in LOGITS[:2]]
            assert [step.result().token_ids[0] for step in steps] == GREEDY[:2]
        assert clients[2].sample(LOGITS, temperature=0).token_ids.tolist() == GREEDY
        expect_leases(small_server, 0)
        wait_until(lambda: all(each.name != "tokendraw-leases" for each in threading.enumerate()))
        assert clients[0].sample(LOGITS, temperature=0).token_ids.tolist() == GREEDY


@pytest.mark.parametrize("order", [1, -1])
def test_more_steps_than_leases_are_collected_in_any_order(small_server, order):
    with sidecar(small_server) as client, client.stream() as stream:
        steps = [stream.submit(row, temperature=0) for row in LOGITS]
        assert [step.result().token_ids[0] for step in steps[::order]] == GREEDY[::order]


def test_more_tasks_than_leases_wait_for_room(small_server):
    async def decode():
        path = lease_socket(small_server)
        async with tokendraw.AsyncClient(small_server.address, shared_socket=path) as client:
            return await asyncio.gather(*(client.sample(row, temperature=0) for row in LOGITS))

    assert [result.token_ids[0] for result in asyncio.run(decode())] == GREEDY


def test_a_step_that_never_gets_room_names_the_quota(small_server):
    with sidecar(small_server) as client:
        arrays = [client.shared_array(3, np.float32) for _ in range(4)]
        with pytest.raises(tokendraw.Error, match=r"no room.*--max_shared_buffers") as caught:
            client.sample(LOGITS, timeout=0.3)
        assert caught.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
        arrays.pop()
        assert client.sample(LOGITS, temperature=0).token_ids.tolist() == GREEDY
