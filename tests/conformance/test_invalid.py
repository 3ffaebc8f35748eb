"""A malformed request fails whole, and the message names the field and what it held."""

import numpy as np
import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.cases import INF, NAN
from tests.conformance.transports import open_transport
from tests.e2e.fixtures import each_backend_with
from tests.e2e.wire import fails, request_of
from tests.e2e.work import Work

ROWS = np.ones((2, 40))
ID_LISTS = ("allowed_token_ids", "banned_token_ids")
PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
FRACTIONS = ("typical_p", "epsilon_cutoff", "eta_cutoff", "xtc_threshold", "xtc_probability")

BAD_PARAMS = [
    *((name, value) for name in FRACTIONS for value in (-0.5, 1.5, NAN)),
    *(("top_n_sigma", value) for value in (NAN, INF)),
    ("draw", 3),
    *((name, value) for name in ("temperature", "top_p", "min_p") for value in (-0.5, NAN, INF)),
    *((name, value) for name in PENALTIES for value in (NAN, INF, -INF)),
    ("top_p", 1.5),
    ("min_p", 1.5),
    ("top_k", -2),
    ("filter_order", 5),
    ("filter_order", -1),
    ("repetition_penalty", 0),
    ("repetition_penalty", -1),
]
MEANINGLESS_FOR_PROBABILITIES = {
    "temperature": 0.5,
    "logit_bias": {1: 1},
    **dict.fromkeys(PENALTIES, 1.5),
}


def shaped(**logits):
    request = request_of(ROWS)
    for name, value in logits.items():
        setattr(request.logits, name, value)
    return request


def on_any_transport():
    for name, value in BAD_PARAMS:
        yield request_of(ROWS, {}, {name: value}), f"params[1].{name} is {value}"
    for token in (-1, 40):
        for name in ID_LISTS:
            yield request_of(ROWS, {name: [0, token]}), f"params[0].{name}[1] is {token}"
        yield request_of(ROWS, {"logit_bias": {token: 1}}), f"logit_bias key is {token}"
        output = {"logprobs": {"token_ids": [token]}}
        yield request_of(ROWS, output=output), f"output.logprobs.token_ids[0] is {token}"
    for bias in (NAN, INF):
        yield request_of(ROWS, {"logit_bias": {7: bias}}), f"logit_bias[7] is {bias}"
    for name, value in MEANINGLESS_FOR_PROBABILITIES.items():
        yield request_of(ROWS, {name: value}, probabilities=True), f"params[0].{name} is"
    for index in (-1, 2, 2**32, -(2**63)):
        yield request_of(ROWS, indices=[0, index]), f"indices[1] is {index}"
    for size in (0, 3, 4, 10, 12):
        yield request_of(ROWS, mask={"data": bytes(size), "rows": 2}), f"mask.data is {size}"
    yield request_of(ROWS, mask={"data": bytes(24), "rows": 3}), "mask.rows is 3"
    yield request_of(ROWS, {}, {}, {}), "params is 3"
    yield request_of(ROWS, {}, {}, indices=[0, 0, 0]), "params is 2"
    yield request_of(ROWS, num_samples=16_385), "num_samples is 16385"
    yield request_of(ROWS, num_samples=2**32 - 1), "num_samples is 4294967295"
    yield request_of(ROWS, indices=[0] * 65_537), "indices is 65537"
    yield request_of(ROWS, output={"max_kept": 3}), "output.max_kept is 3"
    yield request_of(ROWS, output={"logprobs": {"kind": 5}}), "output.logprobs.kind is 5"
    for parent in (-2, 0, 1):
        drafts = [{"token_ids": [3], "parents": [parent]}]
        yield request_of(ROWS, drafts=drafts), f"drafts[0].parents[0] is {parent}"
    drafts = [{"token_ids": [3], "parents": [-1, 0]}]
    yield request_of(ROWS, drafts=drafts), "drafts[0].parents is 2"
    yield request_of(ROWS, drafts=[{"token_ids": [3, 4]}]), "outputs is 2"
    yield request_of(ROWS, drafts=[{}]), "outputs is 2"
    yield request_of(ROWS, {}, {}, drafts=[{"token_ids": [3]}]), "params is 2"
    yield request_of(ROWS, drafts=[{"token_ids": [3]}], num_samples=2), "num_samples is 2"
    yield request_of(ROWS, drafts=[{"token_ids": [3] * 1025}], indices=[0] * 1026), "is 1025"
    for count in (1, 3):
        output = {"logprobs": {"target_ids": [0] * count}}
        yield request_of(ROWS, output=output), f"target_ids is {count}"
    yield shaped(dtype=pb.DTYPE_F64), "float64 would invent ties"
    yield shaped(dtype=pb.DTYPE_UNSPECIFIED), "logits.dtype is DTYPE_UNSPECIFIED"
    yield shaped(dtype=9), "logits.dtype is 9"
    yield shaped(rows=0), "logits.rows is 0"
    yield shaped(rows=2**32 - 1), "logits.rows is 4294967295"
    for vocab in (0, 2**20 + 1, 2**32 - 1):
        yield shaped(vocab=vocab), f"logits.vocab is {vocab}"
    # Times 4 bytes, the last two wrap to 0 and to the true stride.
    for stride in (39, 2**64 - 1, 2**62, 2**62 + 40):
        yield shaped(row_stride=stride), f"logits.row_stride is {stride}"


@each_backend_with(["unary", "stream", "shared_memory"])
def test_each_bad_field_is_named(server, transport):
    with open_transport(transport, server) as sample:
        for request, phrase in on_any_transport():
            with fails(StatusCode.INVALID_ARGUMENT, phrase, "must be"):
                sample(request)
        work = Work()
        work.check(sample(work.request))


@pytest.mark.parametrize(
    ("logits", "phrase"),
    [
        ({}, "logits is empty"),
        ({"values": [1], "data": bytes(4)}, "exactly one of"),
        ({"values": [1], "shared": {}}, "exactly one of"),
        ({"values": [1], "dtype": pb.DTYPE_BF16}, "logits.dtype is DTYPE_BF16"),
        ({"values": [1, 2, 3], "rows": 2, "vocab": 2}, "logits.values is 3"),
        ({"values": [1, 2, 3, 4], "rows": 2}, "logits.vocab is 0"),
        ({"values": [1, 2, 3, 4], "vocab": 2}, "logits.rows is 0"),
        *(
            ({"data": bytes(size), "dtype": pb.DTYPE_F32, **shape}, f"logits.data is {size}")
            for size, shape in [
                (15, {"rows": 2, "vocab": 2}),
                (17, {"rows": 2, "vocab": 2}),
                (19, {"rows": 2, "vocab": 2, "row_stride": 3}),
                (25, {"rows": 2, "vocab": 2, "row_stride": 3}),
                # The true sizes are 16 modulo 2^32 and modulo 2^64.
                (16, {"rows": 2**28 + 1, "vocab": 4}),
                (16, {"rows": 2**22 + 1, "vocab": 4, "row_stride": 2**40}),
            ]
        ),
    ],
)
def test_inline_logits_must_fit_their_shape(cpu, logits, phrase):
    with fails(StatusCode.INVALID_ARGUMENT, phrase):
        cpu.sample(pb.SampleRequest(logits=logits, indices=[0]))


@pytest.mark.parametrize("payload", [b"\xff" * 9, b"\x0a\x7fcut short", b"{}"])
def test_bytes_that_are_no_request(cpu, payload):
    with fails(StatusCode.INVALID_ARGUMENT, "SampleRequest"):
        cpu.send_bytes(payload)
