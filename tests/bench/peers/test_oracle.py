"""The benchmark's oracle accepts the right tokens and refuses their neighbours."""

import grpc
import numpy as np
import pytest
import torch
from tokendraw.v1 import sampler_pb2 as pb
from tokendraw.v1.sampler_pb2_grpc import SamplerStub

from tests.bench.peers.cells import CUMULATIVE, MODES, RACE, Source
from tests.bench.peers.logits import make_logits
from tests.bench.peers.oracle import Oracle, arrival_times, philox_uniform
from tests.bench.peers.routes import OFFSET, SEED
from tests.bench.peers.steps import OURS, load
from tests.conformance import philox
from tests.support.server import Server

ROWS = 16
# The flat rows are short, so that one token weighs far more than the rounding that is allowed.
SOURCES = [Source("bf16", 32000, "llm"), Source("fp32", 1000, "flat")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def stub():
    with Server() as server, grpc.insecure_channel(server.address) as channel:
        yield SamplerStub(channel)


def served_tokens(stub, logits, mode, draw):
    params = {name: getattr(mode, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    params["draw"] = draw
    order = pb.FILTER_ORDER_JOINT if mode.joint else pb.FILTER_ORDER_TOP_K_FIRST
    data = logits.float().numpy().tobytes()
    request = pb.SampleRequest(
        logits={"rows": len(logits), "vocab": logits.shape[1], "dtype": pb.DTYPE_F32, "data": data},
        params=[{**params, "filter_order": order, "seed": SEED, "offset": OFFSET}],
    )
    return torch.tensor(stub.Sample(request, timeout=60).token_ids)


@pytest.mark.parametrize("source", SOURCES)
def test_only_the_served_tokens_pass(stub, source):
    logits = make_logits(source, ROWS, "cpu")
    oracle = Oracle(logits)
    uniforms = [philox_uniform(SEED, OFFSET, row) for row in range(ROWS)]
    for name, mode in MODES.items():
        tokens = served_tokens(stub, logits, mode, pb.DRAW_CUMULATIVE)
        assert oracle.is_the_draw(mode, tokens, uniforms).all(), name
        for wrong in (tokens - 1, tokens + 1, torch.full_like(tokens, -1)):
            assert oracle.is_the_draw(mode, wrong, uniforms).sum() <= 1, name


@pytest.mark.parametrize("source", SOURCES)
def test_only_the_served_winners_pass(stub, source):
    logits = make_logits(source, ROWS, "cpu")
    oracle, times = Oracle(logits), arrival_times(SEED, OFFSET, ROWS, source.vocab, "cpu")
    for name, mode in MODES.items():
        if mode.temperature:
            tokens = served_tokens(stub, logits, mode, pb.DRAW_RACE)
            assert oracle.is_the_winner(mode, tokens, times).all(), name
            cumulative = served_tokens(stub, logits, mode, pb.DRAW_CUMULATIVE)
            for other in (cumulative, tokens + 1, torch.full_like(tokens, -1)):
                assert torch.equal(oracle.is_the_winner(mode, other, times), other == tokens), name


@pytest.mark.parametrize("device", DEVICES)
def test_the_arrival_times_are_the_contracts(device):
    expected = [philox.arrival_times(SEED, OFFSET, row, 0, np.arange(1000)) for row in range(ROWS)]
    np.testing.assert_allclose(
        arrival_times(SEED, OFFSET, ROWS, 1000, device).cpu(), expected, 1e-14
    )


@pytest.mark.parametrize("device", DEVICES)
def test_each_of_our_routes_makes_the_draw_that_it_names(stub, device):
    logits = make_logits(SOURCES[0], ROWS, "cpu")
    draws = {RACE: pb.DRAW_RACE, CUMULATIVE: pb.DRAW_CUMULATIVE, "argmax": pb.DRAW_RACE}
    for name, mode in MODES.items():
        for draw, route in load(OURS).ROUTES[name].items():
            expected = served_tokens(stub, logits, mode, draws[draw])
            assert route(logits.to(device), mode).tolist() == expected.tolist(), (name, draw)
