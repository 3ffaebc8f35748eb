"""Who may lease buffers, and how many."""

import contextlib
import os
import socket

import psutil
import pytest
from grpc import StatusCode
from tokendraw.v1 import lease_pb2
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.buffers import BUFFERS, HostBuffer, Lease, lease_connection
from tests.e2e.tenant import tenant
from tests.e2e.wire import MIB, Connection, fails
from tests.e2e.work import Work, slow_work, until_accepted, wait_until_idle
from tests.python.support import SHARED_FLAG, lease_socket, wait_until
from tests.support.server import Server

QUOTAS = {"shared_memory": "--max_shared_bytes", "cuda_ipc": "--max_shared_device_bytes"}


def test_quotas_refuse_and_come_back(backend):
    flags = [f"{flag}={12 * MIB}" for flag in QUOTAS.values()]
    with Server(SHARED_FLAG, "--max_shared_buffers=3", *flags, backend=backend) as server:
        path = lease_socket(server)
        for transport in QUOTAS if backend == "cuda" else ["shared_memory"]:
            lease = BUFFERS[transport]
            with lease(path, 8 * MIB):
                with fails(StatusCode.RESOURCE_EXHAUSTED, QUOTAS[transport]):
                    lease(path, 6 * MIB)
                both = lease(path, 2 * MIB), lease(path, 2 * MIB)
                with both[0], both[1], fails(StatusCode.RESOURCE_EXHAUSTED, "--max_shared_buffers"):
                    lease(path, 2 * MIB)
            wait_until_idle(server)
            with lease(path, 12 * MIB):
                wait_until(lambda: server.metric("tokendraw_shared_bytes") == 12 * MIB)
            wait_until_idle(server)


def test_a_released_buffer_counts_until_its_last_call_ends():
    with Server(SHARED_FLAG, "--max_shared_buffers=1") as server:
        with Connection(server.address) as connection, HostBuffer(lease_socket(server)) as buffer:
            request = buffer.place(slow_work(connection, 10).request)
            with until_accepted(server, "shared_memory"):
                call = connection.start(request)
            buffer.release()
            with fails(StatusCode.RESOURCE_EXHAUSTED):
                HostBuffer(lease_socket(server))
            assert call.cancel()
        wait_until_idle(server)
        with HostBuffer(lease_socket(server)) as again:
            assert again.id != buffer.id


def test_buffers_are_off_by_default():
    with Server() as server, Connection(server.address) as connection:
        assert not [
            opened
            for opened in psutil.Process(server.process.pid).net_connections("unix")
            if opened.laddr
        ]
        logits = pb.Logits(rows=1, vocab=1, dtype=pb.DTYPE_F32, shared={"buffer_id": bytes(16)})
        with fails(StatusCode.INVALID_ARGUMENT, "--shared_socket"):
            connection.sample(pb.SampleRequest(logits=logits))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_only_listed_users_may_lease():
    with Server(SHARED_FLAG, "--shared_uids=60001") as server:
        server.folder.chmod(0o755)
        with tenant(server, "shared_memory", "--user=60001") as (_, answer):
            assert answer == "OK"
        with tenant(server, "shared_memory", "--user=60002") as (_, answer):
            assert answer.startswith("PERMISSION_DENIED user 60002")
            assert "--shared_uids" in answer


@pytest.mark.parametrize(
    ("packet", "code"),
    [
        (b"\xff" * 20, StatusCode.INVALID_ARGUMENT),
        (b"\x12" * 5000, StatusCode.INVALID_ARGUMENT),
        ({"host_bytes": 0}, StatusCode.INVALID_ARGUMENT),
        ({"host_bytes": 2**64 - 1}, StatusCode.RESOURCE_EXHAUSTED),
        ({"cuda": {"memory_handle": bytes(64)}}, StatusCode.FAILED_PRECONDITION),
    ],
    ids=["garbage", "oversized", "empty", "huge", "no GPU"],
)
def test_a_bad_lease_request_is_answered(servers, packet, code):
    if isinstance(packet, dict):
        packet = lease_pb2.LeaseRequest(**packet).SerializeToString()
    with fails(code):
        Lease(lease_socket(servers("cpu")), packet)


def test_silent_connections_and_stray_descriptors_hold_nothing(servers, cpu):
    server, work = servers("cpu"), Work()
    path, process = lease_socket(server), psutil.Process(server.process.pid)
    work.run(cpu)
    descriptors = process.num_fds()
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            last = stack.enter_context(lease_connection(path))
        socket.send_fds(last, [b"\xff"], [last.fileno()] * 20)
        assert lease_pb2.LeaseResponse.FromString(last.recv(4096)).HasField("failure")
        with HostBuffer(path) as buffer:
            work.check(cpu.sample(buffer.place(work.request)))
        assert process.num_fds() < descriptors + 100
    wait_until(lambda: process.num_fds() <= descriptors)


def test_a_restart_takes_the_socket_over_and_forgets_old_ids():
    work = Work()
    with Server(SHARED_FLAG) as server, HostBuffer(lease_socket(server)) as old:
        server.kill()
        assert old.connection.recv(1) == b""
        server.start()
        with Connection(server.address) as connection, HostBuffer(lease_socket(server)) as new:
            work.check(connection.sample(new.place(work.request)))
            with fails(StatusCode.NOT_FOUND):
                connection.sample(old.place(work.request))
