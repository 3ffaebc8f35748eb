"""No option makes a request much costlier than admission takes it to be."""

import time

import numpy as np
import psutil
import pytest
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.wire import Connection, request_of
from tests.e2e.work import MAX_VOCAB, Work
from tests.python.support import random_logits
from tests.support.server import Server

VOCAB = 128_256
CUMULATIVE = {"params": [{"draw": pb.DRAW_CUMULATIVE}]}
WORKERS = 2
HISTORY = np.random.default_rng(0).integers(VOCAB, size=1 << 20).tolist()
# The options, and what server/engine/cost.cc counts for one output of them.
COSTLY = {
    "history": (
        {"params": [{"output_token_ids": HISTORY, "frequency_penalty": 0.1}]},
        VOCAB + 8 * len(HISTORY),
    ),
    "bias": ({"params": [{"logit_bias": dict.fromkeys(range(VOCAB), 1)}]}, 17 * VOCAB),
    "top_p": ({"params": [{"top_p": 0.99}]}, 3 * VOCAB),
    "filters": (
        {"params": [{"typical_p": 0.9, "eta_cutoff": 1e-9, "top_n_sigma": 5, "top_p": 0.99}]},
        7 * VOCAB,
    ),
    "race": ({"num_samples": 32}, 32 * VOCAB),
    "samples": ({**CUMULATIVE, "num_samples": 4096}, VOCAB + 544 * 4096),
    "kept": ({"output": {"kept": True}}, 10 * VOCAB),
    "max_kept": ({"output": {"kept": True, "max_kept": VOCAB // 8}}, 3 * VOCAB),
    "kept_mask": ({"output": {"kept_mask": True}}, 2 * VOCAB),
    "top_n": ({"output": {"logprobs": {"top_n": VOCAB}}}, 66 * VOCAB),
}


def request_with(outputs, vocab=VOCAB, params=(), **fields):
    return request_of(random_logits(1, vocab), *params, indices=[0] * outputs, **fields)


def cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def cost_of(server, request):
    with Connection(server.address) as connection:
        before = cpu_seconds(server)
        assert not connection.sample(request).errors
        return cpu_seconds(server) - before


@pytest.fixture(scope="module")
def server():
    with Server(f"--workers={WORKERS}") as running:
        yield running


@pytest.fixture(scope="module")
def seconds_per_logit(server):
    """Of the cumulative draw, which weighs every logit."""
    return cost_of(server, request_with(2048, **CUMULATIVE)) / (2048 * VOCAB)


@pytest.mark.parametrize("name", COSTLY)
def test_cpu_time_is_at_most_ten_times_the_estimate(server, seconds_per_logit, name, long):
    fields, work = COSTLY[name]
    outputs = min((1 << (32 if long else 27)) // work, 2048 if "output" not in fields else 128)
    request = request_with(outputs, **fields)
    cost_of(server, request)  # grows the heap, whose first page faults are the host's cost
    ratio = cost_of(server, request) / (outputs * work * seconds_per_logit)
    print(f"\n{name}: {outputs} outputs took {ratio:.1f} times the estimate")
    assert ratio <= 10


HEAVIEST = {
    "race": {"num_samples": 1024},
    "ranks": {**CUMULATIVE, "num_samples": 16_384, "output": {"logprobs": {}}},
    "top_n": {"output": {"logprobs": {"top_n": MAX_VOCAB}}},
}


@pytest.mark.parametrize("name", HEAVIEST)
def test_a_small_caller_waits_little_beside_heavy_outputs(server, name, long):
    """A wait is the CPU time that a worker spent meanwhile, so a busy machine adds nothing."""
    request = request_with(24 if long else 3, MAX_VOCAB, **HEAVIEST[name])
    work, waits = Work(), []
    with Connection(server.address) as heavy, Connection(server.address) as small:
        call = heavy.start(request)
        while not call.done():
            before = cpu_seconds(server)
            work.run(small)
            waits.append((cpu_seconds(server) - before) / WORKERS)
            time.sleep(0.005)
        assert not call.result().errors
    print(f"\n{name}: the longest of {len(waits)} waits was {max(waits):.3f} s")
    assert max(waits) < 0.25
