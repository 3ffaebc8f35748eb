"""Requests that are ready to be sent any number of times."""

from __future__ import annotations

import abc
from typing import Any

from grpc import StatusCode
from numpy.typing import NDArray

from tokendraw import _encode
from tokendraw._buffers import Buffer
from tokendraw._options import Batch
from tokendraw._retry import AttemptError, Retry
from tokendraw._shared import Place


class Call(abc.ABC):
    # Needs a lease before each attempt.
    buffer: Buffer | None = None
    # Set when a stream was ended by a step that may have been this one.
    avoids_streams = False

    def __init__(self, part: _encode.Part, retry: Retry) -> None:
        self.part = part
        self.retry = retry

    @abc.abstractmethod
    def payload(self) -> bytes:
        """The serialized SampleRequest."""

    def delay_after(self, failure: AttemptError) -> float:
        return self.retry.delay_after(failure)

    @abc.abstractmethod
    def finish(self) -> None:
        """Gives back what the call holds."""


class InlineCall(Call):
    """Holds a copy of its rows."""

    def __init__(self, batch: Batch, part: _encode.Part, bits: NDArray[Any], retry: Retry) -> None:
        super().__init__(part, retry)
        self._payload = _encode.inline_request(batch, part, bits)
        self._is_split = len(part.rows) < batch.logits.rows

    def payload(self) -> bytes:
        return self._payload

    def delay_after(self, failure: AttemptError) -> float:
        if self._is_split and failure.code is StatusCode.INVALID_ARGUMENT:
            rows = self.part.rows
            where = f"counting within rows {rows[0]} to {rows[-1]} of the split call"
            failure = AttemptError(failure.code, f"{failure}, {where}")
        return super().delay_after(failure)

    def finish(self) -> None:
        self._payload = b""


class SharedCall(Call):
    """Names its rows' place in a buffer."""

    buffer: Buffer

    def __init__(self, batch: Batch, place: Place, retry: Retry) -> None:
        super().__init__(_encode.whole(batch), retry)
        self.buffer = place.buffer
        self._pool = place.pool
        self._request = _encode.request_for(batch, self.part)
        logits = _encode.shape_of(batch, self.part, self._request.logits)
        logits.row_stride = place.row_stride
        self._range = logits.shared
        self._range.offset = place.offset

    def payload(self) -> bytes:
        if (lease := self.buffer.lease) is None:
            raise AttemptError(StatusCode.NOT_FOUND, "another call found the lease gone")
        self._range.buffer_id = lease.buffer_id
        return self._request.SerializeToString()

    def delay_after(self, failure: AttemptError) -> float:
        lease = self.buffer.lease
        # Another call on the same array may have renewed the lease already.
        is_ours = lease is not None and lease.buffer_id == self._range.buffer_id
        if lease and is_ours and (failure.code is StatusCode.NOT_FOUND or not lease.is_connected()):
            self.buffer.release()
        return super().delay_after(failure)

    def finish(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.append(self.buffer)
