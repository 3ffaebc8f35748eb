"""What score() does on every sampler: it cuts logits into greedy calls and joins their results."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokendraw._core.errors import CONVERSION_ERRORS, InvalidArgumentError
from tokendraw._core.logits import Array, is_tensor
from tokendraw._core.result import Result, RowError, join_errors

# Strided logits, such as logits[:, :-1], are read in place if each call then gets this many.
_WORTH_A_CALL = 1 << 20


class Scores(NamedTuple):
    """Arrays like the logits, in the shape of the ids. A failed row has NaN and rank 0."""

    logprobs: Array
    """0 for an id outside the vocabulary, such as the label -100."""
    ranks: Array
    """1 plus the number of strictly greater logits, or 0 for an id outside the vocabulary."""
    entropy: Array
    """In nats."""


class Scoring:
    """One call of score()."""

    def __init__(self, logits: Array, token_ids: Any) -> None:
        if not getattr(logits, "ndim", 0) or 0 in logits.shape:
            raise InvalidArgumentError("logits must be an array of [..., vocab], and not empty")
        try:
            ids = token_ids if hasattr(token_ids, "device") else np.asarray(token_ids)
        except CONVERSION_ERRORS as error:
            raise InvalidArgumentError(f"token_ids: {error}") from None
        self._logits, self._shape = logits, tuple(logits.shape[:-1])
        if tuple(ids.shape) != self._shape:
            raise InvalidArgumentError(
                f"token_ids: expected {list(self._shape)}, an id for each row of the logits, "
                f"not {list(ids.shape)}"
            )
        self._ids = ids.reshape(-1)

    def calls(self, most_rows: int) -> Iterator[tuple[Array, Any]]:
        """The logits and the options of each call of sample()."""
        done = 0
        for matrix in _matrices(self._logits):
            for start in range(0, matrix.shape[0], most_rows):
                rows = matrix[start : start + most_rows]
                ids = self._ids[done : done + rows.shape[0]]
                done += rows.shape[0]
                # Nothing is drawn, but a call without a seed would fetch one.
                yield rows, dict(temperature=0, seed=0, target_ids=ids, entropy=True, check=False)

    def scores(self, results: list[Result], check: bool) -> Scores:
        if check and (errors := join_errors(results)):
            tokens = _joined([result.token_ids for result in results])
            raise RowError(Result(tokens.reshape(self._shape), 0, errors))
        parts: list[Any] = [result.logprobs for result in results]
        return Scores(
            _joined([part.target for part in parts]).reshape(self._shape),
            _joined([part.target_rank for part in parts]).reshape(self._shape),
            _joined([part.entropy for part in parts]).reshape(self._shape),
        )


def _matrices(logits: Array) -> list[Array]:
    if logits.ndim > 2 and _is_strided(logits) and math.prod(logits.shape[1:]) >= _WORTH_A_CALL:
        return [matrix for block in logits for matrix in _matrices(block)]
    return [logits.reshape(-1, logits.shape[-1])]


def _is_strided(array: Array) -> bool:
    if is_tensor(array):
        return not array.is_contiguous()
    return hasattr(array, "flags") and not array.flags.c_contiguous


def _joined(arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    if is_tensor(arrays[0]):
        return sys.modules["torch"].cat(arrays)
    # JAX names its own functions, and NumPy hands CuPy's arrays over to CuPy.
    return getattr(arrays[0], "__array_namespace__", lambda: np)().concatenate(arrays)
