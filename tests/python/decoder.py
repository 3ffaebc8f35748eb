"""A small decoder with random weights, for GPU tests and benchmarks that have no model to load."""

from __future__ import annotations

from collections.abc import Callable

import torch

WIDTH = 256


class Decoder:
    """A recurrent model whose bf16 logits have a language model's spread."""

    def __init__(self, vocab: int, device: str = "cuda") -> None:
        generator = torch.Generator(device).manual_seed(0)

        def weights(rows: int, scale: float) -> torch.Tensor:
            return (torch.randn(rows, WIDTH, generator=generator, device=device) * scale).bfloat16()

        self._embedding = weights(vocab, 1)
        self._recurrence = weights(WIDTH, WIDTH**-0.5)
        self._head = weights(vocab, 4 * WIDTH**-0.5)

    def decode(
        self, rows: int, steps: int, choose: Callable[[torch.Tensor, int], torch.Tensor]
    ) -> torch.Tensor:
        """[rows, steps] tokens, each step's from choose(logits, step)."""
        tokens = [torch.arange(rows, device=self._head.device)]
        state = self._head.new_zeros(rows, WIDTH)
        with torch.inference_mode():
            for step in range(steps):
                state = torch.tanh(self._embedding[tokens[-1]] + state @ self._recurrence)
                tokens.append(choose(state @ self._head.T, step))
        return torch.stack(tokens[1:], dim=1)
