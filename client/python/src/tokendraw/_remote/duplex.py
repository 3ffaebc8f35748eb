"""One SampleStream RPC, which matches replies to steps until it breaks."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable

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


class StreamStep:
    """An attempt over a blocking stream, with the methods of a LocalStep.

    It is no Future, whose lock an exception in the waiting thread can leave held.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._outcome: Outcome | None = None
        self._arrival: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wait(self) -> pb.SampleResponse:
        if self._outcome is None:
            with contextlib.suppress(queue.Empty):
                self._arrival.get(timeout=self._call.retry.remaining())
        if self._outcome is None:
            raise AttemptError(StatusCode.DEADLINE_EXCEEDED, "the step had no reply")
        return response_of(self._call, self._outcome)

    def is_answered(self) -> bool:
        return self._outcome is not None

    def settle(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._arrival.put(None)


class _Rpc:
    """The steps in flight, and the stream's place on a channel."""

    def __init__(self, channels: Channels, messages: object) -> None:
        channel, self._vacate = channels.for_stream()
        self._rpc = channel.stream(messages)
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Outcome], object]] = {}
        self._ending: AttemptError | None = None

    @property
    def is_broken(self) -> bool:
        return self._ending is not None

    def _add(self, call: Call, settle: Callable[[Outcome], object]) -> bytes:
        step_id = next(self._ids)
        message = encode.stream_step(step_id, call.payload(), call.retry.remaining(), call.ids)
        self._waiting[step_id] = settle
        if self._ending is not None:
            self._settle(step_id, self._ending)
        return message

    def _settle(self, step_id: int, outcome: Outcome) -> None:
        """Of threads that race here, one gets the step."""
        if settle := self._waiting.pop(step_id, None):
            settle(outcome)

    def _end(self, error: grpc.RpcError | None) -> None:
        self._vacate()
        ended = AttemptError(StatusCode.UNAVAILABLE, "the stream ended")
        self._ending = ended if error is None else AttemptError.from_rpc(error)
        for step_id in self._waiting.copy():
            self._settle(step_id, self._ending)


class Duplex(_Rpc):
    def __init__(self, channels: Channels) -> None:
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        super().__init__(channels, iter(self._outgoing.get, None))
        self._owner = os.getpid()
        # Keeps the call from the collector until it has ended, since its finalizer takes locks.
        self._rpc.add_done_callback(lambda _: None)
        threading.Thread(target=self._read, name="tokendraw-stream", daemon=True).start()

    def send(self, call: Call) -> StreamStep:
        step = StreamStep(call)
        self._outgoing.put(self._add(call, step.settle))
        return step

    def half_close(self) -> None:
        """Safe in a finalizer, unlike close(): the collector may run inside a lock of gRPC's."""
        self._outgoing.put(None)

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._rpc.cancel()

    def _read(self) -> None:
        failure = None
        try:
            for reply in self._rpc:
                self._settle(reply.id, reply)
        except grpc.RpcError as error:
            failure = error
        finally:
            self._end(failure)
            self.half_close()


class AsyncDuplex(_Rpc):
    def __init__(self, channels: Channels) -> None:
        self._outgoing: asyncio.Queue[bytes | None] = asyncio.Queue()
        super().__init__(channels, self._messages())
        self._reader = asyncio.create_task(self._read())

    def send(self, call: Call) -> asyncio.Future[Outcome]:
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

        def settle(outcome: Outcome) -> None:
            if not future.done():
                future.set_result(outcome)

        self._outgoing.put_nowait(self._add(call, settle))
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
                self._settle(reply.id, reply)
        except grpc.RpcError as error:
            failure = error
        finally:
            self._end(failure)
            self._outgoing.put_nowait(None)
