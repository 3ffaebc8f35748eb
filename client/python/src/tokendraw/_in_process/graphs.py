"""Why a CUDA graph could not replay a call correctly."""

from __future__ import annotations

from typing import Any

from tokendraw._core.arrays import ARRAYS
from tokendraw._core.settings import Settings


def capture_obstacle(options: dict[str, Any], settings: Settings, device: int) -> str | None:
    offset, temperature = options.get("offset"), options.get("temperature")
    if offset is not None or type(temperature) not in (int, float) or temperature != 0:
        arrays = ARRAYS[type(offset)]
        if arrays is None or arrays.device_of(offset) != device:
            return (
                "a CUDA graph would repeat this call's random numbers at every replay, because its "
                "offset is a constant: pass offset as an array on the GPU, and advance that"
            )
        if options.get("seed") is None:
            return "a CUDA graph cannot pick a fresh seed at every replay: pass seed"
    if settings.check or settings.kept:
        return "a CUDA graph cannot wait for the GPU: pass check=False, and do not ask for kept"
    return None
