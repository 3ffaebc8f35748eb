import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tokendraw

from tests.python.support import SHARED_FLAG, lease_socket, random_logits, restarting, wait_until
from tests.support.server import Server

LOGITS = random_logits(6, 1001)


def sidecar(server, **settings):
    return tokendraw.Client(server.address, shared_socket=lease_socket(server), **settings)


def expect_leases(server, count):
    """The server refreshes this gauge on a timer."""
    wait_until(lambda: server.metric("tokendraw_shared_buffers") == count)


def test_views_of_a_shared_array_are_read_in_place(own_server, client):
    with sidecar(own_server) as shared:
        array = shared.shared_array(LOGITS.shape, np.float32)
        array[:] = LOGITS
        for view in (array, array[3], array[1::2, 1:900]):
            expected = client.sample(view, seed=1, offset=0).token_ids
            assert shared.sample(view, seed=1, offset=0).token_ids.tolist() == expected.tolist()
        expect_leases(own_server, 1)
        assert shared.sample(array.T, temperature=0).token_ids.tolist() == [*LOGITS.argmax(0)]
        expect_leases(own_server, 2)
    assert own_server.metric("tokendraw_logits_bytes_total", transport="inline") == 0


def test_a_tensor_stays_shared_across_a_restart(own_server):
    torch = pytest.importorskip("torch")
    with sidecar(own_server) as shared:
        with torch.inference_mode():
            tensor = shared.shared_array((2, 9), torch.bfloat16)
        tensor[0, 3] = tensor[1, 5] = 1
        with restarting(own_server):
            assert shared.sample(tensor, temperature=0).token_ids.tolist() == [3, 5]
        tensor[1, 8] = 2
        assert shared.sample(tensor, temperature=0).token_ids.tolist() == [3, 8]
        expect_leases(own_server, 1)
    assert tensor.sum() == 4


def test_concurrent_tasks_renew_one_lease_between_them(own_server):
    async def decode():
        path = lease_socket(own_server)
        async with tokendraw.AsyncClient(own_server.address, shared_socket=path) as shared:
            array = await shared.shared_array(LOGITS.shape, np.float32)
            array[:] = LOGITS
            with restarting(own_server):
                results = await asyncio.gather(*(shared.sample(r, temperature=0) for r in array))
            expect_leases(own_server, 1)
            return [result.token_ids[0] for result in results]

    assert asyncio.run(decode()) == LOGITS.argmax(1).tolist()


def test_a_lease_ends_with_its_last_view_or_its_client(own_server):
    with sidecar(own_server) as shared:
        row = shared.shared_array((2, 5), "float16")[1]
        kept = shared.shared_array(5, "float16")
        shared.sample(row)
        expect_leases(own_server, 2)
        del row
        expect_leases(own_server, 1)
    expect_leases(own_server, 0)
    assert not kept.any()


def test_staging_is_reused_as_batches_grow(own_server):
    with sidecar(own_server) as shared:
        for rows in (1, 4, 8, 2):
            logits = random_logits(rows)
            assert shared.sample(logits, temperature=0).token_ids.tolist() == [*logits.argmax(1)]
        expect_leases(own_server, 1)


def test_a_burst_gives_most_of_its_leases_back(own_server):
    with sidecar(own_server) as shared, shared.stream() as stream:
        steps = [stream.submit(row, temperature=0) for row in [*LOGITS] * 2]
        expect_leases(own_server, 12)
        assert [step.result().token_ids[0] for step in steps] == [*LOGITS.argmax(1)] * 2
        expect_leases(own_server, 8)


def test_threads_do_not_mix_up_their_logits(server):
    with sidecar(server) as shared, ThreadPoolExecutor(6) as threads:
        rows = [*LOGITS] * 40
        tokens = threads.map(lambda row: shared.sample(row, temperature=0).token_ids[0], rows)
        assert list(tokens) == [row.argmax() for row in rows]


def test_a_quota_is_reported():
    with (
        Server(SHARED_FLAG, "--max_shared_bytes=65536") as server,
        sidecar(server) as shared,
        pytest.raises(tokendraw.Error) as caught,
    ):
        shared.shared_array(1 << 20, np.float32)
    assert caught.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_missing_socket_is_named(server, tmp_path):
    shared = tokendraw.Client(server.address, shared_socket=tmp_path / "no", connect_timeout=0.1)
    with shared, pytest.raises(tokendraw.Error, match=f"{tmp_path}/no.*--shared_socket"):
        shared.sample(LOGITS)


def test_another_servers_socket_is_noticed(server, own_server):
    shared = tokendraw.Client(server.address, shared_socket=lease_socket(own_server))
    with shared, pytest.raises(tokendraw.Error, match="same single server"):
        shared.sample(LOGITS, output_token_ids=[1000] * 1_000_000)  # Too long for a local step.
