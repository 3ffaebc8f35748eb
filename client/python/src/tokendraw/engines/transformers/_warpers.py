"""Moves work from transformers' list of processors to the sampler's options."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import transformers

# Each option's warper and its attribute, in the order of both transformers and "top_k_first".
_WARPERS = {
    "temperature": (transformers.TemperatureLogitsWarper, "temperature"),
    "top_k": (transformers.TopKLogitsWarper, "top_k"),
    "top_p": (transformers.TopPLogitsWarper, "top_p"),
    "min_p": (transformers.MinPLogitsWarper, "min_p"),
    "typical_p": (transformers.TypicalLogitsWarper, "mass"),
    "epsilon_cutoff": (transformers.EpsilonLogitsWarper, "epsilon"),
    "eta_cutoff": (transformers.EtaLogitsWarper, "epsilon"),
}
# The options that a generation config has too.
CONFIGURED: dict[str, type] = {
    "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
    **{name: kind for name, (kind, _) in _WARPERS.items()},
}


def without_replaced(processors: list[Any], options: Collection[str]) -> list[Any]:
    replaced = [CONFIGURED[name] for name in options if name in CONFIGURED]
    return [processor for processor in processors if type(processor) not in replaced]


def take_normalization(processors: list[Any]) -> bool:
    present = bool(processors) and isinstance(processors[-1], transformers.LogitNormalization)
    if present:
        processors.pop()
    return present


def take_warpers(processors: list[Any]) -> dict[str, Any]:
    """Removes from the list's end what the sampler can do, and returns that as its options."""
    options = {}
    for name, (kind, attribute) in reversed(_WARPERS.items()):
        if (
            processors
            and type(processors[-1]) is kind
            and getattr(processors[-1], "min_tokens_to_keep", 1) == 1
            and getattr(processors[-1], "filter_value", -math.inf) == -math.inf
        ):
            value = getattr(processors.pop(), attribute)
            options[name] = value.item() if hasattr(value, "item") else value
    return options
