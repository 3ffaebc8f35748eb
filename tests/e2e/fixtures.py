"""Servers that tests share, since one with a GPU takes seconds to start."""

import contextlib

import pytest

from tests.e2e.wire import Connection
from tests.e2e.work import steady_caller, wait_until_idle
from tests.python.support import SHARED_FLAG
from tests.support.server import Server

EVENT_TIMEOUT = 0.7


@pytest.fixture(scope="session")
def servers():
    """The running server of a backend. One that died is replaced, so it fails one test only."""
    running = {}
    with contextlib.ExitStack() as stack:

        def server_of(backend):
            if backend not in running or running[backend].process.poll() is not None:
                fresh = Server(SHARED_FLAG, f"--event_timeout={EVENT_TIMEOUT}s", backend=backend)
                running[backend] = stack.enter_context(fresh)
            return running[backend]

        yield server_of


@pytest.fixture
def server(servers, backend):
    shared = servers(backend)
    yield shared
    assert shared.process.poll() is None, shared.log()


@pytest.fixture
def connection(server):
    with Connection(server.address) as opened:
        yield opened


@pytest.fixture
def cpu(servers):
    """A connection to the CPU backend, whichever backend is under test."""
    with Connection(servers("cpu").address) as opened:
        yield opened


@pytest.fixture
def bystander(server):
    """Another caller notices nothing of the test, and the test leaves nothing behind."""
    with steady_caller(server):
        yield
    wait_until_idle(server)


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


def each_backend_with(transports):
    """Parametrises `backend` and `transport`, and adds CUDA IPC where it exists."""
    pairs = [("cpu", name) for name in transports]
    pairs += [on_gpu("cuda", name) for name in [*transports, "cuda_ipc"]]
    return pytest.mark.parametrize(("backend", "transport"), pairs)
