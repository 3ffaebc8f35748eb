"""Callers that are greedy, slow or gone cost the others little."""

import collections
import contextlib
import statistics
import time

import grpc
import pytest
from grpc import StatusCode

from tests.e2e.wire import CODES, MIB, Connection, announce, fails, pushback_ms, response_of
from tests.e2e.work import (
    MAX_VOCAB,
    ROOM_FOR_ANY_WORK,
    Work,
    heavy_work,
    slow_work,
    steady_caller,
    until_accepted,
    until_rise,
    wait_until_idle,
    wordy_work,
)
from tests.python.support import wait_until
from tests.support.server import Server

# Or the transport would read far ahead of a client that does not.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0)]


@contextlib.contextmanager
def refused(server, reason):
    counted = until_rise(server, "tokendraw_refusals_total", reason=reason)
    with counted, fails(StatusCode.UNAVAILABLE, "overloaded", reason) as caught:
        yield
    assert 0 < pushback_ms(caught.value) <= 1000


def test_huge_requests_do_not_starve_small_ones(server, connection):
    huge = slow_work(connection, 1)
    with until_accepted(server):
        began, call = time.monotonic(), connection.start(huge.request)
    with steady_caller(server) as times:
        Work().run(connection)  # not even the same caller's
        assert not call.done()
        huge.check(call.result())
    seconds, median = time.monotonic() - began, statistics.median(times)
    print(
        f"\nbeside a call of {seconds:.2f} s, {len(times)} small ones: median {median * 1e3:.1f} ms"
    )
    assert median < seconds / 10


def test_a_small_step_does_not_get_its_callers_large_one_refused():
    with Server("--max_pending_work=20000000") as server, Connection(server.address) as caller:
        works, stream = {1: heavy_work(4), 2: Work()}, caller.stream()
        # The server reads the two at once, and now and then admits the second first.
        for _ in range(150):
            for step_id, work in works.items():
                stream.send(step_id, work.request)
            for step_id, reply in stream.receive(2).items():
                works[step_id].check(response_of(reply))


def test_work_past_the_budget_is_refused_with_pushback():
    with Server("--max_pending_work=100000000") as server, Connection(server.address) as greedy:
        # Without deadlines, which would be refused first.
        huge, stream = slow_work(greedy, 30), greedy.stream(timeout=None)
        with until_accepted(server):
            call = greedy.start(huge.request)
        for sample in (greedy.stub.Sample, stream.sample):
            with refused(server, "work"):
                sample(huge.request)
        with Connection(server.address) as modest:
            Work(16, MAX_VOCAB).run(modest)
        assert call.cancel()
        wait_until_idle(server)
        Work(100, MAX_VOCAB).run(stream)


def test_a_call_that_would_miss_its_deadline_is_refused_before_any_work():
    with Server(ROOM_FOR_ANY_WORK) as server, Connection(server.address) as caller:
        huge = slow_work(caller, 30)
        # An idle server forgets its speed, and measures it again on the first few outputs.
        with until_rise(server, "tokendraw_batch_rows_sum", by=4):
            call = caller.start(huge.request)
        accepted = server.metric("tokendraw_logits_bytes_total")
        with refused(server, "deadline"):
            caller.stub.Sample(huge.request, timeout=5)
        assert server.metric("tokendraw_logits_bytes_total") == accepted
        small = Work()
        small.check(caller.stub.Sample(small.request, timeout=5))
        assert call.cancel()


@pytest.mark.parametrize("ending", ["DEADLINE_EXCEEDED", "CANCELLED"])
def test_abandoned_calls_are_dropped(server, connection, ending):
    work = slow_work(connection, 20)
    before = server.metric("tokendraw_batch_rows_sum")
    with until_accepted(server):
        call = connection.start(work.request, timeout=0.3 if ending != "CANCELLED" else 60)
    if ending == "CANCELLED":
        assert call.cancel()
    assert call.code().name == ending
    wait_until_idle(server)
    assert server.metric("tokendraw_batch_rows_sum") - before < len(work.tokens) / 2


def test_a_step_that_expires_before_its_turn_costs_no_launch():
    with Server("--workers=1") as server, Connection(server.address) as connection:
        # A turn is at least one output, and each of these takes far longer than 1 ms.
        blocker = Work(4, MAX_VOCAB, output={"logprobs": {"top_n": MAX_VOCAB}})
        stream, before = connection.stream(), server.metric("tokendraw_batch_rows_sum")
        with until_accepted(server):
            call = connection.start(blocker.request)
        for step in range(8):
            stream.send(step, Work(1).request, timeout_ms=1)
        codes = collections.Counter(CODES[r.failure.code] for r in stream.receive(8).values())
        blocker.check(call.result())
        wait_until_idle(server)
        assert codes[StatusCode.DEADLINE_EXCEEDED] == 8 - codes[StatusCode.OK] > 0
        assert server.metric("tokendraw_batch_rows_sum") == before + 4 + codes[StatusCode.OK]


