"""Proxies, many streams, frozen replicas and split calls."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import tokendraw
from tokendraw._remote import proxy

from tests.python.support import open_sampler, random_logits
from tests.python.test_retries import WAYS, freeze, scripted_server
from tests.support.server import free_port

ROW = np.array([0, 2, 1], np.float32)


@pytest.fixture
def dead_proxy(monkeypatch):
    for name in ("grpc_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("https_proxy", f"http://user:secret@{address}")
    return address


@pytest.mark.usefixtures("dead_proxy")
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "dns:///localhost", "ipv4:127.0.0.1"])
def test_loopback_is_reached_directly(server, host):
    with tokendraw.Client(server.address.replace("127.0.0.1", host), connect_timeout=2) as client:
        assert client.sample(ROW, temperature=0).token_ids.tolist() == [1]


def test_a_failure_through_a_proxy_says_so(dead_proxy):
    # Only the proxy would look this name up.
    client = tokendraw.Client("sampler.invalid:50051", connect_timeout=0.2)
    with client, pytest.raises(tokendraw.Error, match=rf"{dead_proxy}.*\$https_proxy") as caught:
        client.sample(ROW)
    assert "secret" not in str(caught.value)


@pytest.mark.usefixtures("dead_proxy")
def test_no_proxy_is_blamed_for_a_direct_connection(monkeypatch):
    monkeypatch.setenv("no_proxy", "inner.invalid, 192.0.2.0/25")
    direct = ["[::1]:1", "127.9.9.9:1", "unix:/a", "a.inner.invalid:1", "192.0.2.7:1"]
    proxied = ["localhost.invalid:1", "winner.invalid:1", "dns:///192.0.2.200:1"]
    assert [address for address in direct + proxied if proxy.note_for(address)] == proxied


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


def test_a_frozen_replica_is_left_within_10_seconds(server, own_server):
    def longest_call(way):
        with open_sampler(way, replicas) as sample:
            longest, end = 0, time.monotonic() + 11.5
            while (started := time.monotonic()) < end:
                assert sample(ROW, temperature=0).token_ids.tolist() == [1]
                longest = max(longest, time.monotonic() - started)
                time.sleep(0.02)
            return longest

    replicas = SimpleNamespace(address=f"ipv4:{own_server.address},{server.address}")

    with ThreadPoolExecutor(2) as threads:
        times = threads.map(longest_call, ["blocking-unary", "blocking-stream"])
        time.sleep(1)
        freeze(own_server)
        unary, stream = times
    assert 1 < unary < 10
    assert stream < 10


@pytest.mark.parametrize("way", [way for way in WAYS if "unary" in way])
def test_by_default_only_large_batches_take_more_connections(way):
    with scripted_server([]) as server, open_sampler(way, server) as sample:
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
