"""The lease socket of lease.proto."""

from __future__ import annotations

import os
import socket
import weakref

from grpc import StatusCode

from tokendraw._remote.retry import AttemptError
from tokendraw.v1 import lease_pb2

_MAX_PACKET_BYTES = 1 << 16


class Lease:
    """A buffer that the server knows for as long as this object's connection lasts."""

    def __init__(self, path: str, request: lease_pb2.LeaseRequest, timeout: float) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.descriptors: list[int] = []
        self.close = weakref.finalize(self, _close, self._socket, self.descriptors)
        try:
            self.buffer_id = self._ask(path, request, timeout)
        except BaseException:
            self.close()
            raise

    def is_connected(self) -> bool:
        """The server says nothing after its response, so anything to read is the end."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _ask(self, path: str, request: lease_pb2.LeaseRequest, timeout: float) -> bytes:
        where = f"shared_socket {path}"
        try:
            self._socket.settimeout(timeout)
            self._socket.connect(path)
            packet = self._exchange(request.SerializeToString())
        except TimeoutError:
            raise AttemptError(StatusCode.DEADLINE_EXCEEDED, f"{where} did not answer") from None
        except PermissionError as error:
            raise AttemptError(StatusCode.PERMISSION_DENIED, f"{where}: {error}") from None
        except (FileNotFoundError, ConnectionError, BlockingIOError) as error:
            message = f"{where}: {error}; does the server run with that --shared_socket?"
            raise AttemptError(StatusCode.UNAVAILABLE, message) from None
        except OSError as error:
            raise AttemptError(StatusCode.FAILED_PRECONDITION, f"{where}: {error}") from None
        if not packet:
            raise AttemptError(StatusCode.UNAVAILABLE, f"{where} closed without an answer")
        response = lease_pb2.LeaseResponse.FromString(packet)
        if response.HasField("failure"):
            raise AttemptError.from_failure(response.failure)
        self._socket.setblocking(False)
        return response.buffer_id

    def _exchange(self, request: bytes) -> bytes:
        # A server that refuses the peer may answer and close without reading. The kernel then
        # reports the reset first, and the answer after it.
        try:
            self._socket.send(request)
            return self._receive()
        except ConnectionError:
            return self._receive()

    def _receive(self) -> bytes:
        packet, descriptors, _, _ = socket.recv_fds(self._socket, _MAX_PACKET_BYTES, 1)
        for descriptor in descriptors:
            self.descriptors.append(descriptor)
            os.set_inheritable(descriptor, False)
        return packet


def _close(connection: socket.socket, descriptors: list[int]) -> None:
    connection.close()
    while descriptors:
        os.close(descriptors.pop())
