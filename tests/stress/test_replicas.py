"""The client's retries and gRPC's balancing hide replicas that die and come back."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tokendraw

from tests.conformance.cases import normal
from tests.e2e.work import until_rise
from tests.support.server import Server

LOGITS = normal(6, 140_001)  # enough for three parts
STEPS = 40


def decode(sampler, step):
    return sampler.sample(LOGITS, top_p=0.9, seed=7, offset=step, num_samples=4).token_ids


def test_replicas_killed_and_restarted_under_load(servers, long):
    with tokendraw.Client(servers("cpu").address) as undisturbed:
        expected = [decode(undisturbed, step) for step in range(STEPS)]
    stop = threading.Event()

    def keep_decoding(address, way):
        with contextlib.ExitStack() as stack:
            client = tokendraw.Client(address, connections=3 if way == "split" else 1)
            sampler = stack.enter_context(client)
            if way == "stream":
                sampler = stack.enter_context(client.stream())
            for calls in itertools.count():
                if stop.is_set():
                    return calls
                assert np.array_equal(decode(sampler, calls % STEPS), expected[calls % STEPS])

    def wait_for_calls(replica):
        with until_rise(replica, "tokendraw_calls_total", 3, code="OK"):
            pass

    with Server() as first, Server() as second, Server() as third, ThreadPoolExecutor() as pool:
        replicas = [first, second, third]
        address = "ipv4:" + ",".join(replica.address for replica in replicas)
        ways = ["unary", "split", "stream"]
        decoders = [pool.submit(keep_decoding, address, way) for way in ways]
        outages = [[first], [second], [third], [first, third], replicas] * (30 if long else 2)
        try:
            for turn, victims in enumerate(outages):
                for victim in victims:
                    wait_for_calls(victim)
                for victim in victims:
                    (victim.process.terminate if turn % 2 else victim.process.kill)()
                for victim in victims:
                    assert victim.process.wait(30) == (0 if turn % 2 else -9)
                for survivor in set(replicas) - set(victims):
                    wait_for_calls(survivor)
                for victim in victims:
                    victim.start()
        finally:
            stop.set()
            calls = {way: decoder.result() for way, decoder in zip(ways, decoders, strict=True)}
    print(f"\n{sum(map(len, outages))} restarts; calls, all with the same tokens: {calls}")
    assert min(calls.values()) >= len(outages)
