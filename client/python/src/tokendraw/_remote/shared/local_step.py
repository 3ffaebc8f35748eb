"""A step on a lease's own connection, with no gRPC and no other thread in between."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import threading
import time

from grpc import StatusCode

from tokendraw._remote.retry import AttemptError, LocalError, Retry
from tokendraw._remote.shared.lease import MAX_PACKET_BYTES, Lease
from tokendraw.v1 import sampler_pb2 as pb

_parse_reply = pb.SampleStreamResponse.FromString
# A core that falls asleep for a step costs more to wake than most steps take.
_SPIN_SECONDS = 0.001


class LocalStep:
    """Has the lease's turn from send() until its whole reply is read.

    A step that ends in any other way closes the lease, so that its reply cannot answer the next.
    """

    __slots__ = ("_lease", "_pieces", "_retry")

    def __init__(self, lease: Lease, retry: Retry) -> None:
        self._lease = lease
        self._retry = retry
        self._pieces: list[bytes] = []

    @property
    def _has_turn(self) -> bool:
        return self._lease.turn.get(None) == id(self)

    def send(self, packet: bytes) -> bool:
        """False if the step must go by gRPC, being too long or not the only one on this lease."""
        lease = self._lease
        if len(packet) > lease.max_step_bytes or lease.turn.setdefault(None, id(self)) != id(self):
            return False
        try:
            lease.socket.send(packet, socket.MSG_NOSIGNAL)
        except OSError as error:
            if error.errno not in (errno.EMSGSIZE, errno.ENOBUFS):
                self._abandon()
                raise self._lost() from None
            self._pass_turn()
            return False
        return True

    def wait(self) -> pb.SampleResponse:
        if not self._has_turn:
            raise self._lost()  # An earlier wait was interrupted.
        try:
            self._spin()
            while self._lease.poller.poll(self._retry.remaining() * 1000):
                if (response := self._read()) is not None:
                    return response
            raise LocalError(StatusCode.DEADLINE_EXCEEDED, "the step had no reply")
        finally:
            if self._has_turn:
                self._abandon()

    async def wait_async(self) -> pb.SampleResponse:
        try:
            while await _readable(self._lease.socket.fileno(), self._retry.remaining()):
                if (response := self._read()) is not None:
                    return response
            raise LocalError(StatusCode.DEADLINE_EXCEEDED, "the step had no reply")
        finally:
            self._abandon()

    def is_answered(self) -> bool:
        """Whether the reply has begun to arrive, or the connection has ended. Not during a wait."""
        return self._has_turn and bool(self._lease.poller.poll(0))

    def cancel(self) -> None:
        """Makes the wait fail. Any thread may call it."""
        if self._has_turn:
            self._lease.close()

    def __del__(self) -> None:
        if self._has_turn:
            self._abandon()

    def _spin(self) -> None:
        """Only on the main thread: several that spun would fight over the interpreter's lock."""
        if threading.current_thread() is not threading.main_thread():
            return
        end = time.monotonic() + min(_SPIN_SECONDS, self._retry.remaining())
        while not self._lease.poller.poll(0) and time.monotonic() < end:
            os.sched_yield()  # The server may need this core.

    def _read(self) -> pb.SampleResponse | None:
        """Takes one packet, and returns None if more follow."""
        try:
            packet = self._lease.socket.recv(MAX_PACKET_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            packet = b""
        if not packet:
            raise self._lost()
        self._pieces.append(packet[1:])
        if packet[0]:
            return None
        self._pass_turn()
        reply = _parse_reply(b"".join(self._pieces))
        if reply.HasField("failure"):
            raise AttemptError.from_failure(reply.failure)
        response: pb.SampleResponse = reply.response
        return response

    def _pass_turn(self) -> None:
        self._lease.turn.clear()
        if self._lease.has_ended:
            self._lease.close()

    def _abandon(self) -> None:
        if self._has_turn:
            self._lease.close()
            self._pass_turn()

    def _lost(self) -> LocalError:
        return LocalError(StatusCode.UNAVAILABLE, f"{self._lease.where} closed before the reply")


async def _readable(descriptor: int, timeout: float) -> bool:
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[bool] = loop.create_future()

    def settle(is_readable: bool) -> None:
        if not outcome.done():
            outcome.set_result(is_readable)

    loop.add_reader(descriptor, settle, True)
    timer = loop.call_later(timeout, settle, False)
    try:
        return await outcome
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
