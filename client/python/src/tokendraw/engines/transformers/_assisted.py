"""Assisted decoding. A draft is kept where it equals the draw, so it never changes the text."""

from __future__ import annotations

from typing import Any

import transformers

from tokendraw._core.result import Sampler
from tokendraw.engines.transformers._options import at_step


class DraftDraw(transformers.LogitsProcessor):
    """Makes the assistant draw with the random numbers that the model will use."""

    def __init__(self, sampler: Sampler, options: dict[str, Any], prompt_length: int) -> None:
        self._sampler = sampler
        self._options = options | {"check": False}
        self._prompt_length = prompt_length

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        options = at_step(self._options, input_ids, self._prompt_length)
        tokens = self._sampler.sample(scores, **options).token_ids.clamp(min=0)
        # The other scores stay, because the assistant stops drafting when they show it unsure.
        return scores.scatter(1, tokens[:, None], scores.amax(-1, keepdim=True) + 0.01)


class WithDraftProcessors:
    """Stands in for the model, whose loop would hand its own processors to the drafter."""

    def __init__(self, model: Any, processors: list[Any]) -> None:
        self._model = model
        self._processors = transformers.LogitsProcessorList(processors)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model(*args, **kwargs)

    def _get_candidate_generator(self, **kwargs: Any) -> Any:
        kwargs["logits_processor"] = self._processors
        return self._model._get_candidate_generator(**kwargs)
