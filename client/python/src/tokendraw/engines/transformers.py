"""Hugging Face transformers' generate(), with tokendraw choosing the tokens."""

from __future__ import annotations

import copy
import math
import secrets
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from tokendraw._core.errors import InvalidArgumentError
from tokendraw._core.options import Options
from tokendraw._core.result import Sampler

__all__ = ["generate"]

# In the order that both transformers and FILTER_ORDER_TOP_K_FIRST apply them.
_WARPERS = (
    (transformers.TemperatureLogitsWarper, "temperature"),
    (transformers.TopKLogitsWarper, "top_k"),
    (transformers.TopPLogitsWarper, "top_p"),
    (transformers.MinPLogitsWarper, "min_p"),
)


def generate(
    sampler: Sampler,
    model: Any,
    *args: Any,
    seed: int | Sequence[int] | None = None,
    **kwargs: Any,
) -> Any:
    """`model.generate(*args, **kwargs)`, with each token drawn by a client or a CudaSampler.

    `seed` is one for the batch, one per prompt or one per returned sequence. With a list, a
    sequence's draws do not depend on its place in the batch. Step i draws with offset i.
    """
    if kwargs.get("assistant_model") is not None or "custom_generate" in kwargs:
        raise InvalidArgumentError("assistant_model and custom_generate choose tokens themselves")
    # transformers 5 keeps these from a custom decoding method.
    loop_options = {name: kwargs[name] for name in ("streamer", "synced_gpus") if name in kwargs}

    def decode(
        model: Any, input_ids: Any, logits_processor: Any, generation_config: Any, **rest: Any
    ) -> Any:
        mode = generation_config.get_generation_mode().value
        if mode not in ("greedy_search", "sample"):
            raise InvalidArgumentError(f"tokendraw samples or takes the maximum, not {mode}")
        draw = _Draw(sampler, list(logits_processor), generation_config, seed, len(input_ids))
        # The loop's own choice is then the one token that _Draw leaves it.
        config = copy.copy(generation_config)
        config.do_sample = False
        output = model._sample(
            input_ids,
            logits_processor=transformers.LogitsProcessorList([draw]),
            generation_config=config,
            **(loop_options | rest),
        )
        if draw.scores is not None:
            output.scores = tuple(draw.scores[: len(output.scores)])
        return output

    return model.generate(*args, custom_generate=decode, **kwargs)


class _Draw(transformers.LogitsProcessor):
    """Runs transformers' processors but for the warpers that end them, which the sampler does."""

    def __init__(
        self,
        sampler: Sampler,
        processors: list[Any],
        config: Any,
        seed: int | Sequence[int] | None,
        sequences: int,
    ) -> None:
        self._sampler = sampler
        self._step = 0
        self._normalize = bool(processors) and isinstance(
            processors[-1], transformers.LogitNormalization
        )
        if self._normalize:
            processors.pop()
        self._options = _take_warpers(processors) if config.do_sample else {"temperature": 0.0}
        self._options.update(_seeds(seed, sequences, config.num_return_sequences or 1))
        self._processors = transformers.LogitsProcessorList(processors)
        wants_scores = config.return_dict_in_generate and config.output_scores
        self.scores: list[torch.Tensor] | None = [] if wants_scores else None
        if wants_scores and config.do_sample:
            self._options["max_kept"] = 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        scores = self._processors(input_ids, scores)
        self._options["offset"] = self._step
        result = self._sampler.sample(scores, **self._options)
        self._step += 1
        if self.scores is not None:
            self.scores.append(self._warped(scores, [kept.cutoff for kept in result.kept]))
        return torch.full_like(scores, -math.inf).scatter_(1, result.token_ids[:, None], 0.0)

    def _warped(self, scores: torch.Tensor, cutoffs: list[float]) -> torch.Tensor:
        """What output_scores would hold had transformers applied the warpers."""
        if cutoffs:
            dropped = scores < scores.new_tensor(cutoffs)[:, None]
            temperature: Any = self._options.get("temperature", 1.0)
            scores = scores.masked_fill(dropped, -math.inf) / temperature
        return scores.log_softmax(-1) if self._normalize else scores


def _take_warpers(processors: list[Any]) -> Options:
    """Removes from the list's end what the sampler can do, and returns that as its options."""
    options: Any = {}
    for kind, name in reversed(_WARPERS):
        if (
            processors
            and type(processors[-1]) is kind
            and getattr(processors[-1], "min_tokens_to_keep", 1) == 1
            and getattr(processors[-1], "filter_value", -math.inf) == -math.inf
        ):
            options[name] = getattr(processors.pop(), name)
    taken: Options = options
    return taken


def _seeds(seed: Any, sequences: int, per_prompt: int) -> Options:
    seed = seed.tolist() if hasattr(seed, "tolist") else seed
    if not isinstance(seed, Sequence):
        return {"seed": secrets.randbits(64) if seed is None else seed}
    if len(seed) == sequences:
        return {"seed": seed}
    if len(seed) * per_prompt != sequences:
        raise InvalidArgumentError(
            f"seed: {len(seed)} entries for {sequences // per_prompt} prompts and {sequences} "
            "sequences; give one seed, or one for each of either"
        )
    return {
        "seed": [one for one in seed for _ in range(per_prompt)],
        "stream": [*range(per_prompt)] * len(seed),
    }
