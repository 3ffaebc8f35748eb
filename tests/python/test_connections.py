"""Proxies, many streams and split calls."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokendraw
from tokendraw._remote import proxy

from tests.python.support import freeze, open_sampler, random_logits
from tests.support.scripted import ScriptedServer

ROW = np.array([0, 2, 1], np.float32)


def test_only_loopback_and_unix_sockets_are_reached_directly():
    direct = ["[::1]:1", "::1", "127.9.9.9:1", "unix:/a", "dns:///LocalHost:1", "ipv4:127.0.0.1:1"]
    others = ["localhost.invalid:1", "dns:///192.0.2.200:1", "ipv4:127.0.0.1:1,192.0.2.7:1"]
    assert [address for address in direct + others if proxy.is_local(address)] == direct


def test_one_client_keeps_300_streams_open(server):
    with tokendraw.Client(server.address, timeout=5) as client, contextlib.ExitStack() as stack:
        streams = [stack.enter_context(client.stream()) for _ in range(300)]
        for sampler in [*streams, client]:
            assert sampler.sample(ROW, temperature=0).token_ids.tolist() == [1]


def test_one_asyncio_client_keeps_300_streams_open(server):
    async def decode():
        async with tokendraw.AsyncClient(server.address, timeout=5) as client:
            samplers = [*(client.stream() for _ in range(300)), client]
            return [(await each.sample(ROW, temperature=0)).token_ids[0] for each in samplers]

    assert asyncio.run(decode()) == [1] * 301


@pytest.mark.parametrize("way", ["blocking-unary", "asyncio-unary"])
def test_by_default_only_large_batches_take_more_connections(way):
    with ScriptedServer() as server, open_sampler(way, server) as sample:
        for _ in range(3):
            sample(random_logits(6))
        assert (len(server.peers), len(server.requests)) == (1, 3)
        assert len(sample(random_logits(16)).token_ids) == 16
        assert (len(server.peers), len(server.requests)) == (4, 7)


@pytest.mark.usefixtures("client_on_child_path")
def test_the_client_sets_no_grpc_experiments_and_logs_nothing(server):
    program = f"""
import os, tokendraw
tokendraw.Client("{server.address}").info()
print(os.environ.get("GRPC_EXPERIMENTS"), end="")
"""
    environment = {name: value for name, value in os.environ.items() if name != "GRPC_EXPERIMENTS"}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=30)
    assert (done.stdout, done.stderr) == (b"None", b"")


def test_closing_the_client_ends_a_split_call(own_server):
    with tokendraw.Client(own_server.address, connections=3) as client:
        client.sample(random_logits())
        freeze(own_server)
        with ThreadPoolExecutor(1) as thread:
            waiting = thread.submit(client.sample, random_logits())
            time.sleep(0.3)
            client.close()
            assert "is closed" in str(waiting.exception(5))


# The collector may run on any thread, also inside a lock that every call of grpcio's takes.
COLLECTED_INSIDE_GRPC = """
import gc, sys, threading, time, numpy as np, tokendraw
from grpc._observability import get_plugin

gc.disable()
with tokendraw.Client(sys.argv[1]) as client:
    stream = client.stream()
    stream.sample(np.zeros(3, np.float32))
    stream.cycle = stream
    del stream
    with get_plugin():
        threading.Thread(target=client.info).start()
        time.sleep(0.3)
        gc.collect()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
"""


@pytest.mark.usefixtures("client_on_child_path")
def test_a_dropped_stream_ends_without_blocking_the_collector(server):
    command = [sys.executable, "-c", COLLECTED_INSIDE_GRPC, server.address]
    done = subprocess.run(command, capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")
