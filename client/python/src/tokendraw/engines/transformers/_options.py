"""The sampler's options, given for a whole generation, for each prompt or for each sequence."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tokendraw._core.errors import InvalidArgumentError
from tokendraw._core.parameters import PARAMETERS, PENALTIES

_ID_LISTS = frozenset(["allowed_token_ids", "banned_token_ids"])
CONTROLS = _ID_LISTS | PENALTIES | {"logit_bias"}
PER_SEQUENCE = CONTROLS.union(PARAMETERS)
LOGPROBS = frozenset(["logprobs", "top_logprobs", "logprob_token_ids"])


class Batch(NamedTuple):
    """Where the rows of a decode loop stand among the sequences of the whole call."""

    rows: list[int]
    sequences: int
    per_prompt: int


def is_listed(name: str, value: Any) -> bool:
    """Whether the value has an entry for each prompt or sequence, instead of one for all."""
    if hasattr(value, "ndim"):
        return bool(value.ndim > (name in _ID_LISTS))
    if isinstance(value, str) or not isinstance(value, Sequence):
        return False
    return name not in _ID_LISTS or any(
        entry is None or (isinstance(entry, Collection) and getattr(entry, "ndim", 1))
        for entry in value
    )


def settle_seed(seed: Any) -> Any:
    """Takes what is missing from PyTorch's generator, so that set_seed() repeats a text."""
    seed = seed.tolist() if hasattr(seed, "tolist") else seed
    if is_listed("seed", seed):
        return [settle_seed(entry) for entry in seed]
    return int(torch.randint(2**63 - 1, (), device="cpu")) if seed is None else seed


def for_rows(options: Mapping[str, Any], batch: Batch) -> dict[str, Any]:
    """Gives each listed option, and always `stream` and `offset`, an entry for each row."""
    chosen = {
        name: _select(name, value, batch) if is_listed(name, value) else value
        for name, value in options.items()
    }
    for name in ("stream", "offset"):
        value = chosen.get(name)
        entries: Any = value if is_listed(name, value) else [value] * len(batch.rows)
        chosen[name] = [0 if entry is None else operator.index(entry) for entry in entries]
    if not is_listed("stream", options.get("stream")):
        # Sequences that share a seed take consecutive streams.
        seed: Any = options.get("seed")
        sharing = batch.sequences // len(seed) if is_listed("seed", seed) else batch.sequences
        first = chosen["stream"][0]
        chosen["stream"] = [(first + row % sharing) % 2**32 for row in batch.rows]
    return chosen


def at_step(options: Mapping[str, Any], input_ids: Any, prompt_length: int) -> dict[str, Any]:
    """Takes the offsets from the position, so that a position that is drawn again agrees."""
    step = input_ids.shape[1] - prompt_length
    if step < 0:
        raise InvalidArgumentError(
            f"prompt_length is {prompt_length}, but the input has {input_ids.shape[1]} tokens"
        )
    stepped = {**options, "offset": [(first + step) % 2**64 for first in options["offset"]]}
    if not PENALTIES.isdisjoint(options):
        stepped["prompt_token_ids"] = input_ids[:, :prompt_length]
        stepped["output_token_ids"] = input_ids[:, prompt_length:]
    return stepped


def _select(name: str, value: Any, batch: Batch) -> Any:
    prompts = batch.sequences // batch.per_prompt
    if len(value) not in (prompts, batch.sequences):
        raise InvalidArgumentError(
            f"{name}: {len(value)} entries for {prompts} prompts and {batch.sequences} "
            "sequences; give one value, or one for each of either"
        )
    entries = [row * len(value) // batch.sequences for row in batch.rows]
    return value[entries] if hasattr(value, "ndim") else [value[entry] for entry in entries]
