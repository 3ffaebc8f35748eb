"""A call's options in the checked form that every transport starts from."""

from __future__ import annotations

import difflib
import operator
import random
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core.errors import InvalidArgumentError
from tokendraw._core.logits import Array, Logits, is_tensor, on_host
from tokendraw._core.options import Options
from tokendraw.v1 import sampler_pb2 as pb

ID_LISTS = ("allowed_token_ids", "banned_token_ids", "prompt_token_ids", "output_token_ids")
# The operating system's randomness, so that random.seed() and fork() never repeat a seed.
_entropy = random.SystemRandom()


def _real(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is not a number")
    return float(value)


def _integer(low: int, end: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if not low <= (number := operator.index(value)) < end:
            raise ValueError(f"{number} is outside [{low}, {end - 1}]")
        return number

    return convert


def _choice(enum: Any, prefix: str) -> Callable[[Any], int]:
    numbers = {name.removeprefix(prefix).lower(): number for name, number in enum.items() if number}

    def convert(value: Any) -> int:
        if value not in numbers:
            raise ValueError(f"{value!r} is not one of {', '.join(map(repr, numbers))}")
        return int(numbers[value])

    return convert


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "temperature": _real,
    "top_k": _integer(-1, 2**63),
    "top_p": _real,
    "min_p": _real,
    "filter_order": _choice(pb.FilterOrder, "FILTER_ORDER_"),
    "seed": _integer(0, 2**64),
    "offset": _integer(0, 2**64),
    "stream": _integer(0, 2**32),
    "repetition_penalty": _real,
    "frequency_penalty": _real,
    "presence_penalty": _real,
}
_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "num_samples": _integer(1, 2**31),
    "probabilities": bool,
    "kept": bool,
    "max_kept": _integer(0, 2**32),
    "logprobs": _choice(pb.LogprobKind, "LOGPROB_KIND_"),
    "top_logprobs": _integer(0, 2**32),
    "check": bool,
}


def _ids(values: Any, end: int) -> NDArray[np.int32]:
    ids = on_host(list(values) if isinstance(values, Set) else values)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"expected a list of integers, not {ids.dtype} of shape {list(ids.shape)}")
    if ids.size and (ids.min() < 0 or ids.max() >= end):
        raise ValueError(f"{ids[(ids < 0) | (ids >= end)][0]} is outside [0, {end - 1}]")
    return ids.astype(np.int32)


def _is_list(value: Any) -> bool:
    if hasattr(value, "ndim"):
        return bool(value.ndim)
    return isinstance(value, Sequence | Set) and not isinstance(value, str | bytes)


