"""Open and closed loops of calls, with every reply checked."""

import contextlib
import itertools
import queue
import time
from dataclasses import dataclass, field

import psutil
from grpc import StatusCode

from tests.e2e.wire import TIMEOUT, Connection, announce, pushback_ms


@dataclass
class Tally:
    """Rates count only what ended while the load was on."""

    seconds: float = 0
    cpu_seconds: float = 0  # the server's
    busy_seconds: float = 0  # its workers'
    sent: int = 0
    right: int = 0
    refusal_times: list = field(default_factory=list)


class Load:
    def __init__(self, server, works, callers, announced=True):
        self._server, self._stack = server, contextlib.ExitStack()
        connections = [
            self._stack.enter_context(Connection(server.address)) for _ in range(callers)
        ]
        for connection in connections:
            connection.info()
        self._connections = itertools.cycle(connections)
        self._works = itertools.cycle([(work, work.request.SerializeToString()) for work in works])
        self._announced = announced
        self._ended, self._open = queue.SimpleQueue(), 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def closed_loop(self, tally, in_flight, seconds):
        with self._measuring(tally) as began:
            while time.monotonic() < began + seconds:
                while self._open < in_flight:
                    self._send(tally)
                self._collect(tally, TIMEOUT)

    def open_loop(self, tally, rate, seconds):
        with self._measuring(tally) as began:
            for number in range(int(rate * seconds)):
                while self._collect(tally, began + number / rate - time.monotonic()):
                    pass
                self._send(tally)

    def drain(self):
        while self._open:
            self._collect(Tally(), TIMEOUT)

    @contextlib.contextmanager
    def _measuring(self, tally):
        def clocks():
            busy = self._server.metric("tokendraw_worker_busy_seconds_total")
            return time.monotonic(), sum(process.cpu_times()[:2]), busy

        process = psutil.Process(self._server.process.pid)
        before = clocks()
        yield before[0]
        after = clocks()
        while self._collect(tally, 0):
            pass
        tally.seconds += after[0] - before[0]
        tally.cpu_seconds += after[1] - before[1]
        tally.busy_seconds += after[2] - before[2]

    def _send(self, tally):
        (work, payload), began = next(self._works), time.monotonic()
        metadata = announce(len(payload)) if self._announced else ()
        call = next(self._connections).send_bytes.future(payload, TIMEOUT, metadata)
        call.add_done_callback(lambda _: self._ended.put((work, call, time.monotonic() - began)))
        self._open += 1
        tally.sent += 1

    def _collect(self, tally, patience):
        """Takes one call that has ended: in the right tokens, or in a refusal with pushback."""
        try:
            work, call, seconds = self._ended.get(timeout=max(patience, 0))
        except queue.Empty:
            return False
        self._open -= 1
        if call.code() == StatusCode.OK:
            work.check(call.result())
            tally.right += 1
        else:
            assert (call.code(), pushback_ms(call) > 0) == (StatusCode.UNAVAILABLE, True), call
            assert "overloaded" in call.details()
            tally.refusal_times.append(seconds)
        return True
