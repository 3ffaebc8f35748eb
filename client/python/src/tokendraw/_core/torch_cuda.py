"""PyTorch's current CUDA stream, as a number that C functions take."""

from __future__ import annotations

import sys


def current_stream(device_index: int) -> int:
    torch = sys.modules["torch"]
    # The private call, which Triton's launcher uses too, skips building a Stream object.
    if raw := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return int(raw(device_index))
    return int(torch.cuda.current_stream(device_index).cuda_stream)
