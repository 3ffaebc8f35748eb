"""One interface over every way to call a server, from Python and from C++."""

import asyncio
import contextlib
import dataclasses
import json
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import tokendraw
from tokendraw._core.errors import STATUS_BY_NUMBER

from tests.python.support import TRANSPORTS, lease_socket
from tests.support.server import BUNDLE

WAYS = [*TRANSPORTS, "cpp-unary", "cpp-split", "cpp-stream", "cpp-shared-stream"]
# Over this many connections, a "split" way sends a large batch.
PARTS = 3


@dataclasses.dataclass
class Outcome:
    code: grpc.StatusCode
    message: str
    tokens: list
    seconds: float = 0
    # Only the Python client tells which seed it chose.
    seed: int | None = None


class Caller:
    def __init__(self, way):
        self.way = way
        self.is_python = not way.startswith("cpp")

    def call(self, logits, **params):
        """`params` are those whose names Python's options and the proto's Params share."""
        started = time.monotonic()
        outcome = self._call(np.atleast_2d(np.asarray(logits, np.float32)), params)
        return dataclasses.replace(outcome, seconds=time.monotonic() - started)

    def tokens(self, logits, **params):
        """Of a call that must succeed."""
        outcome = self.call(logits, **params)
        assert outcome.code is grpc.StatusCode.OK, outcome
        return outcome.tokens


class _PythonCaller(Caller):
    def __init__(self, stack, way, server, timeout, connect_timeout, loop):
        super().__init__(way)
        self._timeout, self._loop = timeout, loop
        client = (tokendraw.AsyncClient if "asyncio" in way else tokendraw.Client)(
            server.address,
            connect_timeout=connect_timeout,
            connections=PARTS if "split" in way else None,
            shared_socket=lease_socket(server) if "shared" in way else None,
        )
        stack.callback(lambda: self._finish(client.close()))
        self._sampler = client
        if "stream" in way:
            self._sampler = client.stream()
            stack.callback(lambda: self._finish(self._sampler.close()))

    def _finish(self, begun):
        if asyncio.iscoroutine(begun):
            return asyncio.run_coroutine_threadsafe(begun, self._loop).result()
        return begun

    def _call(self, logits, params):
        try:
            result = self._finish(self._sampler.sample(logits, timeout=self._timeout, **params))
        except tokendraw.Error as error:
            return Outcome(error.code, str(error), [])
        return Outcome(grpc.StatusCode.OK, "", result.token_ids.tolist(), seed=result.seed)


class _CppCaller(Caller):
    """Through tests/tools/client_driver.cc."""

    def __init__(self, stack, way, server, timeout, connect_timeout):
        super().__init__(way)
        self._file = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        command = [
            BUNDLE / "bin/client-driver",
            f"--address={server.address}",
            f"--timeout={timeout}s",
            f"--connect_timeout={connect_timeout}s",
            f"--connections={PARTS if 'split' in way else 1}",
            f"--stream={'stream' in way}",
            f"--shared_socket={lease_socket(server) if 'shared' in way else ''}",
        ]
        self._driver = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(self._driver.kill)
        # So that its start is no part of the first call's time.
        self._ask("0 0 - not JSON")

    def _ask(self, line):
        print(line, file=self._driver.stdin, flush=True)
        answer = self._driver.stdout.readline()
        assert answer, f"the driver ended with status {self._driver.wait()}"
        return json.loads(answer)

    def _call(self, logits, params):
        logits.tofile(self._file.name)
        rows, vocab = logits.shape
        answer = self._ask(f"{rows} {vocab} {self._file.name} {json.dumps({'params': [params]})}")
        return Outcome(STATUS_BY_NUMBER[answer["code"]], answer["message"], answer["tokens"])


@contextlib.contextmanager
def _running_loop():
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield loop
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


@contextlib.contextmanager
def open_callers(servers, timeout=30, connect_timeout=10):
    """`servers` maps each way to what it calls."""
    with contextlib.ExitStack() as stack:
        # grpc.aio does not support loops that run side by side.
        loop = stack.enter_context(_running_loop())
        yield [
            _CppCaller(stack, way, server, timeout, connect_timeout)
            if way.startswith("cpp")
            else _PythonCaller(stack, way, server, timeout, connect_timeout, loop)
            for way, server in servers.items()
        ]


@contextlib.contextmanager
def open_caller(way, server, **settings):
    with open_callers({way: server}, **settings) as (caller,):
        yield caller


@contextlib.contextmanager
def meanwhile(callers, check):
    """Runs check(caller) for all the callers at once, and beside the block, so waits overlap."""
    with ThreadPoolExecutor(len(callers)) as threads:
        runs = {caller.way: threads.submit(check, caller) for caller in callers}
        yield
    if failures := {way: run.exception() for way, run in runs.items() if run.exception()}:
        report = "\n".join(f"{way}: {failure}" for way, failure in failures.items())
        raise AssertionError(report) from next(iter(failures.values()))


def for_all(callers, check):
    with meanwhile(callers, check):
        pass
