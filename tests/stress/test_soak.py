"""Every kind of request over every transport at once, with leases and connections churning."""

import collections
import itertools
import os
import random
import statistics
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import psutil
import pytest
from grpc import StatusCode
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance.cases import CASES, FILTERS, seeded
from tests.conformance.transports import open_transport
from tests.e2e.wire import Connection, copy_of, fails, request_of
from tests.e2e.work import ROOM_FOR_ANY_WORK, heavy_work, wait_until_idle
from tests.python.support import SHARED_FLAG
from tests.stress.memory import all_device_memory, host_memory, own_device_memory
from tests.support.gpt2_logits import gpt2_logits
from tests.support.server import Server

SECONDS = float(os.environ.get("TOKENDRAW_SOAK_SECONDS", 300))
CALLS_PER_CONNECTION = 40
FLAT_MIB = 24


def mixture():
    requests = [build() for build in CASES.values()]
    for number, request in enumerate(requests):
        request.output.kept = number % 3 == 0 or request.output.HasField("max_kept")
    for rows in gpt2_logits().reshape(-1, 4, 50_257):
        for dtype in (pb.DTYPE_F32, pb.DTYPE_BF16):
            requests.append(request_of(rows, *seeded(FILTERS[2:]), dtype=dtype))
            requests.append(request_of(rows[0], *seeded(FILTERS[5:]), dtype=dtype))
    return requests


def call_and_compare(server, reference, transport, requests, stop):
    """Every call has new random numbers, and is put to the reference too."""
    rng, counts = random.Random(transport), collections.Counter()
    with Connection(reference.address) as cpu:
        while not stop.is_set():
            with open_transport(transport, server) as sample:
                for request in map(copy_of, rng.sample(requests, CALLS_PER_CONNECTION)):
                    for params in request.params:
                        params.offset = rng.getrandbits(64)
                    tokens = sample(request).token_ids
                    assert tokens == cpu.sample(request).token_ids, f"wrong token by {transport}"
                    counts.update({transport: 1, "tokens": len(tokens)})
                    if stop.is_set():
                        break
    return counts


def misbehave(server, stop):
    counts, abandoned = collections.Counter(), heavy_work(200).request
    while not stop.wait(0.25):
        with Connection(server.address) as connection:
            with fails(StatusCode.INVALID_ARGUMENT):
                connection.stream().sample(request_of([1], {"top_p": 2}))
            connection.start(abandoned)
            connection.start_without_sending()
            time.sleep(0.01)
        counts["abandoned connections"] += 1
    return counts


def gauges_of(server, backend):
    """Name to (reading, how far it may drift)."""
    process = psutil.Process(server.process.pid)
    gauges = {
        "host MiB": (lambda server: host_memory(server, "VmRSS"), FLAT_MIB),
        "descriptors": (lambda _: process.num_fds(), 16),
    }
    if backend == "cuda" and own_device_memory(server) is not None:
        gauges["device MiB of the server"] = own_device_memory, FLAT_MIB
    elif backend == "cuda":
        gauges["device MiB of all processes (NVML names none)"] = all_device_memory, FLAT_MIB
    return gauges


@pytest.mark.timeout(SECONDS + 240)
def test_soak(backend, long):
    seconds, requests, stop = SECONDS if long else 2, mixture(), threading.Event()
    transports = ["unary", "stream", "split", "shared_memory"] + ["cuda_ipc"] * (backend == "cuda")
    with (
        Server(ROOM_FOR_ANY_WORK) as reference,
        Server(ROOM_FOR_ANY_WORK, SHARED_FLAG, backend=backend) as server,
        ThreadPoolExecutor(len(transports) + 1) as pool,
    ):
        gauges, readings = gauges_of(server, backend), collections.defaultdict(list)
        callers = [pool.submit(misbehave, server, stop)]
        for transport in transports:
            callers.append(
                pool.submit(call_and_compare, server, reference, transport, requests, stop)
            )
        try:
            end = time.monotonic() + seconds
            while time.monotonic() < end and not wait(callers, 1, FIRST_EXCEPTION).done:
                for name, (read, _) in gauges.items():
                    readings[name].append(read(server))
        finally:
            stop.set()
        assert server.process.poll() is None, server.log()
        counts = sum((caller.result() for caller in callers), collections.Counter())
        print(f"\nsoak on {backend}, {seconds:.0f} s, no wrong token: {dict(counts)}")
        assert all(counts[transport] for transport in transports)
        wait_until_idle(server)

    drifting = []
    for name, values in readings.items():
        cuts = [len(values) * fifth // 5 for fifth in range(6)]
        fifths = [values[a:b] for a, b in itertools.pairwise(cuts) if a < b]
        medians = [round(statistics.median(fifth)) for fifth in fifths]
        print(f"{name}: {medians} (medians through the run), at most {max(values):.0f}")
        # The first fifth fills the heap and touches the slots.
        if long and medians[-1] - medians[1] > gauges[name][1]:
            drifting.append(name)
    assert not drifting
