"""Reads options on the host, from the many forms that callers may give them in.

A reader returns one value for the whole batch, or a `list` of values in which None is the default.
What is malformed raises one of CONVERSION_ERRORS. Ranges of real numbers are left to the sampler.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core.logits import dtype_name, on_host
from tokendraw._core.parameters import PARAMETERS, real

HISTORIES = ("prompt_token_ids", "output_token_ids")
ID_LISTS = ("allowed_token_ids", "banned_token_ids", *HISTORIES)
NOTHING_ALLOWED = "an empty list allows no token; pass None to allow all, or leave the row out"
PADDING = -1

# Given how many entries an option has, says which of them to read.
Select = Callable[[int], Iterable[int]]

# The operating system's randomness, so that random.seed() and fork() never repeat a seed.
_entropy = random.SystemRandom()


def read_parameter(name: str, value: Any, select: Select = range) -> Any:
    convert, dtype, _ = PARAMETERS[name]
    if type(value) in (int, float):
        return convert(value)
    if hasattr(value, "tolist"):
        # Engines keep 64-bit seeds and offsets in signed arrays, whose bits are what counts.
        if dtype == "uint64" and dtype_name(getattr(value, "dtype", None)).startswith("int"):
            value = np.array(value.tolist(), np.int64).view(np.uint64)
        value = value.tolist()
    return _read_each(value, convert, select) if _is_list(value) else convert(value)


def read_seed(value: Any) -> int | list[int]:
    """Has a fresh seed wherever `value` has None."""
    seed = None if value is None else read_parameter("seed", value)
    if isinstance(seed, list):
        return [_entropy.getrandbits(64) if entry is None else entry for entry in seed]
    return _entropy.getrandbits(64) if seed is None else int(seed)


def read_id_lists(name: str, value: Any, vocab: int, select: Select = range) -> Any:
    """Each value is an int32 array."""
    is_padded = hasattr(value, "ndim")

    def convert(values: Any) -> NDArray[np.int32] | None:
        ids = _integers(values)
        if name in HISTORIES:
            return ids[(ids >= 0) & (ids < vocab)].astype(np.int32)
        if name == "allowed_token_ids" and not ids.size:
            raise ValueError(NOTHING_ALLOWED)
        ids = ids_below(vocab, ids[ids != PADDING] if is_padded else ids)
        return ids if ids.size else None

    return read_one_or_each(value, convert, select)


def read_one_or_each(value: Any, convert: Callable[[Any], Any], select: Select = range) -> Any:
    """Converts one list of ids, or each of several."""
    value = on_host(value) if hasattr(value, "ndim") else value
    first = next(iter(value), 0) if _is_list(value) else 0
    per_entry = first is None or _is_list(first)
    return _read_each(value, convert, select) if per_entry else convert(value)


def is_bias_pair(value: Any) -> bool:
    """Tells (ids, values) from the dicts of two outputs."""
    return (
        isinstance(value, (tuple, list))
        and len(value) == 2
        and hasattr(value[0], "ndim")
        and hasattr(value[1], "ndim")
    )


def read_biases(value: Any, vocab: int, select: Select = range) -> Any:
    """Each value is a dict from token id to bias."""

    def from_dict(biases: Any) -> dict[int, float]:
        if not isinstance(biases, Mapping):
            kind = type(biases).__name__
            raise TypeError(f"expected a dict from token id to bias or two arrays, not {kind}")
        ids = ids_below(vocab, list(biases)).tolist()
        return dict(zip(ids, map(real, biases.values()), strict=True))

    def from_pair(pair: Sequence[list[Any]]) -> dict[int, float]:
        listed = [(token, bias) for token, bias in zip(*pair, strict=True) if token != PADDING]
        if len(biases := dict(listed)) < len(listed):
            raise ValueError("a token id is listed twice")
        return from_dict(biases)

    if not is_bias_pair(value):
        return _read_each(value, from_dict, select) if _is_list(value) else from_dict(value)
    ids, values = value
    if tuple(ids.shape) != tuple(values.shape) or ids.ndim not in (1, 2):
        raise ValueError(f"the ids are {list(ids.shape)} and the values {list(values.shape)}")
    if ids.ndim == 1:
        return from_pair((ids.tolist(), values.tolist()))
    return _read_each(list(zip(ids.tolist(), values.tolist(), strict=True)), from_pair, select)


def read_counts(value: Any, vocab: int, select: Select) -> list[Any]:
    """The history that each row of token counts stands for."""

    def convert(counts: NDArray[Any]) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    return _read_each(_word_matrix(value)[:, :vocab], convert, select)


def read_bitmask(value: Any, vocab: int, select: Select) -> list[Any]:
    """The tokens whose bits are set in each row."""

    def convert(words: NDArray[Any]) -> NDArray[np.int32]:
        bits = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
        return np.flatnonzero(bits[:vocab]).astype(np.int32)

    return _read_each(_word_matrix(value), convert, select)


def check_words(value: Any) -> None:
    dtype = dtype_name(value.dtype) if hasattr(value, "dtype") else type(value).__name__
    if dtype not in ("int32", "uint32"):
        raise TypeError(
            f"expected an array of 32-bit words, not {dtype}; "
            "lists of tokens go in the options that end in _token_ids"
        )


def ids_below(end: int, values: Any) -> NDArray[np.int32]:
    ids = _integers(values)
    if ids.size and (ids.min() < 0 or ids.max() >= end):
        raise ValueError(f"{ids[(ids < 0) | (ids >= end)][0]} is outside [0, {end - 1}]")
    return ids.astype(np.int32)


def any_ids(values: Any) -> NDArray[np.int32]:
    """For ids that may lie outside the vocabulary, where they must stay in 32 bits."""
    ids = _integers(values).astype(np.int64)
    return np.minimum(np.maximum(ids, -(2**31)), 2**31 - 1).astype(np.int32)


def _integers(values: Any) -> NDArray[Any]:
    ids = on_host(list(values) if isinstance(values, Set) else values)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"expected a list of integers, not {ids.dtype} of shape {list(ids.shape)}")
    return ids


def _word_matrix(value: Any) -> NDArray[Any]:
    check_words(value)
    if value.ndim != 2:
        raise ValueError(f"expected a row for each output or slot, not {list(value.shape)}")
    return on_host(value)


def _is_list(value: Any) -> bool:
    if hasattr(value, "ndim"):
        return bool(value.ndim)
    return isinstance(value, Sequence | Set) and not isinstance(value, str | bytes)


def _read_each(values: Any, convert: Callable[[Any], Any], select: Select) -> list[Any]:
    if isinstance(values, Set):
        raise TypeError("a set has no order; give a list")
    column = []
    for entry in select(len(values)):
        try:
            column.append(None if values[entry] is None else convert(values[entry]))
        except (TypeError, ValueError) as error:
            raise ValueError(f"entry {entry}: {error}") from None
    return column
