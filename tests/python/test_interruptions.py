"""Neither a fork nor an exception, at any moment, leaves a lock held."""

import subprocess
import sys
import textwrap

import pytest

from tests.python.support import LIBRARY, lease_socket

# In a program of its own, which has the signals to itself and no other library's threads.
PRELUDE = """
import os, random, signal, sys, threading, numpy as np, tokendraw
address, path, library = sys.argv[1:]
logits = np.eye(4, 5000, dtype=np.float32)

def draws(sampler):
    assert sampler.sample(logits, temperature=0).token_ids.tolist() == [0, 1, 2, 3]
"""
SAMPLERS = {
    "in process": "sampler = tokendraw.CpuSampler(3, library=library)",
    "shared memory": "sampler = tokendraw.Client(address, shared_socket=path, timeout=5)",
    "local stream": "sampler = tokendraw.Client(address, shared_socket=path, timeout=5).stream()",
    "gRPC stream": "sampler = tokendraw.Client(address, timeout=5).stream()",
}


def run(server, sampler, body):
    program = f"{PRELUDE}{SAMPLERS[sampler]}\ndraws(sampler)\n{textwrap.dedent(body)}"
    command = [sys.executable, "-c", program, server.address, lease_socket(server), LIBRARY]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("sampler", ["in process", "shared memory", "local stream"])
@pytest.mark.usefixtures("client_on_child_path")
def test_a_child_can_sample_whatever_the_parents_threads_were_doing(server, sampler):
    body = """
        def keep_drawing():
            while True:
                draws(sampler)
        for _ in range(6):
            threading.Thread(target=keep_drawing, daemon=True).start()
        for _ in range(200):
            if not (child := os.fork()):
                signal.alarm(20)
                draws(sampler)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run(server, sampler, body)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.usefixtures("client_on_child_path")
def test_a_sampler_works_after_an_interrupt_at_any_moment(server, sampler):
    body = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        rng = random.Random(0)
        for _ in range(1500):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                # Python drops an exception that comes during a finalizer.
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    draws(sampler)
                signal.pthread_sigmask(signal.SIG_BLOCK, [])
            except KeyboardInterrupt:
                pass
        # From another thread, which a lock that the first still owned would stop.
        import concurrent.futures
        concurrent.futures.ThreadPoolExecutor(1).submit(draws, sampler).result(20)
    """
    run(server, sampler, body)
