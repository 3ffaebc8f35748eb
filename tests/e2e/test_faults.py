"""A failed or stuck batch ends the process, and no caller gets a wrong token.

faulty-server is the real server with a backend that goes wrong after --fault_after batches.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.buffers import BUFFERS
from tests.e2e.wire import Connection, fails
from tests.e2e.work import Work
from tests.python.support import SHARED_FLAG, lease_socket
from tests.support.server import Server

WORKERS, GOOD_BATCHES = 2, 60
CAUSES = {"error": "a worker failed", "stall": "--stall_timeout"}


def faulty(fault, after, backend="cpu"):
    flags = f"--fault={fault}", f"--fault_after={after}", f"--workers={WORKERS}"
    stall = f"--stall_timeout={'1s' if fault == 'stall' else '30s'}"
    return Server(SHARED_FLAG, stall, *flags, backend=backend, binary="faulty-server")


@pytest.mark.parametrize("fault", CAUSES)
def test_a_fault_under_load(backend, fault):
    ways = ["unary", "stream", "shared_memory", "cuda_ipc" if backend == "cuda" else "unary"] * 2
    ready = threading.Barrier(len(ways), timeout=30)

    def call_until_it_fails(server, seed, buffer):
        work, answered = Work(4, 20_000, seed), 0
        request = buffer.place(work.request) if buffer else work.request
        with Connection(server.address) as connection:
            sample = (connection.stream() if ways[seed] == "stream" else connection).sample
            connection.info()
            ready.wait()
            with fails(grpc.StatusCode.UNAVAILABLE) as failure:
                while answered <= GOOD_BATCHES:
                    work.check(sample(request))
                    answered += 1
            return answered, failure.value.details()

    with faulty(fault, WORKERS + GOOD_BATCHES, backend) as server:
        buffers = [way in BUFFERS and BUFFERS[way](lease_socket(server)) for way in ways]
        with ThreadPoolExecutor(len(ways)) as pool:
            outcomes = pool.map(call_until_it_fails, [server] * len(ways), range(8), buffers)
            answered, messages = zip(*outcomes, strict=True)
        assert server.process.wait(20) == 1
        for buffer in filter(None, buffers):
            with buffer:
                assert buffer.connection.recv(1) == b""
        assert CAUSES[fault] in server.log()
        print(f"\n{fault} on {backend}: {sum(answered)} right replies, then {set(messages)}")
    # A fault on a GPU also takes the batches that were in flight beside it.
    assert sum(answered) >= GOOD_BATCHES - 2 * WORKERS
    assert any(CAUSES[fault] in message for message in messages)


@pytest.mark.parametrize("fault", CAUSES)
def test_a_lone_call_is_told_the_cause(fault):
    with faulty(fault, WORKERS + 1) as server, Connection(server.address) as connection:
        Work().run(connection)
        with fails(grpc.StatusCode.UNAVAILABLE, CAUSES[fault]):
            Work().run(connection)
        assert server.process.wait(20) == 1


@pytest.mark.parametrize("fault", CAUSES)
def test_a_server_that_cannot_warm_up_is_never_ready(fault):
    server = faulty(fault, 0)
    with pytest.raises(RuntimeError, match="did not become ready"), server:
        pass
    assert server.process.returncode == 1
    assert "listening" not in server.log()
