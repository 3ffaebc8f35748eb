"""Far more is offered than the server can do."""

import contextlib
import functools
import statistics

import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.since import Since
from tests.e2e.wire import CODES, MIB, Connection
from tests.e2e.work import MAX_OUTPUTS, MAX_VOCAB, Work, outputs_per_second, wait_until_idle
from tests.stress.load import Load, Tally
from tests.stress.memory import allowed_growth, flags_of, host_memory
from tests.support.server import Server

LIMITS = {
    "workers": 1,
    "slot_bytes": 8 * MIB,
    "max_pending_bytes": 32 * MIB,
    "max_request_bytes": 5 * MIB,
    "max_reply_bytes": 10 * MIB,
}
CALL_SECONDS = 0.04  # Long enough for Python to offer ten times as many.


@contextlib.contextmanager
def within_the_memory_bound(backend, max_pending_work):
    flags = flags_of(LIMITS)
    with Server(*flags, f"--max_pending_work={max_pending_work}", backend=backend) as server:
        idle, at_start = host_memory(server, "VmRSS"), host_memory(server, "VmHWM")
        yield server
        peak, bound = host_memory(server, "VmHWM"), idle + allowed_growth(**LIMITS)
        print(f"memory: {idle:.0f} MiB idle, {peak:.0f} at most, bound {bound:.0f}")
        assert peak <= max(bound, at_start)
        wait_until_idle(server)
        with Connection(server.address) as connection:
            Work().run(connection)


def test_ten_times_capacity(backend, long):
    build = functools.partial(Work, vocab=50_257, dtype=pb.DTYPE_BF16)
    peak, overload = Tally(), Tally()
    with within_the_memory_bound(backend, 1 << (36 if backend == "cuda" else 29)) as server:
        with Connection(server.address) as connection:
            outputs = min(MAX_OUTPUTS, int(CALL_SECONDS * outputs_per_second(connection, build)))
        moved = Since(server)
        with Load(server, [build(outputs, seed=seed) for seed in range(7)], callers=8) as load:
            # In turns, so that a change in the machine's speed meets both alike.
            for _ in range(5 if long else 1 if backend == "cuda" else 2):
                load.closed_loop(peak, in_flight=2, seconds=3 if long else 1)
                rate = 12 * peak.right / peak.seconds
                load.open_loop(Tally(), rate, 0.6)  # while the queue fills
                load.open_loop(overload, rate, 8 if long else 2.5)
                load.drain()

        capacity, useful = peak.right / peak.seconds, overload.right / overload.seconds
        busy = overload.busy_seconds / overload.seconds
        share_of_cpu = overload.busy_seconds / max(overload.cpu_seconds, overload.busy_seconds)
        answered = outputs * moved("calls_total", code="OK") / moved("batch_rows_sum")
        refusal_ms = 1000 * statistics.median(overload.refusal_times)
        print(
            f"\noverload on {backend}: peak {capacity:.1f} calls/s of {outputs} outputs; offered"
            f" {overload.sent / overload.seconds / capacity:.1f} times that; useful"
            f" {useful / capacity:.0%} of peak (worker busy {busy:.0%}, with {share_of_cpu:.0%} of"
            f" the CPU time and {answered:.0%} of its rows answered);"
            f" {len(overload.refusal_times)} refusals, median {refusal_ms:.1f} ms"
        )
        assert server.metric("tokendraw_refusals_total") >= len(overload.refusal_times)
    assert refusal_ms < 250
    if long or backend == "cuda":
        assert overload.sent / overload.seconds >= 10 * capacity
        assert useful > 0.8 * capacity
    else:
        # A shared machine's speed can nearly double from one second to the next, so short turns
        # cannot be compared. What is the server's own is that its worker never idles, that no work
        # is thrown away, and that refusing takes little of its CPU time.
        assert overload.sent >= 8 * overload.right
        assert busy * answered * share_of_cpu > 0.8


@pytest.mark.parametrize("announced", [True, False], ids=["announced", "unannounced"])
def test_a_flood_of_bytes(announced, long):
    """Calls in flight hold 16 times --max_pending_bytes."""
    tally, works = Tally(), [Work(16, MAX_VOCAB, seed) for seed in range(3)]
    with within_the_memory_bound("cpu", 1 << 40) as server:
        with Load(server, works, callers=8, announced=announced) as load:
            load.closed_loop(tally, in_flight=128, seconds=20 if long else 1.5)
            load.drain()
        print(f"\nflood: {tally.right} right, {len(tally.refusal_times)} refused")
        assert server.metric("tokendraw_refusals_total", reason="bytes") > 0
        assert server.metric("tokendraw_calls_total", code="OK") > 0


def test_a_flood_of_stream_steps(long):
    work, refused = Work(16, MAX_VOCAB), 0
    with within_the_memory_bound("cpu", 1 << 40) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(server.address)) for _ in range(8)]
        streams = [connection.stream() for connection in connections for _ in range(8)]
        for _ in range(20 if long else 1):
            for step in range(2):
                for stream in streams:
                    stream.send(step, work.request)
            for reply in (reply for stream in streams for reply in stream.receive(2).values()):
                if reply.HasField("response"):
                    work.check(reply.response)
                    continue
                assert CODES[reply.failure.code] == StatusCode.UNAVAILABLE
                assert reply.failure.retry_after_ms > 0
                refused += 1
        assert refused > 0
