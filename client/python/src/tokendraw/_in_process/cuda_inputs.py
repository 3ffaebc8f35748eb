"""Writes a batch's inputs into a tokendraw_batch."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from tokendraw._core.batch import Batch
from tokendraw._core.host_values import ID_LISTS
from tokendraw._core.logits import is_tensor
from tokendraw._in_process import capi

_PARAM_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
_PARAMS = frozenset(name for name, *_ in capi.Params._fields_)
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_BATCH_BYTES = ctypes.sizeof(capi.Batch)


class CudaInputs:
    """`struct` points into memory that this object keeps alive."""

    control_bytes = 0

    def __init__(self, batch: Batch) -> None:
        logits = batch.logits
        self._alive: list[Any] = []
        layout = logits.layout()
        if layout is None:
            layout = self.on_device(logits.matrix, logits.device), logits.vocab
        flags = capi.PROBABILITIES if batch.probabilities else 0
        self.struct = struct = capi.Batch(
            _BATCH_BYTES, flags, logits.dtype, layout[0], logits.rows, logits.vocab, layout[1]
        )
        self._set_params(batch)
        if not (_PARAMS.issuperset(batch.common) and _PARAMS.issuperset(batch.columns)):
            self._set_controls(batch)
        if batch.indices is not None:
            struct.indices, struct.num_indices = self._on_host(batch.indices), batch.outputs
        if batch.mask is not None:
            mask = batch.mask if is_tensor(batch.mask) else batch.mask.view(np.int32)
            struct.mask = self.on_device(mask, logits.device)
            struct.mask_rows, struct.mask_words = mask.shape
        if batch.num_samples:
            struct.num_samples = batch.num_samples

    def on_device(self, array: Any, device: Any) -> int:
        """Temporaries are safe to drop after the launch: PyTorch reuses them in stream order."""
        if not is_tensor(array):
            array = sys.modules["torch"].from_numpy(array.copy())
        self._alive.append(array.to(device).contiguous())
        return int(self._alive[-1].data_ptr())

    def _on_host(self, array: Any) -> int:
        self._alive.append(array)
        return int(array.ctypes.data)

    def _set_params(self, batch: Batch) -> None:
        common = capi.Params(**_PARAM_DEFAULTS)
        for name, value in batch.common.items():
            if name in _PARAMS:
                setattr(common, name, value)
        if _PARAMS.isdisjoint(batch.columns):
            self._alive.append(common)
            self.struct.params, self.struct.num_params = ctypes.addressof(common), 1
            return
        params = np.frombuffer(bytearray(common) * batch.outputs, _PARAMS_DTYPE)
        for name in _PARAMS.intersection(batch.columns):
            default = _PARAM_DEFAULTS.get(name, 0)
            column = [default if value is None else value for value in batch.columns[name]]
            params[name] = np.array(column, params.dtype[name])
        params["stream"] = batch.streams()
        self.struct.params, self.struct.num_params = self._on_host(params), batch.outputs

    def _set_controls(self, batch: Batch) -> None:
        count = 1 if _PARAMS.issuperset(batch.columns) else batch.outputs
        controls = (capi.Controls * count)()
        ids = 0
        for output, control in enumerate(controls):
            values = batch.common | {name: column[output] for name, column in batch.columns.items()}
            control.repetition_penalty = 1
            for name in _PENALTIES:
                if values.get(name) is not None:
                    setattr(control, name, values[name])
            lists = {name.removesuffix("_token_ids"): values.get(name) for name in ID_LISTS}
            if biases := values.get("logit_bias"):
                lists["biased"] = np.array(list(biases), np.int32)
                control.biases = self._on_host(np.array(list(biases.values()), np.float32))
            for name, tokens in lists.items():
                if tokens is not None:
                    setattr(control, name, capi.Ids(self._on_host(tokens), len(tokens)))
                    ids += len(tokens)
        self._alive.append(controls)
        self.struct.controls, self.struct.num_controls = ctypes.addressof(controls), count
        # The header's figures, with room for alignment.
        self.control_bytes = count * (batch.logits.vocab * 3 // 8 + 1024) + 8 * ids


_PARAMS_DTYPE = np.dtype(capi.Params)
