"""The benchmark's oracle accepts the server's tokens and refuses their neighbours."""

import grpc
import pytest
import torch
from tokendraw.v1 import sampler_pb2 as pb
from tokendraw.v1.sampler_pb2_grpc import SamplerStub

from tests.bench.peers.cells import MODES, Source
from tests.bench.peers.logits import make_logits
from tests.bench.peers.oracle import Oracle, philox_uniform
from tests.bench.peers.routes import OFFSET, SEED
from tests.support.server import Server

ROWS = 16


@pytest.fixture(scope="module")
def stub():
    with Server() as server, grpc.insecure_channel(server.address) as channel:
        yield SamplerStub(channel)


def served_tokens(stub, logits, mode):
    params = {name: getattr(mode, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    order = pb.FILTER_ORDER_JOINT if mode.joint else pb.FILTER_ORDER_TOP_K_FIRST
    data = logits.float().numpy().tobytes()
    request = pb.SampleRequest(
        logits={"rows": len(logits), "vocab": logits.shape[1], "dtype": pb.DTYPE_F32, "data": data},
        params=[{**params, "filter_order": order, "seed": SEED, "offset": OFFSET}],
    )
    return torch.tensor(stub.Sample(request, timeout=60).token_ids)


# The flat rows are short, so that one token weighs far more than the rounding that is allowed.
@pytest.mark.parametrize("source", [Source("bf16", 32000, "llm"), Source("fp32", 1000, "flat")])
def test_only_the_served_tokens_pass(stub, source):
    logits = make_logits(source, ROWS, "cpu")
    oracle = Oracle(logits)
    uniforms = [philox_uniform(SEED, OFFSET, row) for row in range(ROWS)]
    for name, mode in MODES.items():
        tokens = served_tokens(stub, logits, mode)
        assert oracle.is_the_draw(mode, tokens, uniforms).all(), name
        for wrong in (tokens - 1, tokens + 1, torch.full_like(tokens, -1)):
            assert oracle.is_the_draw(mode, wrong, uniforms).sum() <= 1, name
