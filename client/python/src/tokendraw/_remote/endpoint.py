"""What the blocking and asyncio clients share: everything that does not wait."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tokendraw._core.batch import Batch
from tokendraw._core.errors import InvalidArgumentError
from tokendraw._remote import encode
from tokendraw._remote.call import Call, InlineCall, SharedCall
from tokendraw._remote.retry import Retry, checked_seconds
from tokendraw._remote.shared.placement import SharedBuffers


class Endpoint:
    def __init__(
        self,
        address: str,
        timeout: float,
        connect_timeout: float,
        shared_socket: str | os.PathLike[str] | None,
        cuda_ipc: bool,
    ) -> None:
        if cuda_ipc and shared_socket is None:
            raise InvalidArgumentError("cuda_ipc needs shared_socket, the server's --shared_socket")
        self._address = address
        self._timeout = checked_seconds("timeout", timeout)
        self.connect_timeout = checked_seconds("connect_timeout", connect_timeout)
        self._shared = None if shared_socket is None else SharedBuffers(shared_socket, cuda_ipc)

    @property
    def shared(self) -> SharedBuffers:
        if self._shared is None:
            raise InvalidArgumentError("shared memory needs a client made with shared_socket")
        return self._shared

    def retry(self, timeout: float | None = None) -> Retry:
        seconds = self._timeout if timeout is None else checked_seconds("timeout", timeout)
        return Retry(self._address, seconds, self.connect_timeout)

    def parts(self, batch: Batch, most: int) -> list[encode.Part]:
        """How to split the batch; empty if it goes whole."""
        return encode.split(batch, most) if most > 1 and self._shared is None else []

    def call(self, batch: Batch, timeout: float | None) -> Call:
        retry = self.retry(timeout)
        if self._shared is not None:
            return SharedCall(batch, self._shared.place(batch.logits), retry)
        return InlineCall(batch, encode.whole(batch), batch.logits.bits(), retry)

    def calls(
        self, batch: Batch, parts: list[encode.Part], timeout: float | None
    ) -> Iterator[Call]:
        """One by one, so that a part can be on its way while the next is copied."""
        retry, bits = self.retry(timeout), batch.logits.bits()
        return (InlineCall(batch, part, bits, retry.twin()) for part in parts)

    def close(self) -> None:
        if self._shared is not None:
            self._shared.close()


def size_header(payload: bytes) -> tuple[tuple[str, str]] | None:
    """Lets a busy server refuse a request unread, which gains nothing if it fits in a packet."""
    return (("tokendraw-request-bytes", str(len(payload))),) if len(payload) > 1024 else None
