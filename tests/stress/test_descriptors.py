"""Idle connections cannot keep probes and scrapes from their answers."""

import contextlib
import functools
import re
import resource
import socket
import time

import psutil
import pytest

from tests.e2e.wire import Connection
from tests.e2e.work import Work
from tests.python.support import wait_until
from tests.support.ports import free_port
from tests.support.server import Server

# HTTP/2's greeting and empty settings, after which a connection may stay for good.
GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


class LimitedServer(Server):
    def __init__(self, descriptors, *flags):
        super().__init__(*flags)
        self._command[:0] = ["prlimit", f"--nofile={descriptors}"]


@contextlib.contextmanager
def idle_connections(address, count, greeting=b""):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit[1], limit[1]))
    host, port = address.split(":")
    with contextlib.ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limit)
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection((host, int(port)), 10))
            with contextlib.suppress(ConnectionError):
                connection.sendall(greeting)
        yield


@pytest.mark.parametrize("greeting", [b"", GREETING], ids=["silent", "greeting"])
def test_probes_and_scrapes_outlast_more_connections_than_descriptors(greeting):
    probes = f"127.0.0.1:{free_port()}"
    with (
        LimitedServer("1024:1024", f"--probe_listen={probes}") as server,
        Connection(server.address) as earlier,
    ):
        assert "below --max_connections" in server.log()
        Work().run(earlier)
        with idle_connections(server.address, 1044, greeting), Connection(probes) as probe:
            wait_until(lambda: psutil.Process(server.process.pid).num_fds() > 500)
            assert probe.serving("liveness")
            assert server.metric("tokendraw_ready") == 1
            Work().run(earlier)
            room = int(re.search(r"room for (\d+) connections", server.log())[1])
            refused = functools.partial(
                server.metric, "tokendraw_refusals_total", reason="connections"
            )
            wait_until(lambda: refused() == 1 + 1044 - room)
            assert "refused a connection" in server.log()
        wait_until(lambda: psutil.Process(server.process.pid).num_fds() < 100)
        with Connection(server.address) as later:
            Work().run(later)


def test_the_soft_limit_is_raised():
    with LimitedServer("256:2048") as server:
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (2048, 2048)
        assert "below --max_connections" not in server.log()


@pytest.mark.parametrize("count", [2, 32])
def test_idle_connections_do_not_block_a_scrape(count):
    with Server() as server, idle_connections(server.metrics_address, count):
        began = time.monotonic()
        assert server.metric("tokendraw_ready") == 1
        print(f"\nbeside {count} idle connections, a scrape took {time.monotonic() - began:.2f} s")
        assert time.monotonic() - began < 2
