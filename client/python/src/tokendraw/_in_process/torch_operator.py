"""The operator that stands for sample() under torch.compile. Importing this module registers it.

The compiler traces only trace_sample(), which takes the options apart into what an operator can
take. At run time the operator puts them together again and makes an ordinary call.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tokendraw._core.drafts import grid_of
from tokendraw._core.errors import Error, InvalidArgumentError
from tokendraw._core.logits import Array, as_matrix
from tokendraw._core.result import Result, fold
from tokendraw._core.settings import Settings
from tokendraw._in_process.outputs import Layout, output_layout, result_of
from tokendraw._in_process.samplers import SAMPLERS, InProcessSampler

_CONSTANTS = {"None": None, "True": True, "False": False}
# An operator's integers are signed, so each travels as two halves to leave room for a 64-bit seed.
_HALF = 2**32


def trace_sample(sampler: InProcessSampler, logits: Array, options: Any) -> Result:
    if not isinstance(logits, torch.Tensor) or "kept_counts" in _layout(logits, options):
        result: Result = _run_outside_the_graph(sampler, logits, options)
        return result
    seed = options.get("seed")
    if seed is None:
        # Drawn by the graph, so that every run has its own and can report it.
        seed = options["seed"] = torch.randint(2**62, (), device=logits.device)
    elif isinstance(seed, (list, tuple)) and any(entry is None for entry in seed):
        raise InvalidArgumentError("seed: under torch.compile, give every output a seed, or none")
    parts = _Parts()
    parts.add(options)
    outputs = torch.ops.tokendraw.sample(
        sampler._number,
        logits.detach(),
        "|".join(parts.words),
        parts.tensors,
        parts.halves,
        parts.reals,
    )
    result = result_of(dict(zip(_layout(logits, options), outputs, strict=True)), seed)
    if grid := grid_of(logits, options):
        fold(result, grid)
    return result


def _sample_kept_or_numpy(sampler: InProcessSampler, logits: Array, options: Any) -> Result:
    return sampler._run(logits, options)[0]


# Neither gives tensors of a known shape, so such a call breaks the graph.
_run_outside_the_graph: Any = torch.compiler.disable(_sample_kept_or_numpy)  # type: ignore[no-untyped-call]


def _layout(logits: torch.Tensor, options: Mapping[str, Any]) -> Layout:
    if grid := grid_of(logits, options):
        rows, vocab = grid[0] * grid[1], logits.shape[2]
    else:
        _, rows, vocab = as_matrix(logits)
    return output_layout(Settings(options, rows, vocab), vocab)


class _Parts:
    """Nested values, as words in prefix order that describe them and lists of their leaves.

    Only the words are constants of the compiled code, so the leaves may change between runs.
    """

    def __init__(self) -> None:
        self.words: list[str] = []
        self.tensors: list[torch.Tensor] = []
        self.halves: list[int] = []
        self.reals: list[float] = []

    def add(self, value: Any) -> None:
        if value is None or isinstance(value, bool):
            self.words.append(f"constant:{value}")
        elif isinstance(value, str):
            self.words.append(f"string:{value}")
        elif isinstance(value, (torch.Tensor, np.ndarray)):
            self.words.append("tensor")
            self.tensors.append(torch.as_tensor(value).detach())
        elif isinstance(value, int):
            self.words.append("integer")
            self.halves += [value // _HALF, value % _HALF]
        elif isinstance(value, float):
            self.words.append("real")
            self.reals.append(value)
        elif isinstance(value, Mapping):
            self.words.append("dict")
            self.add(list(value.items()))
        else:
            self.words.append(f"list:{len(value)}")
            for entry in value:
                self.add(entry)


def _assemble(description: str, tensors: Any, halves: Any, reals: Any) -> Any:
    """The value that _Parts.add() took apart."""
    integers = (high * _HALF + low for high, low in zip(halves[::2], halves[1::2], strict=True))
    leaves = {"tensor": iter(tensors), "integer": integers, "real": iter(reals)}
    return _take(iter(description.split("|")), leaves)


def _take(words: Iterator[str], leaves: Mapping[str, Iterator[Any]]) -> Any:
    kind, _, detail = next(words).partition(":")
    if kind in leaves:
        return next(leaves[kind])
    if kind == "list":
        return [_take(words, leaves) for _ in range(int(detail))]
    if kind == "dict":
        return dict(_take(words, leaves))
    return _CONSTANTS[detail] if kind == "constant" else detail


def _sample(number: int, logits: torch.Tensor, *parts: Any) -> list[torch.Tensor]:
    if (sampler := SAMPLERS.get(number)) is None:
        raise Error("the sampler that this code was compiled with no longer exists")
    return list(sampler._run(logits, _assemble(*parts))[1].values())


def _describe_outputs(_number: int, logits: torch.Tensor, *parts: Any) -> list[torch.Tensor]:
    layout = _layout(logits, _assemble(*parts)).values()
    return [logits.new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in layout]


torch.library.define(
    "tokendraw::sample",
    "(SymInt sampler, Tensor logits, str options, Tensor[] tensors, SymInt[] halves, float[] reals)"
    " -> Tensor[]",
)
torch.library.impl("tokendraw::sample", "default", _sample)
torch.library.register_fake("tokendraw::sample", _describe_outputs)
