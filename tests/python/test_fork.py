"""A forked child gets its own tokens or an error that names the fork, and the parent goes on."""

import subprocess
import sys
import textwrap

import pytest

from tests.python.support import lease_socket

# In a program of its own, since the tests' process is full of other libraries' threads.
PRELUDE = """
import asyncio, os, signal, sys, numpy as np, tokendraw
address, path = sys.argv[1:]

def draws_its_own(sample, token, row=None):
    row = np.zeros(50, np.float32) if row is None else row
    for _ in range(300):
        row[:] = np.arange(50) == token
        assert sample(row, temperature=0).token_ids[0] == token

def names_the_fork(action):
    try:
        action()
    except tokendraw.Error as error:
        assert "fork" in str(error) and error.code.name == "FAILED_PRECONDITION", error
    else:
        raise AssertionError("no error")

def start(action):
    if child := os.fork():
        return child
    signal.alarm(20)
    action()
    os._exit(0)

def join(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""
PROGRAMS = {
    "staging buffers": """
        client = tokendraw.Client(address, shared_socket=path)
        draws_its_own(client.sample, 0)
        children = [start(lambda: draws_its_own(client.sample, token)) for token in (1, 2)]
        draws_its_own(client.sample, 3)
        join(*children, start(client.close))
        draws_its_own(client.sample, 4)
    """,
    "a shared array": """
        client = tokendraw.Client(address, shared_socket=path)
        stream, row = client.stream(), client.shared_array(50, np.float32)
        draws_its_own(stream.sample, 9, row)
        def child(token):
            assert row.argmax() == 9
            draws_its_own(stream.sample, token, row)
        children = [start(lambda: child(token)) for token in (1, 2)]
        draws_its_own(stream.sample, 3, row)
        join(*children)
    """,
    "a step in flight": """
        stream = tokendraw.Client(address, shared_socket=path).stream()
        step = stream.submit(np.float32([0, 1]), temperature=0)
        join(start(lambda: names_the_fork(step.result)))
        assert step.result().token_ids[0] == 1
    """,
    "a gRPC connection": """
        client = tokendraw.Client(address)
        stream = client.stream()
        draws_its_own(client.sample, 0)
        def child():
            for sampler in (client, stream):
                names_the_fork(lambda: draws_its_own(sampler.sample, 1))
                sampler.close()
        join(start(child))
        draws_its_own(client.sample, 2)
    """,
    "an open gRPC stream": """
        stream = tokendraw.Client(address).stream()
        draws_its_own(stream.sample, 0)
        join(start(lambda: names_the_fork(lambda: draws_its_own(stream.sample, 1))))
        draws_its_own(stream.sample, 2)
    """,
    "a client that is not yet used": """
        client = tokendraw.Client(address)
        join(start(lambda: draws_its_own(client.sample, 1)))
        draws_its_own(client.sample, 2)
    """,
    "the poller of grpc.aio": """
        client, loop = tokendraw.AsyncClient(address), asyncio.new_event_loop()
        loop.run_until_complete(client.info())
        fresh = tokendraw.AsyncClient(address)
        join(start(lambda: names_the_fork(lambda: asyncio.run(fresh.info()))))
        assert loop.run_until_complete(client.info()).backend == "cpu"
    """,
    "asyncio": """
        client, loop = tokendraw.AsyncClient(address, shared_socket=path), asyncio.new_event_loop()
        def sample(row, run=loop.run_until_complete, **options):
            return run(client.sample(row, **options))
        draws_its_own(sample, 0)
        join(start(lambda: names_the_fork(lambda: sample(np.float32([1]), asyncio.run))))
        draws_its_own(sample, 2)
    """,
}


@pytest.mark.parametrize("inherited", PROGRAMS)
@pytest.mark.usefixtures("client_on_child_path")
def test_a_child_inherits(server, inherited):
    program = PRELUDE + textwrap.dedent(PROGRAMS[inherited])
    command = [sys.executable, "-c", program, server.address, lease_socket(server)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=40)
    assert done.returncode == 0, done.stderr
