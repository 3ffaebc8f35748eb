"""Under overload with deadlines, the server finishes what it starts."""

import collections
import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.since import Since
from tests.e2e.wire import TIMEOUT, Connection, pushback_ms
from tests.e2e.work import MAX_OUTPUTS, Work, outputs_per_second
from tests.python.support import wait_until
from tests.support.server import Server

CALL_SECONDS = 0.1


def build(outputs):
    return Work(outputs, 16_384, dtype=pb.DTYPE_BF16)


def offer(connections, work, deadline, seconds):
    """Each caller tries again as soon as it is allowed to."""

    def call(connection):
        codes = collections.Counter()
        while time.monotonic() < began + seconds:
            attempt = connection.send_bytes.future(payload, deadline)
            codes[attempt.code()] += 1
            if attempt.code() == StatusCode.OK:
                work.check(attempt.result())
            time.sleep(pushback_ms(attempt) / 1000)
        return codes

    payload, began = work.request.SerializeToString(), time.monotonic()
    with ThreadPoolExecutor(len(connections)) as pool:
        return sum(pool.map(call, connections), collections.Counter()), time.monotonic() - began


def test_thirty_callers_with_deadlines_of_five_calls(long):
    """One worker, so that on two cores the callers have the other."""
    with Server("--workers=1") as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(server.address)) for _ in range(30)]
        work = build(int(CALL_SECONDS * outputs_per_second(connections[0], build)))
        peak = useful = 0
        # In turns, so that a change in the machine's speed meets both alike.
        for _ in range(5 if long else 1):
            codes, seconds = offer(connections[:1], work, TIMEOUT, 2 if long else 0.7)
            own_seconds, moved = seconds / codes[StatusCode.OK], Since(server)
            codes, seconds = offer(connections, work, 5 * own_seconds, 6 if long else 3)
            peak, useful = peak + 1 / own_seconds, useful + codes[StatusCode.OK] / seconds
            busy = moved("worker_busy_seconds_total") / seconds
            used = codes[StatusCode.OK] * len(work.tokens) / moved("batch_rows_sum")
            print(f"\n{useful / peak:.0%} of peak; worker busy {busy:.0%}, {used:.0%} of it useful")
            assert used >= 0.8
        assert server.metric("tokendraw_refusals_total", reason="deadline") > 0
    # One short turn on shared cores is too noisy for the throughput itself.
    assert useful >= 0.8 * peak or not long


def test_a_pause_of_the_process_is_forgotten():
    """Most workers stay idle after it, so only time can correct what they measured."""
    with Server("--workers=8") as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(server.address)) for _ in range(3)]
        rate = outputs_per_second(connections[0], build)
        heavy = connections[0].send_bytes.future(
            build(min(int(rate), MAX_OUTPUTS)).request.SerializeToString(), TIMEOUT
        )
        wait_until(lambda: server.metric("tokendraw_ring_slots_in_use") >= 4)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(3)
        server.process.send_signal(signal.SIGCONT)
        heavy.cancel()
        time.sleep(2)
        codes, _ = offer(connections, build(int(0.005 * rate)), 0.2, 1)
        assert codes[StatusCode.OK] > 0
        assert server.metric("tokendraw_refusals_total", reason="deadline") <= 0.05 * codes.total()
