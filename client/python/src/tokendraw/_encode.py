"""Turns a batch into serialized SampleRequests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokendraw._logits import on_host
from tokendraw._options import Batch
from tokendraw.v1 import sampler_pb2 as pb

MIN_PART_BYTES = 1 << 20


class Part(NamedTuple):
    """Some rows of a batch, and the outputs that sample them."""

    rows: range
    outputs: Sequence[int]


def whole(batch: Batch) -> Part:
    return Part(range(batch.logits.rows), range(batch.outputs))


def split(batch: Batch, most: int) -> list[Part]:
    rows = batch.logits.rows
    count = min(most, rows // -(-MIN_PART_BYTES // batch.logits.row_bytes))
    if count <= 1:
        return [whole(batch)]
    spans = [range(rows * part // count, rows * (part + 1) // count) for part in range(count)]
    if (indices := batch.indices) is None:
        return [Part(span, span) for span in spans]
    parts = (
        Part(span, np.flatnonzero((indices >= span.start) & (indices < span.stop)).tolist())
        for span in spans
    )
    return [part for part in parts if part.outputs]


def request_for(batch: Batch, part: Part) -> pb.SampleRequest:
    """Everything but the logits."""
    request = pb.SampleRequest()
    common = {name: _plain(value) for name, value in batch.common.items()}
    if not batch.columns and isinstance(part.outputs, range):
        # The server adds each output's position within this request.
        if part.outputs.start:
            common["stream"] = (common.get("stream", 0) + part.outputs.start) % 2**32
        request.params.add(**common)
    else:
        template, streams = pb.Params(**common), batch.streams()
        for output in part.outputs:
            own = {name: _plain(column[output]) for name, column in batch.columns.items()}
            params = request.params.add(**own)
            params.MergeFrom(template)
            params.stream = streams[output]
    if batch.indices is not None:
        request.indices.extend((batch.indices[part.outputs] - part.rows.start).tolist())
    if batch.mask is not None:
        mask = on_host(batch.mask)
        if len(mask) > 1 and len(part.outputs) < batch.outputs:
            mask = mask[part.outputs]
        request.mask.data = mask.tobytes()
        request.mask.rows = len(mask)
    if batch.num_samples:
        request.num_samples = batch.num_samples
    if batch.kept:
        request.output.kept = True
        if batch.max_kept is not None:
            request.output.max_kept = batch.max_kept
    if batch.logprobs:
        logprobs: Any = request.output.logprobs
        logprobs.kind = batch.logprobs
        logprobs.top_n = batch.top_logprobs
        logprobs.token_ids.extend(batch.logprob_token_ids.tolist())
    return request


def shape_of(batch: Batch, part: Part, into: pb.Logits) -> pb.Logits:
    into.rows = len(part.rows)
    into.vocab = batch.logits.vocab
    into.dtype = batch.logits.dtype
    into.probabilities = batch.probabilities
    return into


def inline_request(batch: Batch, part: Part, bits: NDArray[Any]) -> bytes:
    """Frames the logits by hand: that copies them once, where protobuf would three times."""
    rows = bits[part.rows.start : part.rows.stop].astype(f"<i{bits.itemsize}", copy=False)
    pieces: list[Any]
    if not rows.flags.c_contiguous and rows[0].flags.c_contiguous:
        pieces = list(rows)
    else:
        pieces = [np.ascontiguousarray(rows)]
    head = shape_of(batch, part, pb.Logits()).SerializeToString()
    head += _field_start(pb.Logits.DATA_FIELD_NUMBER, rows.nbytes)
    start = _field_start(pb.SampleRequest.LOGITS_FIELD_NUMBER, len(head) + rows.nbytes)
    return b"".join([start, head, *pieces, request_for(batch, part).SerializeToString()])


def stream_step(step_id: int, request: bytes, timeout: float) -> bytes:
    head = pb.SampleStreamRequest(id=step_id, timeout_ms=min(int(timeout * 1000) + 1, 2**32 - 1))
    start = _field_start(pb.SampleStreamRequest.REQUEST_FIELD_NUMBER, len(request))
    return b"".join([head.SerializeToString(), start, request])


def _plain(value: Any) -> Any:
    return value.tolist() if type(value) is np.ndarray else value


def _field_start(number: int, size: int) -> bytes:
    """The tag and the varint length of a length-delimited field numbered below 16."""
    start = bytearray([number << 3 | 2])
    while size > 0x7F:
        start.append(size & 0x7F | 0x80)
        size >>= 7
    start.append(size)
    return bytes(start)
