"""One SampleStream RPC, which matches replies to steps until it breaks."""

from __future__ import annotations

import asyncio
import itertools
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any

import grpc
from grpc import StatusCode

from tokendraw._remote import encode
from tokendraw._remote.call import Call
from tokendraw._remote.channels import Channels
from tokendraw._remote.retry import AttemptError
from tokendraw.v1 import sampler_pb2 as pb

# A step's reply, or what ended the stream first.
Outcome = pb.SampleStreamResponse | AttemptError


def response_of(call: Call, outcome: Outcome) -> pb.SampleResponse:
    if isinstance(outcome, AttemptError):
        if outcome.code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
            raise AttemptError(outcome.code, str(outcome), outcome.pushback)
        # gRPC ends a whole stream over one oversized step. Sent alone, each gets its own verdict.
        call.avoids_streams = True
        raise AttemptError(StatusCode.UNAVAILABLE, str(outcome), pushback=0)
    if outcome.HasField("failure"):
        raise AttemptError.from_failure(outcome.failure)
    return outcome.response


class _Steps:
    """The futures of the steps in flight, and the stream's place on a channel."""

    def __init__(self, vacate: Callable[[], object]) -> None:
        self._vacate = vacate
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: dict[int, Any] = {}
        self.ending: AttemptError | None = None

    def add(self, call: Call, future: Any) -> bytes:
        step_id = next(self._ids)
        message = encode.stream_step(step_id, call.payload(), call.retry.remaining())
        with self._lock:
            if self.ending is None:
                self._waiting[step_id] = future
            else:
                future.set_result(self.ending)
        return message

    def answer(self, reply: pb.SampleStreamResponse) -> None:
        with self._lock:
            future = self._waiting.pop(reply.id, None)
        if future is not None and not future.done():
            future.set_result(reply)

    def end(self, error: grpc.RpcError | None) -> None:
        self._vacate()
        with self._lock:
            if error is None:
                self.ending = AttemptError(StatusCode.UNAVAILABLE, "the stream ended")
            else:
                self.ending = AttemptError.from_rpc(error)
            waiting, self._waiting = self._waiting, {}
        for future in waiting.values():
            if not future.done():
                future.set_result(self.ending)


class Duplex:
    def __init__(self, channels: Channels) -> None:
        channel, vacate = channels.for_stream()
        self._steps = _Steps(vacate)
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._rpc = channel.stream(iter(self._outgoing.get, None))
        self._owner = os.getpid()
        threading.Thread(target=self._read, name="tokendraw-stream", daemon=True).start()

    @property
    def is_broken(self) -> bool:
        return self._steps.ending is not None

    def send(self, call: Call) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._outgoing.put(self._steps.add(call, future))
        return future

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._rpc.cancel()

    def _read(self) -> None:
        failure = None
        try:
            for reply in self._rpc:
                self._steps.answer(reply)
        except grpc.RpcError as error:
            failure = error
        finally:
            self._steps.end(failure)
            self._outgoing.put(None)


class AsyncDuplex:
    def __init__(self, channels: Channels) -> None:
        channel, vacate = channels.for_stream()
        self._steps = _Steps(vacate)
        self._outgoing: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._rpc = channel.stream(self._messages())
        self._reader = asyncio.create_task(self._read())

    @property
    def is_broken(self) -> bool:
        return self._steps.ending is not None

    def send(self, call: Call) -> asyncio.Future[Outcome]:
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._outgoing.put_nowait(self._steps.add(call, future))
        return future

    async def close(self) -> None:
        self._rpc.cancel()
        await asyncio.wait([self._reader])

    async def _messages(self) -> AsyncIterator[bytes]:
        while (message := await self._outgoing.get()) is not None:
            yield message

    async def _read(self) -> None:
        failure = None
        try:
            async for reply in self._rpc:
                self._steps.answer(reply)
        except grpc.RpcError as error:
            failure = error
        finally:
            self._steps.end(failure)
            self._outgoing.put_nowait(None)
