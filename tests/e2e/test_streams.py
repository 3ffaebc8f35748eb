import numpy as np
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.wire import fails, request_of, response_of
from tests.e2e.work import Work, slow_work, until_accepted, until_rise, wait_until_idle


def test_more_steps_than_the_window_all_find_their_replies(connection):
    count = 6 * connection.info().limits.max_stream_steps
    works = {2**64 - 1 - step: Work(1 + step % 9, 999 + step % 2, step) for step in range(count)}
    stream = connection.stream()
    for step_id, work in works.items():
        stream.send(step_id, work.request)
    stream.half_close()
    for step_id, reply in stream.receive(count).items():
        works[step_id].check(response_of(reply))
    assert list(stream.call) == []
    assert stream.call.code() == StatusCode.OK


def test_a_small_step_overtakes_a_slow_one(connection):
    slow, small, stream = slow_work(connection), Work(), connection.stream()
    stream.send(1, slow.request)
    stream.send(2, small.request)
    for step_id, work in ((2, small), (1, slow)):
        ((first_id, reply),) = stream.receive(1).items()
        response = response_of(reply)
        assert first_id == step_id
        work.check(response)


def test_a_bad_step_fails_alone(connection):
    good, stream = Work(), connection.stream()
    bad = {
        1: (request_of([1, 2], {"top_p": 90}), StatusCode.INVALID_ARGUMENT, "top_p"),
        3: (None, StatusCode.INVALID_ARGUMENT, "logits"),
        5: (Work(9000, num_samples=9000).request, StatusCode.RESOURCE_EXHAUSTED, "max_reply_bytes"),
    }
    for step_id in range(7):
        stream.send(step_id, bad[step_id][0] if step_id in bad else good.request)
    stream.send(7, request_of([[1, np.nan], [0, 99]]))
    replies = stream.receive(8)
    for step_id, (_, code, phrase) in bad.items():
        with fails(code, phrase):
            response_of(replies[step_id])
    for step_id in (0, 2, 4, 6):
        good.check(response_of(replies[step_id]))
    assert replies[7].response.token_ids == [-1, 1]
    assert [error.reason for error in replies[7].response.errors] == [pb.REASON_NAN_LOGITS]
    good.run(stream)


def test_a_step_that_is_no_message_fails_alone(cpu):
    good = Work()
    steps = [b"\x08\x07\x12\x02\xff\xff", pb.SampleStreamRequest(id=8, request=good.request)]
    method = "/tokendraw.v1.Sampler/SampleStream"
    call = cpu.channel.stream_stream(method, None, pb.SampleStreamResponse.FromString)
    replies = {reply.id: reply for reply in call(iter([steps[0], steps[1].SerializeToString()]))}
    with fails(StatusCode.INVALID_ARGUMENT, "SampleStreamRequest"):
        response_of(replies[7])
    good.check(replies[8].response)


def test_a_step_expires_alone(connection):
    slow, stream = slow_work(connection), connection.stream()
    stream.send(1, slow.request, timeout_ms=20)
    with fails(StatusCode.DEADLINE_EXCEEDED):
        response_of(stream.receive(1)[1])
    Work().run(stream)


def test_cancelling_a_stream_drops_its_steps(server, connection):
    slow, stream = slow_work(connection, 5), connection.stream()
    with until_accepted(server):
        stream.send(1, slow.request)
    with until_rise(server, "tokendraw_calls_total", method="stream", code="CANCELLED"):
        stream.call.cancel()
    wait_until_idle(server)
