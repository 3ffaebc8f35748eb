"""Drafts for speculative decoding, and the logits that have a block of rows for each sequence."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core.errors import CONVERSION_ERRORS, InvalidArgumentError
from tokendraw._core.host_values import PADDING, any_ids, read_one_or_each
from tokendraw._core.logits import Array

# The sizes [sequences, K + 1] that logits have before the vocabulary's.
Grid = tuple[int, int]


def read_drafts(value: Any) -> list[NDArray[np.int32]]:
    """The tokens of each sequence. A flat list is the draft of a single sequence."""
    drafts = read_one_or_each(value, any_ids)
    if type(drafts) is not list:
        return [drafts]
    return [np.empty(0, np.int32) if draft is None else draft for draft in drafts]


def read_parents(value: Any, drafts: Any) -> Any:
    """One array that all sequences share, or a list in which None is a chain."""
    if drafts is None:
        raise ValueError("there are no drafts")
    parents = read_one_or_each(value, any_ids)
    if type(parents) is list:
        sequences = len(drafts) if getattr(drafts, "ndim", 0) == 2 else len(read_drafts(drafts))
        if len(parents) != sequences:
            raise ValueError(f"{len(parents)} entries for {sequences} sequences")
    return parents


def check_outputs(sequences: int, tokens: int, outputs: int) -> None:
    if sequences + tokens != outputs:
        raise ValueError(
            f"{sequences} sequences with {tokens} draft tokens need {sequences + tokens} outputs, "
            f"not {outputs}"
        )


def grid_of(logits: Array, options: Any) -> Grid | None:
    if getattr(logits, "ndim", 0) != 3 or options.get("drafts") is None or 0 in logits.shape:
        return None
    return logits.shape[0], logits.shape[1]


def flatten(logits: Array, options: dict[str, Any]) -> tuple[Array, Grid | None]:
    """Gives the logits a row for each output, and changes `options` to suit."""
    if (grid := grid_of(logits, options)) is None:
        return logits, None
    if options.get("indices") is not None:
        raise InvalidArgumentError("indices: these need [rows, vocab] logits")
    try:
        _fill(options, grid)
    except CONVERSION_ERRORS as error:
        raise InvalidArgumentError(f"drafts: {error}") from None
    if getattr(mask := options.get("mask"), "ndim", 0) == 3:
        options["mask"] = _rows("mask", mask, grid)
    targets: Any = options.get("target_ids")
    if isinstance(targets, (list, tuple)) and targets and isinstance(targets[0], (list, tuple)):
        if any(len(row) != grid[1] for row in targets):
            raise InvalidArgumentError(f"target_ids: expected {grid[1]} for each sequence")
        options["target_ids"] = [target for row in targets for target in row]
    elif getattr(targets, "ndim", 0) == 2:
        options["target_ids"] = _rows("target_ids", targets, grid)
    return logits.reshape(grid[0] * grid[1], logits.shape[2]), grid


def _rows(name: str, array: Array, grid: Grid) -> Array:
    if tuple(array.shape[:2]) != grid:
        raise InvalidArgumentError(f"{name}: {list(array.shape)} does not begin with {list(grid)}")
    return array.reshape(grid[0] * grid[1], *array.shape[2:])


def _fill(options: dict[str, Any], grid: Grid) -> None:
    """Pads lists to K tokens. Arrays, which may be on a GPU, must have that many."""
    drafts, shape = options["drafts"], (grid[0], grid[1] - 1)
    if getattr(drafts, "ndim", 0) != 2:
        lists = read_drafts(drafts)
        if (parents := options.get("draft_parents")) is not None and not hasattr(parents, "ndim"):
            options["draft_parents"] = _filled_parents(read_parents(parents, lists), lists, shape)
        options["drafts"] = drafts = _padded(lists, shape[1])
    if tuple(drafts.shape) != shape:
        raise ValueError(f"the logits have rows for {list(shape)}, not {list(drafts.shape)}")


def _filled_parents(parents: Any, drafts: list[Any], shape: tuple[int, int]) -> Any:
    if type(parents) is not list:
        return parents
    for sequence, (own, draft) in enumerate(zip(parents, drafts, strict=True)):
        if own is None or not len(own):
            parents[sequence] = np.arange(-1, len(draft) - 1)
        elif len(own) != len(draft):
            raise ValueError(f"entry {sequence} has {len(draft)} tokens and {len(own)} parents")
    return _padded(parents, shape[1])


def _padded(lists: list[Any], width: int) -> NDArray[np.int32]:
    matrix = np.full((len(lists), max(width, *map(len, lists))), PADDING, np.int32)
    for row, ids in zip(matrix, lists, strict=True):
        row[: len(ids)] = ids
    return matrix
