"""A real model's logits from concurrent clients, against the CPU backend asked one at a time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.cases import FILTERS
from tests.e2e.wire import Connection, request_of
from tests.support.gpt2_logits import gpt2_logits
from tests.support.server import Server

CLIENTS, IN_FLIGHT = 8, 8


@pytest.fixture(scope="module")
def server(backend):
    # Calls share a launch only if they wait, and Python cannot keep several workers busy.
    with Server("--workers=1", backend=backend) as running:
        yield running


@pytest.mark.parametrize("dtype", ["DTYPE_F32", "DTYPE_BF16"])
def test_concurrent_clients_get_the_cpu_tokens(server, backend, cpu, dtype):
    def requests_of(client):
        for step, row in enumerate(gpt2_logits()):
            params = [{"seed": client, "offset": step, **setting} for setting in FILTERS]
            samples = 8
            if backend == "cpu":  # whose batches are small
                params, samples = [params[(client + step) % len(params)]], 1
            fields = {"dtype": pb.Dtype.Value(dtype), "indices": [0] * len(params)}
            yield request_of(row, *params, num_samples=samples, **fields).SerializeToString()

    def run(requests):
        tokens = []
        with Connection(server.address) as connection:
            for first in range(0, len(requests), IN_FLIGHT):
                calls = list(map(connection.send_bytes.future, requests[first:][:IN_FLIGHT]))
                tokens += [token for call in calls for token in call.result().token_ids]
        return tokens

    def batching():
        names = ("tokendraw_batch_calls_sum", "tokendraw_batch_calls_count")
        alone = server.metric("tokendraw_batch_calls_bucket", le="1")
        return np.array([*map(server.metric, names), alone], int)

    scripts = [list(requests_of(client)) for client in range(CLIENTS)]
    expected = [
        [t for step in script for t in cpu.send_bytes(step).token_ids] for script in scripts
    ]
    before, tokens = batching(), 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        # Whether two calls meet is chance, so the load repeats until some have.
        for _ in range(20):
            assert list(pool.map(run, scripts)) == expected
            tokens += np.size(expected)
            calls, launches, alone = batching() - before
            if launches > alone:
                break
    print(
        f"\nGPT-2 {dtype} on {backend}, {CLIENTS} clients: {tokens} tokens equal the CPU's;"
        f" {calls} calls in {launches} launches, of which {launches - alone} held several calls"
    )
    assert calls > launches > alone
