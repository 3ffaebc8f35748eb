"""The lease socket of lease.proto."""

from __future__ import annotations

import contextlib
import os
import re
import select
import socket
import weakref
from collections.abc import Callable

from grpc import StatusCode

from tokendraw._remote import fork
from tokendraw._remote.retry import AttemptError, LocalError, NoRoomError
from tokendraw.v1 import lease_pb2
from tokendraw.v1 import sampler_pb2 as pb

MAX_PACKET_BYTES = 1 << 16
# Says whether a lease could ever fit its quota.
_QUOTA = re.compile(r"needs (\d+), but \d+ of --\w+=(\d+)")


class Lease:
    """A buffer that the server knows for as long as this object's connection lasts.

    `watch` is handed a duplicate of the connection, on which it can wait for the server's close.
    """

    def __init__(
        self,
        path: str,
        request: lease_pb2.LeaseRequest,
        timeout: float,
        watch: Callable[[socket.socket], object] | None = None,
    ) -> None:
        self.where = f"shared_socket {path}"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.descriptors: list[int] = []
        self.has_ended = False
        # Names whoever is using the connection. Unlike with a lock, an exception that comes just
        # after the turn was taken cannot hide who has it.
        self.turn: dict[None, int] = {}
        self.poller = select.poll()
        self.poller.register(self.socket, select.POLLIN)
        self._ending = (self.socket, socket.SHUT_WR if watch else socket.SHUT_RDWR, os.getpid())
        self._free = weakref.finalize(self, _free, self.descriptors, *self._ending)
        fork.at(fork.IN_CHILD, self, Lease._disown)
        try:
            response = self._ask(path, request, timeout, watch)
        except BaseException:
            self.close()
            raise
        self.buffer_id: bytes = response.buffer_id
        self.max_step_bytes: int = response.max_step_bytes

    def close(self) -> None:
        """Cancels the step in flight, if any, which then frees the descriptor that it waits on."""
        self.has_ended = True
        _hang_up(*self._ending)
        if self.turn.setdefault(None, id(self)) == id(self):
            self._free()

    def is_connected(self) -> bool:
        try:
            return bool(self.socket.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def _disown(self) -> None:
        self.has_ended = True
        self._free()

    def _ask(
        self,
        path: str,
        request: lease_pb2.LeaseRequest,
        timeout: float,
        watch: Callable[[socket.socket], object] | None,
    ) -> lease_pb2.LeaseResponse:
        where = self.where
        try:
            self.socket.settimeout(timeout)
            self.socket.connect(path)
            if watch is not None:
                duplicate = self.socket.dup()
                fork.at(fork.IN_CHILD, duplicate, socket.socket.close)
                watch(duplicate)
            packet = self._exchange(request.SerializeToString())
        except TimeoutError:
            raise LocalError(StatusCode.DEADLINE_EXCEEDED, f"{where} did not answer") from None
        except PermissionError as error:
            raise LocalError(StatusCode.PERMISSION_DENIED, f"{where}: {error}") from None
        except (FileNotFoundError, ConnectionError, BlockingIOError) as error:
            message = f"{where}: {error}; does the server run with that --shared_socket?"
            raise LocalError(StatusCode.UNAVAILABLE, message) from None
        except OSError as error:
            raise LocalError(StatusCode.FAILED_PRECONDITION, f"{where}: {error}") from None
        if not packet:
            raise LocalError(StatusCode.UNAVAILABLE, f"{where} closed without an answer")
        response: lease_pb2.LeaseResponse = lease_pb2.LeaseResponse.FromString(packet)
        if response.HasField("failure"):
            raise _refusal(response.failure)
        self.socket.setblocking(False)
        return response

    def _exchange(self, request: bytes) -> bytes:
        # A server that refuses the peer may answer and close without reading. The kernel then
        # reports the reset first, and the answer after it.
        try:
            self.socket.send(request, socket.MSG_NOSIGNAL)
            return self._receive()
        except ConnectionError:
            return self._receive()

    def _receive(self) -> bytes:
        packet, descriptors, _, _ = socket.recv_fds(self.socket, MAX_PACKET_BYTES, 1)
        for descriptor in descriptors:
            self.descriptors.append(descriptor)
            os.set_inheritable(descriptor, False)
        return packet


def _refusal(failure: pb.Failure) -> AttemptError:
    error = AttemptError.from_failure(failure)
    quota = _QUOTA.search(failure.message)
    could_fit = failure.retry_after_ms or (quota and int(quota[1]) <= int(quota[2]))
    if error.code is StatusCode.RESOURCE_EXHAUSTED and could_fit:
        return NoRoomError(error.code, failure.message, error.pushback)
    return error


def _hang_up(connection: socket.socket, how: int, owner: int) -> None:
    # Unlike close(), this would end the connection for the parent of a forked child too.
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            connection.shutdown(how)


def _free(descriptors: list[int], connection: socket.socket, how: int, owner: int) -> None:
    _hang_up(connection, how, owner)
    connection.close()
    while descriptors:
        os.close(descriptors.pop())
