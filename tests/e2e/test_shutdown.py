import contextlib
import signal
import socket
import threading
import time

import pytest
from grpc import StatusCode

from tests.e2e.buffers import HostBuffer
from tests.e2e.wire import LIST_SERVICES, REFLECTION, SERVICE, Connection, fails, pushback_ms
from tests.e2e.work import ROOM_FOR_ANY_WORK, Work, slow_work, until_accepted, wordy_work
from tests.python.support import SHARED_FLAG, lease_socket, wait_until
from tests.support.server import Server


def test_accepted_calls_finish_and_streams_close(backend):
    with (
        Server(SHARED_FLAG, ROOM_FOR_ANY_WORK, backend=backend) as server,
        Connection(server.address) as connection,
        HostBuffer(lease_socket(server)) as buffer,
    ):
        work, busy, idle = slow_work(connection), connection.stream(), connection.stream()
        Work().run(idle)
        with until_accepted(server, "shared_memory"):
            call = connection.start(buffer.place(work.request))
        with until_accepted(server):
            busy.send(1, work.request)
        server.process.terminate()

        with fails(StatusCode.UNAVAILABLE, "shutting down"):
            idle.receive(1)
        assert not connection.serving()
        with fails(StatusCode.UNAVAILABLE, "shutting down") as refusal:
            Work().run(connection)
        assert pushback_ms(refusal.value) > 0
        assert server.metric("tokendraw_refusals_total", reason="draining") == 1
        work.check(call.result())
        work.check(busy.receive(1)[1].response)
        with fails(StatusCode.UNAVAILABLE, "shutting down"):
            busy.receive(1)
        assert server.process.wait(10) == 0
        assert buffer.connection.recv(1) == b""
        assert not lease_socket(server).exists()


def test_the_drain_delay_serves_while_not_ready():
    with Server("--drain_delay=1s") as server, Connection(server.address) as connection:
        assert connection.serving() and connection.serving(SERVICE)
        server.process.terminate()
        began = time.monotonic()
        wait_until(lambda: server.metric("tokendraw_ready") == 0)
        assert not connection.serving() and not connection.serving(SERVICE)
        assert connection.serving("liveness")
        Work().run(connection)
        assert server.process.wait(10) == 0
        assert time.monotonic() - began >= 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_health_watcher_is_told_and_delays_nothing(stop):
    with Server() as server, Connection(server.address) as connection:
        watch = connection.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=30)
        assert next(watch) == b"\x08\x01"
        server.process.send_signal(stop)
        assert next(watch) == b"\x08\x02"
        assert server.process.wait(5) == 0


def test_open_reflection_streams_delay_nothing():
    def ask_and_stay(done):
        yield LIST_SERVICES
        done.wait(30)

    done = threading.Event()
    with Server() as server, Connection(server.address) as connection:
        reflect = connection.channel.stream_stream(REFLECTION)
        streams = [reflect(ask_and_stay(done), timeout=30) for _ in range(3)]
        assert all(SERVICE.encode() in next(stream) for stream in streams)
        server.process.terminate()
        assert server.process.wait(5) == 0
        done.set()


@pytest.mark.parametrize(
    ("flags", "seconds"),
    [(["--drain_timeout=300ms"], 5), pytest.param([], 30, marks=pytest.mark.long)],
    ids=["short timeout", "defaults"],
)
def test_callers_that_never_finish_cannot_prevent_the_exit(flags, seconds):
    with Server(ROOM_FOR_ANY_WORK, *flags) as server, Connection(server.address) as connection:
        endless = slow_work(connection, 60)
        silent, deaf = connection.start_without_sending(), connection.stream()
        with until_accepted(server):
            call = connection.start(endless.request)
        with until_accepted(server):
            for step in range(40):
                deaf.send(step, wordy_work().request)
        server.process.terminate()
        assert server.process.wait(seconds) == 0
        for unfinished in [silent, call] if flags else [silent]:
            with fails(StatusCode.UNAVAILABLE):
                unfinished.result()


def test_connections_in_their_handshake_do_not_spoil_the_exit():
    """gRPC's own shutdown races with them, so this takes several tries."""
    for _ in range(10):
        with Server() as server, contextlib.ExitStack() as stack:
            for _ in range(5):
                silent = stack.enter_context(
                    socket.create_connection(tuple(server.address.split(":")), 10)
                )
                assert silent.recv(1)  # the server's settings
            server.process.terminate()
            assert server.process.wait(10) == 0