def wait_until_stuck(server):
    """Returns how many steps the server had answered when it stopped reading."""
    counts = [0]
    while len(counts) < 4 or counts[-1] != counts[-4] or not counts[-1]:
        assert len(counts) < 300
        time.sleep(0.1)
        counts.append(server.metric("tokendraw_calls_total", method="stream"))
    return counts[-1]


def test_a_stream_that_never_reads_holds_up_only_itself(server):
    work, steps = wordy_work(1), 100
    before = server.metric("tokendraw_calls_total", method="stream")
    with Connection(server.address, options=SMALL_WINDOW) as deaf, steady_caller(server):
        stream = deaf.stream()
        with until_accepted(server):
            for step in range(steps):
                stream.send(step, work.request)
        assert wait_until_stuck(server) - before <= 2 * deaf.info().limits.max_stream_steps
        Work().run(deaf)
        for reply in stream.receive(steps).values():
            work.check(response_of(reply))


@pytest.mark.parametrize("connections", [1, 4, 8])
def test_unread_replies_leave_room_for_a_decoders_row(connections):
    """One client may well have several connections."""
    row = Work(1, 262_144)
    with Server(f"--max_pending_bytes={80 * MIB}") as server, contextlib.ExitStack() as stack:
        for _ in range(connections):
            deaf = stack.enter_context(Connection(server.address, options=SMALL_WINDOW))
            for stream in [deaf.stream() for _ in range(16 // connections)]:
                for step in range(20):
                    stream.send(step, wordy_work(1).request)
        wait_until_stuck(server)
        with Connection(server.address) as other:
            row.run(other)


def test_calls_that_never_send_are_bounded_in_number():
    with Server("--max_calls=8") as server, Connection(server.address) as other:
        with Connection(server.address) as silent:
            with until_rise(server, "tokendraw_refusals_total", 4, reason="calls"):
                calls = [silent.start_without_sending() for _ in range(12)]
            wait_until(lambda: sum(call.done() for call in calls) == 4)
            for sampler in (other, other.stream()):
                with fails(StatusCode.UNAVAILABLE, "--max_calls") as caught:
                    Work().run(sampler)
                assert pushback_ms(caught.value) > 0
            assert other.serving()
        wait_until(lambda: server.metric("tokendraw_calls_total", code="CANCELLED") == 8)
        Work().run(other)


def test_announced_bytes_are_refused_before_they_are_sent():
    with Server(f"--max_pending_bytes={64 * MIB}") as server, Connection(server.address) as caller:
        first = caller.start_without_sending(announce(30 * MIB))
        wait_until(lambda: server.metric("tokendraw_pending_bytes") == 30 * MIB)
        with refused(server, "bytes"):
            caller.start_without_sending(announce(30 * MIB)).result()
        Work().run(caller)
        assert first.cancel()
        wait_until_idle(server)


@pytest.mark.long
def test_a_call_that_never_sends_loses_its_place():
    with Server("--max_calls=1") as server, Connection(server.address) as caller:
        with fails(StatusCode.DEADLINE_EXCEEDED, "did not arrive"):
            caller.start_without_sending(announce(MIB)).result(timeout=35)
        wait_until_idle(server)
        Work().run(caller)


@pytest.mark.long
def test_a_stream_that_never_reads_loses_its_place():
    with (
        Server("--max_calls=1") as server,
        Connection(server.address, options=SMALL_WINDOW) as deaf,
    ):
        stream = deaf.stream()
        for step in range(40):
            stream.send(step, wordy_work(1).request)
        wait_until_stuck(server)
        assert server.metric("tokendraw_pending_bytes") > 0
        wait_until(lambda: server.metric("tokendraw_pending_bytes") == 0, 35)
        wait_until_idle(server)
        with Connection(server.address) as other:
            Work().run(other)


def test_connections_are_bounded():
    def served():
        with Connection(server.address) as connection, contextlib.suppress(grpc.RpcError):
            return bool(connection.info())

    with Server("--max_connections=2") as server, Connection(server.address) as first:
        Work().run(first)
        with Connection(server.address) as second:
            Work().run(second)
            with Connection(server.address) as third, fails(StatusCode.UNAVAILABLE):
                Work().run(third)
            Work().run(first)
        wait_until(served)
