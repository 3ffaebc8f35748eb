"""Calls the library by the names in tokendraw.h, for a plug-in that knows its tensors to be fit.

A step's host time is mostly Python's, so this leaves out all that sample() does to read options.
"""

# mypy: disable-error-code="import-not-found, import-untyped"
from __future__ import annotations

from typing import Any, cast

import torch

from tokendraw._core.arrays import ARRAYS, UNSUPPORTED, Arrays
from tokendraw._core.errors import InvalidArgumentError
from tokendraw._in_process.binding import RANKS_COUNT_TIES, TIDY_RESULTS, error_of, load_binding

Columns = dict[str, Any]  # tensors on the sampler's device, and numbers

# Of the engines, only vLLM has ranks.
_FLAGS = TIDY_RESULTS | RANKS_COUNT_TIES


class ColumnSampler:
    def __init__(self, device: torch.device) -> None:
        like = torch.empty(0, device=device)
        self._arrays = cast(Arrays, ARRAYS[torch.Tensor])
        self._device = self._arrays.device_of(like)
        if self._device == UNSUPPORTED:
            raise InvalidArgumentError(
                f"tokendraw samples on an NVIDIA GPU or a CPU, not on {device}"
            )
        self._binding = load_binding(None)
        self._native: Any = None
        # Takes a shape of one or two dimensions, and the name of a dtype.
        self.empty = self._arrays.allocator(like, self._device)

    def sample(self, logits: torch.Tensor, columns: Columns, logprob_kind: int = 0) -> None:
        """Fills the results among the columns, on the current stream and without a wait."""
        arrays, export = self._arrays, self._arrays.export
        given = {
            name: value if type(value) is int else export(value) for name, value in columns.items()
        }
        rows, stream = export(arrays.with_dense_rows(logits)), arrays.stream(self._device)
        try:
            if self._native is None:
                self._native = self._binding.Sampler(self._device, 0)
            self._native.sample(rows, given, _FLAGS, logprob_kind, stream, self._workspace, 0)
        except self._binding.Failure as failure:
            raise error_of(failure) from None

    def _workspace(self, size: int) -> Any:
        return self._arrays.export(self.empty((size,), "uint8"))
