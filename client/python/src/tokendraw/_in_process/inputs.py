"""Turns options into the binding's columns. Arrays are passed on unread, wherever they lie."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tokendraw._core import host_values
from tokendraw._core.drafts import check_outputs, read_drafts, read_parents
from tokendraw._core.errors import CONVERSION_ERRORS, InvalidArgumentError
from tokendraw._core.host_values import HISTORIES
from tokendraw._core.logits import Array, dtype_name
from tokendraw._core.parameters import PARAMETERS
from tokendraw._core.settings import SETTINGS
from tokendraw._in_process.arrays import ARRAYS, Arrays

_NUMBERS = frozenset(
    ["float16", "bfloat16", "float32", "float64", "int32", "uint32", "int64", "uint64"]
)
_IDS = ("int32", "int64")
_WORD_ARRAYS = ("mask", "prompt_mask", "output_token_counts")
# The binding does not read these dtypes, so they are widened where they lie.
_NARROW_INTEGERS = frozenset(["bool", "int8", "uint8", "int16", "uint16"])


def input_columns(
    options: Mapping[str, Any], device: int, rows: int, vocab: int, outputs: int
) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    try:
        for name, value in options.items():
            arrays = ARRAYS[type(value)]
            if name in PARAMETERS:
                if arrays and dtype_name(value.dtype) in _NUMBERS:
                    columns[name] = arrays.export_to(value, device)
                elif arrays and dtype_name(value.dtype) in _NARROW_INTEGERS:
                    columns[name] = arrays.export_to(arrays.cast(value, "int64"), device)
                elif value is not None:
                    columns[name] = _listed_parameter(name, value)
            elif value is None or name in SETTINGS:
                continue
            elif name in HISTORIES and arrays and dtype_name(value.dtype) in _IDS:
                # What _ids() does, less its checks, for the list that an engine passes each step.
                columns[name] = arrays.export_to(arrays.with_dense_rows(value), device)
            elif name == "logit_bias":
                columns["logit_bias_ids"], columns["logit_bias_values"] = _biases(
                    value, device, vocab
                )
            elif name in _WORD_ARRAYS:
                host_values.check_words(value)
                columns[name] = _dense(value, device)
            elif not arrays:
                columns[name] = _listed_ids(name, options, rows, vocab)
            elif 0 not in value.shape or name in ("slots", "target_ids"):
                columns[name] = _ids(value, arrays, device)
            elif name == "allowed_token_ids":
                raise ValueError(host_values.NOTHING_ALLOWED)
            elif name == "drafts":
                check_outputs(value.shape[0] if value.ndim == 2 else 1, 0, outputs)
    except CONVERSION_ERRORS as error:
        raise InvalidArgumentError(f"{name}: {error}") from None
    return columns


def _listed_parameter(name: str, value: Any) -> Any:
    value = host_values.read_parameter(name, value)
    if type(value) is not list:
        return value
    _, dtype, default = PARAMETERS[name]
    return np.array([default if entry is None else entry for entry in value], dtype)


def _ids(array: Array, arrays: Arrays, device: int) -> Any:
    dtype = dtype_name(array.dtype)
    if dtype not in _IDS:
        if "int" not in dtype:
            raise TypeError(f"expected integers, not {dtype}")
        array = arrays.cast(array, "int64")
    return arrays.export_to(arrays.with_dense_rows(array), device)


def _dense(array: Array, device: int) -> Any:
    arrays = _library_of(array)
    return arrays.export_to(arrays.with_dense_rows(array), device)


def _listed_ids(name: str, options: Mapping[str, Any], rows: int, vocab: int) -> Any:
    value = options[name]
    if name in host_values.ID_LISTS:
        return host_values.read_id_lists(name, value, vocab)
    if name == "drafts":
        return read_drafts(value)
    if name == "draft_parents":
        return read_parents(value, options.get("drafts"))
    if name == "target_ids":
        return host_values.any_ids(value)
    return host_values.ids_below({"indices": rows, "slots": 2**31}.get(name, vocab), value)


def _biases(value: Any, device: int, vocab: int) -> tuple[Any, Any]:
    if host_values.is_bias_pair(value):
        ids, values = value
        return _ids(ids, _library_of(ids), device), _dense(values, device)
    biases = host_values.read_biases(value, vocab)
    if type(biases) is not list:
        return _bias_pair(biases)
    pairs = [_bias_pair(entry or {}) for entry in biases]
    return [ids for ids, _ in pairs], [values for _, values in pairs]


def _bias_pair(biases: dict[int, float]) -> tuple[Array, Array]:
    return np.array(list(biases), np.int32), np.array(list(biases.values()), np.float32)


def _library_of(array: Array) -> Arrays:
    if arrays := ARRAYS[type(array)]:
        return arrays
    raise TypeError(f"expected an array of NumPy, PyTorch, CuPy or JAX, not {type(array).__name__}")