class Batch:
    """One call's checked arguments. Ranges of real numbers are left to the sampler.

    A parameter is in `common` or, with an entry per output, in `columns`, by its name in the
    Params message. There is always a seed, so that a retry draws the same token.
    """

    indices: NDArray[np.int32] | None = None
    mask: Array = None
    num_samples: int | None = None
    probabilities = False
    kept = False
    max_kept: int | None = None
    logprobs = 0
    top_logprobs = 0
    logprob_token_ids: NDArray[np.int32] = np.empty(0, np.int32)
    check = True
    has_lists = False

    def __init__(self, logits: Logits, options: Mapping[str, Any]) -> None:
        self.logits = logits
        self.outputs = logits.rows
        self.common: dict[str, Any] = {}
        self.columns: dict[str, list[Any]] = {}
        name = "indices"
        try:
            if options.get(name) is not None:
                self._set_indices(options[name])
            for name, value in options.items():
                if name in _SCALARS and type(value) in (int, float):
                    self.common[name] = _SCALARS[name](value)
                elif name not in Options.__annotations__:
                    close = difflib.get_close_matches(name, Options.__annotations__, n=1)
                    raise TypeError("no such option" + "".join(f"; try {c}" for c in close))
                elif value is not None and name != "indices":
                    self._set(name, value)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"{name}: {error}") from None
        if self.max_kept is not None:
            self.kept = True
        if not self.logprobs and (self.top_logprobs or self.logprob_token_ids.size):
            self.logprobs = pb.LOGPROB_KIND_RAW
        self.top_logprobs = min(self.top_logprobs, logits.vocab)
        if "seed" in self.columns:
            seeds = self.columns["seed"]
            seeds[:] = [_entropy.getrandbits(64) if seed is None else seed for seed in seeds]
        elif "seed" not in self.common:
            self.common["seed"] = _entropy.getrandbits(64)

    @property
    def seed(self) -> Any:
        return self.columns.get("seed") or self.common["seed"]

    def streams(self) -> list[int]:
        """Each output's stream. Only outputs that share one seed need telling apart."""
        if "stream" in self.columns:
            return [stream or 0 for stream in self.columns["stream"]]
        first = self.common.get("stream", 0)
        if "seed" in self.columns:
            return [first] * self.outputs
        return [(first + output) % 2**32 for output in range(self.outputs)]

    def _set(self, name: str, value: Any) -> None:
        if name in _SCALARS:
            value = value.tolist() if hasattr(value, "tolist") else value
            self._set_parameter(name, value, _SCALARS[name], _is_list(value))
        elif name in _SETTINGS:
            setattr(self, name, _SETTINGS[name](value))
        elif name in ID_LISTS:
            self.has_lists = True
            value = on_host(value) if is_tensor(value) else value
            first = next(iter(value), 0) if _is_list(value) else 0
            convert = self._allowed_ids if name == "allowed_token_ids" else self._token_ids
            self._set_parameter(name, value, convert, first is None or _is_list(first))
        elif name == "logit_bias":
            self._set_parameter(name, value, self._biases, _is_list(value))
        elif name == "logprob_token_ids":
            self.logprob_token_ids = self._token_ids(value)
        else:
            self._set_mask(value)

    def _set_parameter(
        self, name: str, value: Any, convert: Callable[[Any], Any], per_output: bool
    ) -> None:
        if not per_output:
            self.common[name] = convert(value)
            return
        if isinstance(value, Set):
            raise TypeError("a set has no order; give a list")
        if len(value) != self.outputs:
            raise ValueError(
                f"{len(value)} entries for {self.outputs} outputs; give one value or one per output"
            )
        column = self.columns[name] = []
        try:
            column.extend(None if entry is None else convert(entry) for entry in value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"entry {len(column)}: {error}") from None

    def _set_indices(self, indices: Any) -> None:
        self.indices = _ids(indices, self.logits.rows)
        self.outputs = len(self.indices)
        if not self.outputs:
            raise ValueError("an empty list selects no row; pass None to sample every row")

    def _set_mask(self, mask: Any) -> None:
        dtype = str(getattr(mask, "dtype", type(mask).__name__)).removeprefix("torch.")
        if dtype not in ("int32", "uint32"):
            raise TypeError(
                f"expected an array of 32-bit words with a bit for each token, not {dtype}; "
                "lists of tokens go in allowed_token_ids or banned_token_ids"
            )
        self.mask = mask[None] if mask.ndim == 1 else mask
        shape = self.mask.shape
        if len(shape) != 2 or shape[0] not in (1, self.outputs) or not shape[1]:
            raise ValueError(f"expected [words] or [{self.outputs}, words], not {list(mask.shape)}")

    def _token_ids(self, values: Any) -> NDArray[np.int32]:
        return _ids(values, self.logits.vocab)

    def _allowed_ids(self, values: Any) -> NDArray[np.int32]:
        ids = self._token_ids(values)
        if not ids.size:
            raise ValueError(
                "an empty list allows no token; pass None to allow all, or leave the row out"
            )
        return ids

    def _biases(self, biases: Any) -> dict[int, float]:
        if not isinstance(biases, Mapping):
            raise TypeError(f"expected a dict from token id to bias, not {type(biases).__name__}")
        ids = self._token_ids(list(biases)).tolist()
        return dict(zip(ids, map(_real, biases.values()), strict=True))
