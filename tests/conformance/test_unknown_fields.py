"""A field that the server does not know is refused, since ignoring it would give wrong tokens."""

import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.transports import open_transport
from tests.e2e.buffers import HostBuffer
from tests.e2e.fixtures import each_backend_with
from tests.e2e.local_steps import LocalSteps
from tests.e2e.wire import SERVICE, fails, request_of
from tests.e2e.work import Work
from tests.python.support import lease_socket

# Field 1000 as a varint, as 8 bytes and as an empty message.
UNKNOWN = (b"\xc0\x3e\1", b"\xc1\x3e" + bytes(8), b"\xc2\x3e\0")
PARTS = {
    "request": lambda request: request,
    "logits": lambda request: request.logits,
    "params": lambda request: request.params[1],
    "mask": lambda request: request.mask,
    "drafts": lambda request: request.drafts[1],
    "output": lambda request: request.output,
    "logprobs": lambda request: request.output.logprobs,
}


def with_every_part():
    greedy, mask = {"temperature": 0}, {"data": b"\3\0\0\0", "rows": 1}
    fields = {"mask": mask, "drafts": [{}, {}], "output": {"logprobs": {"top_n": 1}}}
    return request_of([[0, 1], [1, 0]], greedy, greedy, **fields)


@each_backend_with(["unary", "stream", "shared_memory", "local_step"])
@pytest.mark.parametrize("part", PARTS)
def test_at_any_depth_it_fails_its_own_step_alone(server, transport, part):
    with open_transport(transport, server) as sample:
        for field in UNKNOWN:
            request = with_every_part()
            PARTS[part](request).MergeFromString(field)
            with fails(StatusCode.INVALID_ARGUMENT, "1000"):
                sample(request)
        assert sample(with_every_part()).token_ids == [1, 0]


def test_in_a_shared_range(server, connection):
    with HostBuffer(lease_socket(server)) as buffer:
        request = buffer.place(with_every_part())
        request.logits.shared.MergeFromString(UNKNOWN[0])
        with fails(StatusCode.INVALID_ARGUMENT, "1000"):
            connection.sample(request)


def test_beside_the_request_of_a_step(server, connection):
    work = Work()
    with HostBuffer(lease_socket(server)) as buffer:
        request = buffer.place(work.request)
        bad, good = (pb.SampleStreamRequest(id=n, request=request) for n in (1, 2))
        packets = [bad.SerializeToString() + UNKNOWN[0], good.SerializeToString()]
        method = f"/{SERVICE}/SampleStream"
        stream = connection.channel.stream_stream(method, None, pb.SampleStreamResponse.FromString)
        by_grpc, local = sorted(stream(iter(packets), timeout=30), key=lambda reply: reply.id), []
        for packet in packets:
            buffer.connection.send(packet)
            local.append(LocalSteps(buffer).receive())
    for refusal, answer in (by_grpc, local):
        assert (refusal.id, refusal.failure.code) == (1, StatusCode.INVALID_ARGUMENT.value[0])
        work.check(answer.response)


def test_a_reserved_number_is_unknown_too(cpu):
    field_8 = b"\x40\1"
    with fails(StatusCode.INVALID_ARGUMENT, "8"):
        cpu.send_bytes(with_every_part().SerializeToString() + field_8)
