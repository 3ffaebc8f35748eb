"""Logs failed rows without waiting for the GPU, so there a step or two late."""

from __future__ import annotations

import logging

import torch

_logger = logging.getLogger("tokendraw.sglang")


class FailureLog:
    def __init__(self, device: torch.device) -> None:
        # SGLang may sample both inside and outside inference mode.
        with torch.inference_mode(False):
            self._count = torch.zeros((), dtype=torch.int64, device=device)
            self._copy = torch.zeros(
                (), dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda"
            )
        self._logged = 0

    def note(self, tokens: torch.Tensor) -> None:
        self._count += (tokens < 0).sum()
        self._copy.copy_(self._count, non_blocking=True)
        if (count := int(self._copy)) > self._logged:
            _logger.error(
                "tokendraw: %d rows got token 0, because their logits hold a NaN or allow no token",
                count - self._logged,
            )
            self._logged = count
