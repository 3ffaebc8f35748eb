"""Chooses the greatest logits of each row, as candidates whose rest is lower."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core.arrays import NUMPY, UNSUPPORTED, Array, Arrays
from tokendraw._core.batch import MAX_CANDIDATES
from tokendraw._core.logits import Logits
from tokendraw._core.parameters import PARAMETERS, PENALTIES
from tokendraw._remote.fields import Fields
from tokendraw.v1 import sampler_pb2 as pb

MIN_WIDTH = 256
# A shortlist has this many times top-k, for ties and penalties, and a row this many shortlists.
# One undecided row costs a batch a second trip, so half as many would be too few.
_MARGIN = 4
# Each of these lists, and the one that has its ids.
_HISTORIES = {
    "prompt_token_ids": "prompt_token_ids",
    "output_token_ids": "output_token_ids",
    "output_token_repeats": "output_token_ids",
}
_BITS = (1 << np.arange(8)).astype(np.uint8)


def width_for(batch: Fields) -> int:
    """How many candidates to send, or 0 if they could decide no output. The server has the say."""
    if batch.vocab < _MARGIN * MIN_WIDTH or batch.logprobs not in (0, pb.LOGPROB_KIND_DRAWN):
        return 0
    # A negative probability would go unseen, and a capture should explain the whole row.
    if batch.rest or batch.probabilities or batch.capture:
        return 0
    most = min(MAX_CANDIDATES, batch.vocab // _MARGIN)
    if widths := [_MARGIN * k for k in batch.values("top_k") if 0 < _MARGIN * k <= most]:
        return max(MIN_WIDTH, *widths)
    return MIN_WIDTH if 0 in batch.values("temperature") or any(batch.values("min_p")) else 0


def shortlisted(batch: Fields, width: int) -> Fields:
    """The same outputs, with candidates in place of the rows."""
    short, logits = copy.copy(batch), batch.logits
    short.columns = columns = dict(batch.columns)
    short.common, short.own = dict(batch.common), dict(batch.own)
    if "indices" in columns and batch.outputs <= logits.rows:
        logits = logits.take(columns.pop("indices"))
    if hasattr(logits.matrix, "data_ptr") and logits.device != UNSUPPORTED:
        arrays, matrix = logits.arrays, logits.matrix.detach()
    else:
        arrays, matrix = NUMPY, logits.arrays.to_numpy(logits.matrix)
    # Outputs that share a row may allow different tokens of it.
    if "indices" not in columns and (allowed := _allowed_bytes(batch)) is not None:
        matrix = _masked(arrays, matrix, allowed)
        short.mask = None
        for fields in (short.common, short.own):
            fields.pop("allowed_token_ids", None)
    # Both libraries take a NaN for the greatest value, so the server gets to see it.
    if arrays is NUMPY:
        ids = np.argpartition(matrix, -width)[:, -width:]
        values = np.take_along_axis(matrix, ids, 1)
    else:
        values, ids = matrix.topk(width, sorted=False)
        # The wait for the second copy covers the first.
        ids, values = ids.to("cpu", non_blocking=ids.is_cuda), values.cpu()
    short.logits, short.rest = Logits(values), pb.REST_LOWER
    columns["candidate_ids"] = arrays.to_numpy(ids)
    _trim_histories(short)
    return short


def _trim_histories(short: Fields) -> None:
    """A penalty that only lowers tokens matters only at the candidates."""
    histories = [name for name in _HISTORIES if short.values(name)]
    if not histories or any(
        value < PARAMETERS[name].default for name in PENALTIES for value in short.values(name)
    ):
        return
    is_listed = np.zeros(short.vocab, bool)
    is_listed[short.columns["candidate_ids"]] = True
    whole = {name: short.values(name) for name in histories}
    if short.turn and "prompt_token_ids" in whole:  # which are packed already
        whole["prompt_token_ids"] = short.columns["prompt_token_ids"]
    for name, lists in whole.items():
        pairs = zip(lists, whole[_HISTORIES[name]], strict=True)
        cut = [None if ids is None else own[is_listed[ids]] for own, ids in pairs]
        if name in short.common:
            short.common[name] = cut[0]
        else:
            short.own[name] = cut


def _allowed_bytes(batch: Fields) -> NDArray[np.uint8] | None:
    """The mask and the allow lists together, in one row of bits for all outputs or one for each."""
    size, allowed = -(-batch.vocab // 8), None
    if lists := batch.values("allowed_token_ids"):
        allowed = np.stack([_bytes_of(ids, size) for ids in lists])
        if len(lists) > 1:
            allowed = allowed.repeat(batch.sizes, axis=0)
    if batch.mask is not None:
        mask = np.ascontiguousarray(np.atleast_2d(batch.mask)).view(np.uint8)[:, :size]
        mask = np.pad(mask, [(0, 0), (0, size - mask.shape[1])])
        allowed = mask if allowed is None else allowed & mask
    return allowed


def _bytes_of(allow_list: NDArray[Any] | None, size: int) -> NDArray[np.uint8]:
    bits = np.zeros(8 * size, bool)
    bits[allow_list if allow_list is not None and len(allow_list) else slice(None)] = True
    return np.packbits(bits, bitorder="little")


def _masked(arrays: Arrays, matrix: Array, allowed: NDArray[np.uint8]) -> Array:
    bits = arrays.from_numpy(allowed, matrix)[:, :, None] & arrays.from_numpy(_BITS, matrix)
    is_allowed = bits.reshape(len(allowed), -1)[:, : matrix.shape[1]] != 0
    return arrays.module.where(is_allowed, matrix, -math.inf)
