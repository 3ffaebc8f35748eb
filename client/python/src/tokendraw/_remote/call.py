"""Requests that are ready to be sent any number of times."""

from __future__ import annotations

import abc
from typing import Any

from grpc import StatusCode
from numpy.typing import NDArray

from tokendraw._core.batch import Batch
from tokendraw._remote import encode
from tokendraw._remote.retry import AttemptError, Retry
from tokendraw._remote.shared.buffers import Buffer
from tokendraw._remote.shared.lease import Lease
from tokendraw._remote.shared.placement import Place


class Call(abc.ABC):
    part: encode.Part
    retry: Retry
    # Needs a lease before each attempt.
    buffer: Buffer | None = None
    # Set when a stream was ended by a step that may have been this one.
    avoids_streams = False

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

    def __init__(self, batch: Batch, part: encode.Part, bits: NDArray[Any], retry: Retry) -> None:
        self.part = part
        self.retry = retry
        self._payload = encode.inline_request(batch, part, bits)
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
    _sent_with: Lease | None = None

    def __init__(self, batch: Batch, place: Place, retry: Retry) -> None:
        self.part = encode.whole(batch)
        self.retry = retry
        self.buffer = place.buffer
        self._place = place
        logits = batch.logits
        self._shape = (logits.rows, logits.vocab, logits.dtype, batch.probabilities)
        self._rest = encode.request_for(batch, self.part).SerializeToString()

    def payload(self) -> bytes:
        lease, place = self.buffer.lease, self._place
        if lease is None:
            raise AttemptError(StatusCode.NOT_FOUND, "another call found the lease gone")
        self._sent_with = lease
        logits = encode.shared_logits(lease.buffer_id, place.offset, place.row_stride, self._shape)
        return logits + self._rest

    def delay_after(self, failure: AttemptError) -> float:
        lease = self._sent_with
        # Another call on the same array may have renewed the lease already.
        is_current = lease is self.buffer.lease
        is_unknown = failure.code is StatusCode.NOT_FOUND
        if lease is not None and is_current and (is_unknown or not lease.is_connected()):
            self.buffer.release()
        return super().delay_after(failure)

    def finish(self) -> None:
        self._place.vacate()
