"""What `output_scores` would hold had transformers done the sampler's part itself."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch

from tokendraw._core.result import Result, Sampler
from tokendraw.engines.transformers._options import CONTROLS, is_listed


def kept_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The cutoff alone describes a kept set, unless logits are edited or the maxima can go."""
    cutoff_suffices = options.keys().isdisjoint([*CONTROLS, "typical_p", "xtc_probability"])
    return {"max_kept": 0} if cutoff_suffices else {"kept": True}


def controlled(sampler: Sampler, scores: torch.Tensor, options: Mapping[str, Any]) -> torch.Tensor:
    """The scores after the sampler's biases, bans and penalties, less a constant for each row."""
    if CONTROLS.isdisjoint(options):
        return scores
    names = [*CONTROLS, "prompt_token_ids", "output_token_ids"]
    controls: Any = {name: options[name] for name in names if name in options}
    every_id = torch.arange(scores.shape[1], device=scores.device)
    logprobs: Any = sampler.sample(
        scores,
        temperature=0,
        logprobs="adjusted",
        logprob_token_ids=every_id,
        check=False,
        **controls,
    ).logprobs
    requested: torch.Tensor = logprobs.requested
    return requested


def warped(scores: torch.Tensor, result: Result, options: Mapping[str, Any]) -> torch.Tensor:
    if "max_kept" in options:
        dropped = scores < scores.new_tensor([kept.cutoff for kept in result.kept])[:, None]
    else:
        dropped = torch.ones_like(scores, dtype=torch.bool)
        for row, kept in zip(dropped, result.kept, strict=True):
            row[torch.tensor(kept.token_ids)] = False
    temperature = options.get("temperature", 1.0)
    if is_listed("temperature", temperature):
        temperature = scores.new_tensor([float(entry or 1) for entry in temperature])[:, None]
    tempered: torch.Tensor = scores.masked_fill(dropped, -math.inf) / temperature
    return tempered
