"""What GetInfo promises is served, and anything past it is refused."""

import numpy as np
import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance import oracle
from tests.conformance.cases import FILTERS, all_controls, logprobs, normal, random_mask, seeded
from tests.e2e.buffers import BUFFERS, HostBuffer
from tests.e2e.wire import MIB, Connection, announce, fails, request_of
from tests.e2e.work import MAX_OUTPUTS, MAX_VOCAB, Work
from tests.python.support import SHARED_FLAG, lease_socket
from tests.support.server import Server


@pytest.fixture(scope="module")
def tight_server(backend):
    limits = f"--max_request_bytes={2 * MIB}", f"--max_reply_bytes={MIB}", "--slot_bytes=100000"
    with Server(SHARED_FLAG, *limits, backend=backend) as running:
        yield running


@pytest.fixture
def tight(tight_server):
    with Connection(tight_server.address) as connection:
        yield connection
        Work().run(connection)


def test_the_default_limits(connection, backend):
    info = connection.info()
    assert info.backend == backend
    assert info.version and info.device
    assert info.limits.max_request_bytes > 256 * MIB
    assert (info.limits.max_vocab, info.limits.max_outputs) == (MAX_VOCAB, MAX_OUTPUTS)
    assert info.limits.max_samples >= 10_000


def test_256_mib_of_the_largest_rows(connection):
    rows = np.zeros((64, MAX_VOCAB), np.float32)
    peaks = MAX_VOCAB - 1 - np.arange(64) * 16_001
    rows[np.arange(64), peaks] = 50
    request = pb.SampleRequest(logits={"rows": 64, "vocab": MAX_VOCAB, "dtype": pb.DTYPE_F32})
    request.logits.data = rows.tobytes()
    assert connection.sample(request).token_ids == peaks.tolist()


def test_the_most_outputs(connection):
    Work(MAX_OUTPUTS, vocab=10).run(connection)


def test_a_reply_past_the_default_cap_is_refused_before_any_work(server, connection):
    before = server.metric("tokendraw_logits_bytes_total")
    with fails(StatusCode.RESOURCE_EXHAUSTED, "max_reply_bytes"):
        connection.sample(Work(MAX_OUTPUTS, num_samples=10_000).request)
    with fails(StatusCode.RESOURCE_EXHAUSTED, "max_reply_bytes"):
        connection.sample(Work(MAX_OUTPUTS, MAX_VOCAB, output=logprobs(0, 2**32 - 1)).request)
    assert server.metric("tokendraw_logits_bytes_total") == before


def test_info_follows_the_flags(tight):
    limits = tight.info().limits
    assert (limits.max_request_bytes, limits.max_reply_bytes) == (2 * MIB, MIB)


def test_a_request_past_the_limit(tight_server, tight):
    request = request_of(np.zeros((513, 1024)))
    with fails(StatusCode.RESOURCE_EXHAUSTED, str(2 * MIB)):
        tight.sample(request)
    with fails(StatusCode.RESOURCE_EXHAUSTED, str(2 * MIB)):
        tight.stream().sample(request)
    buffer = HostBuffer(lease_socket(tight_server))
    with buffer, fails(StatusCode.RESOURCE_EXHAUSTED, "max_request_bytes"):
        tight.sample(buffer.place(request))


def test_a_request_announced_past_the_limit_is_refused_unsent(tight):
    call = tight.start_without_sending(announce(2 * MIB + 1))
    with fails(StatusCode.RESOURCE_EXHAUSTED, "max_request_bytes"):
        call.result(timeout=5)


def test_kept_sets_count_by_their_true_size(tight):
    rows = normal(40, 5000)
    with fails(StatusCode.RESOURCE_EXHAUSTED, "max_reply_bytes", "max_kept"):
        tight.sample(request_of(rows, output={"kept": True}))
    for params, output in [({"top_k": 50}, {}), ({}, {"max_kept": 50})]:
        response = tight.sample(request_of(rows, params, output={"kept": True, **output}))
        assert [len(details.kept.token_ids) for details in response.details] == [50] * 40


def test_one_output_must_fit_a_slot(tight):
    with fails(StatusCode.RESOURCE_EXHAUSTED, "--slot_bytes"):
        tight.sample(Work(1, vocab=25_000).request)


@pytest.mark.parametrize("indices", [None, np.arange(36) * 7 % 24])
@pytest.mark.parametrize("one_entry", [True, False])
def test_a_request_larger_than_a_slot_is_split(tight_server, tight, backend, indices, one_entry):
    outputs = 36
    params = seeded([{**FILTERS[i % 6], **all_controls(5003, 99, i)} for i in range(outputs)])
    request = request_of(
        normal(outputs, 5003),
        *(params[5:6] if one_entry else params),
        indices=indices,
        mask={"data": random_mask(outputs, 157)},
        output={"kept": True, "max_kept": 100, **logprobs(pb.LOGPROB_KIND_ADJUSTED)},
    )
    before = tight_server.metric("tokendraw_batch_rows_count")
    response = tight.sample(request)
    assert tight_server.metric("tokendraw_batch_rows_count") >= before + 5
    oracle.check(request, response)
    for transport in BUFFERS if backend == "cuda" else ["shared_memory"]:
        with BUFFERS[transport](lease_socket(tight_server)) as buffer:
            assert tight.sample(buffer.place(request)) == response
