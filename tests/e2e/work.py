"""Requests of any cost whose exact tokens are cheap to know."""

import contextlib
import functools
import math
import threading
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.philox import arrival_times, random_words
from tests.e2e.wire import Connection, request_of
from tests.python.support import wait_until

MAX_OUTPUTS = 1 << 16
MAX_VOCAB = 1 << 20
GAUGE_AGE = 0.06  # The server refreshes its gauges every 50 ms.
ROOM_FOR_ANY_WORK = f"--max_pending_work={1 << 50}"
_heavy_rates = {}


@functools.lru_cache(maxsize=8)
def _row(vocab, variant):
    """Four equal maxima. The rest weighs nothing, so the random numbers alone pick the token."""
    rng = np.random.default_rng(variant)
    row = -40 - rng.random(vocab, np.float32)
    peaks = np.sort(rng.choice(vocab, 4, replace=False))
    row[peaks] = 0
    return row, peaks


class Work:
    """`outputs` draws from one row: little to send, and as much to do as is wanted."""

    def __init__(self, outputs=8, vocab=1000, seed=0, draw=pb.DRAW_UNSPECIFIED, **fields):
        row, peaks = _row(vocab, seed % 4)
        params = {"seed": seed, "offset": 0, "draw": draw}
        self.request = request_of(row, params, indices=[0] * outputs, **fields)
        counter = seed, 0, np.arange(outputs), 0
        if draw == pb.DRAW_CUMULATIVE:
            self.tokens = peaks[random_words(*counter) >> 62].tolist()
        else:
            self.tokens = peaks[arrival_times(*counter, peaks).argmin(axis=1)].tolist()

    def check(self, response):
        assert not response.errors
        assert np.array_equal(response.token_ids, self.tokens), "a token is wrong"

    def run(self, sampler):
        self.check(sampler.sample(self.request))


def heavy_work(outputs):
    """As costly as outputs get, so that even a GPU can be kept busy."""
    output = {"kept": True, "max_kept": 0, "logprobs": {"top_n": 2}}
    work = Work(outputs, MAX_VOCAB, draw=pb.DRAW_CUMULATIVE, output=output)
    work.request.params[0].top_p = 0.99
    return work


def outputs_per_second(connection, build, buffer=None):
    """How fast the server does the work that build(outputs) makes."""
    outputs = 16
    while True:
        request = build(outputs).request
        request = buffer.place(request) if buffer else request
        seconds = min(
            timeit.repeat(functools.partial(connection.sample, request), number=1, repeat=2)
        )
        if seconds > 0.05 or outputs == MAX_OUTPUTS:
            return outputs / seconds
        outputs *= 4


def slow_work(connection, seconds=0.6, buffer=None):
    """Keeps a server with its default workers busy for about that long, or as long as it can."""
    path = connection.info().backend, type(buffer)
    if path not in _heavy_rates:
        _heavy_rates[path] = outputs_per_second(connection, heavy_work, buffer)
    return heavy_work(min(MAX_OUTPUTS, math.ceil(seconds * _heavy_rates[path])))


def wordy_work(outputs=4):
    """A small request whose reply takes about 450 kB an output."""
    return Work(outputs, 1 << 16, dtype=pb.DTYPE_BF16, output={"kept": True})


@contextlib.contextmanager
def until_rise(server, name, by=1, **labels):
    """Ends only when the metric has risen by that much since the block began."""
    before = server.metric(name, **labels)
    yield
    wait_until(lambda: server.metric(name, **labels) >= before + by, 30)


def until_accepted(server, transport="inline"):
    return until_rise(server, "tokendraw_logits_bytes_total", transport=transport)


def wait_until_idle(server):
    """Nothing is admitted, in a slot or leased."""
    gauges = ("tokendraw_pending_bytes", "tokendraw_ring_slots_in_use", "tokendraw_shared_buffers")
    time.sleep(GAUGE_AGE)
    wait_until(lambda: not any(map(server.metric, gauges)))


@contextlib.contextmanager
def steady_caller(server):
    """Another caller's small requests, which must all be answered rightly. Yields their times."""
    work, times, stop = Work(), [], threading.Event()

    def call(connection):
        while True:
            is_last, began = stop.wait(0.01), time.monotonic()
            work.run(connection)
            times.append(time.monotonic() - began)
            if is_last:
                return

    with Connection(server.address) as connection, ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call, connection)
        try:
            yield times
        finally:
            stop.set()
        calling.result()
