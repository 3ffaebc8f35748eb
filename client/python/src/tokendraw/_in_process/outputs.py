"""The arrays that the binding writes, by its names for them, and the Result that they make."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tokendraw._core.logits import Array
from tokendraw._core.result import Kept, Logprobs, Result
from tokendraw._core.settings import Settings
from tokendraw._in_process.arrays import Arrays

Layout = dict[str, tuple[tuple[int, ...], str]]


def output_layout(settings: Settings, vocab: int) -> Layout:
    """The shape and dtype of each array."""
    outputs = settings.outputs
    samples = (outputs, settings.num_samples) if settings.num_samples else (outputs,)
    layout: Layout = {"tokens": (samples, "int64"), "reasons": ((outputs,), "int32")}
    if settings.logprobs:
        top = (outputs, settings.top_logprobs)
        layout["sampled_logprobs"] = samples, "float32"
        layout["ranks"] = samples, "int64"
        layout["top_ids"] = top, "int64"
        layout["top_logprobs"] = top, "float32"
        layout["requested_logprobs"] = (outputs, settings.num_requested), "float32"
        if settings.has_targets:
            layout["target_logprobs"] = (outputs,), "float32"
            layout["target_ranks"] = (outputs,), "int64"
        if settings.entropy:
            layout["entropies"] = (outputs,), "float32"
    if settings.kept:
        listed = (outputs, listed_kept(settings, vocab))
        layout["kept_counts"] = (outputs,), "int32"
        layout["kept_cutoffs"] = (outputs,), "float32"
        layout["kept_ids"] = listed, "int32"
        layout["kept_probs"] = listed, "float32"
    return layout


def listed_kept(settings: Settings, vocab: int) -> int:
    return vocab if settings.max_kept is None else min(settings.max_kept, vocab)


def result_of(outputs: Mapping[str, Array], seed: Any) -> Result:
    """All but `kept`, so nothing is read."""
    result = Result(outputs["tokens"], seed, outputs["reasons"])
    if "ranks" in outputs:
        result.logprobs = Logprobs(
            outputs["sampled_logprobs"],
            outputs["ranks"],
            outputs["top_ids"],
            outputs["top_logprobs"],
            outputs["requested_logprobs"],
            outputs.get("target_logprobs"),
            outputs.get("target_ranks"),
            outputs.get("entropies"),
        )
    return result


def kept_of(outputs: Mapping[str, Array], arrays: Arrays) -> list[Kept]:
    counts, cutoffs = outputs["kept_counts"].tolist(), outputs["kept_cutoffs"].tolist()
    ids = arrays.to_numpy(outputs["kept_ids"][:, : max(counts)])
    probs = arrays.to_numpy(outputs["kept_probs"][:, : max(counts)])
    return [
        Kept(count, cutoffs[row], ids[row, :count].astype(np.int64), probs[row, :count].copy())
        for row, count in enumerate(counts)
    ]
