"""Shared buffers are refused to a peer on another host, which is a network namespace here."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from tests.deploy.container import private_network
from tests.e2e.buffers import HostBuffer
from tests.e2e.work import Work
from tests.python.support import SHARED_FLAG, lease_socket
from tests.support.server import ROOT, Server

SERVER_IP, PEER_IP = "192.0.2.1", "192.0.2.2"
# A process of its own, since gRPC's threads stay in the network that they began in.
CALLER = """
import sys
from tests.e2e.wire import Connection
with Connection(sys.argv[1]) as connection:
    call = connection.send_bytes.future(bytes.fromhex(sys.argv[2]), 20)
    print(call.code().name, call.details())
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def status_of(address, request):
    command = [sys.executable, "-c", CALLER, address, request.SerializeToString().hex()]
    environment = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client/python/src")])}
    return subprocess.check_output(command, env=environment, text=True, timeout=60)


@contextlib.contextmanager
def another_host(server):
    """A network whose only link leads to the server's."""
    with private_network():
        ip(f"link add peer type veth peer name host netns {server.process.pid}")
        ip(f"address add {PEER_IP}/30 dev peer")
        ip("link set peer up")
        for command in (f"address add {SERVER_IP}/30 dev host", "link set host up"):
            enter = ["nsenter", f"--target={server.process.pid}", "--net"]
            subprocess.run([*enter, "ip", *command.split()], check=True)
        yield


@pytest.mark.skipif(not shutil.which("ip"), reason="linking two networks takes iproute2")
def test_a_peer_on_another_host_cannot_name_a_buffer():
    inline = Work(vocab=8).request
    with (
        private_network(),
        Server(SHARED_FLAG, "--listen=0.0.0.0:50051") as server,
        HostBuffer(lease_socket(server)) as buffer,
    ):
        shared = buffer.place(inline)
        assert status_of("127.0.0.1:50051", shared).startswith("OK")
        with another_host(server):
            assert status_of(f"{SERVER_IP}:50051", inline).startswith("OK")
            refusal = status_of(f"{SERVER_IP}:50051", shared)
        assert refusal.startswith("PERMISSION_DENIED") and "loopback" in refusal
        assert server.metric("tokendraw_calls_total", code="PERMISSION_DENIED") == 1
        assert PEER_IP in server.log()
