"""What generate() reports beside the model's output."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from tokendraw._core.errors import InvalidArgumentError
from tokendraw._core.result import Logprobs


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of the decode loop. Whisper makes one for each window and each fallback."""

    sequences: list[int]
    """Which of the call's sequences each row is."""
    token_ids: torch.Tensor
    """[rows, steps], the new tokens."""
    logprobs: Logprobs | None
    """Each array is [rows, steps, ...], and 0 once its row has finished."""


@dataclass(frozen=True, eq=False)
class Draws:
    """The seed of a generate() call, and the log-probabilities of its tokens."""

    seed: int | list[int] | None
    """Passing this as `seed` repeats the call. None if a call without one drew nothing."""
    passes: list[Pass]

    @property
    def logprobs(self) -> Logprobs | None:
        """Those of the only pass."""
        if len(self.passes) != 1:
            raise InvalidArgumentError(f"the model decoded {len(self.passes)} times: read `passes`")
        return self.passes[0].logprobs
