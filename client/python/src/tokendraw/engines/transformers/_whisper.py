"""Which clips Whisper is decoding. It drops those that have ended, and retries only some."""

from __future__ import annotations

import inspect
from typing import Any

import transformers

from tokendraw._core.errors import InvalidArgumentError
from tokendraw.engines.transformers._options import Batch


def is_whisper(model: Any) -> bool:
    return hasattr(model, "generate_with_fallback")


def current_clips() -> Batch | None:
    """Whisper passes this to no callback, so it is read from the variables of its retry loop."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "generate_with_fallback":
        frame = frame.f_back
    if frame is None:
        return None
    try:
        loop = frame.f_locals
        clips = [loop["batch_idx_map"][row] for row in loop["fallback_index_map"]]
        return Batch(clips, len(loop["seek"]), len(loop["seek"]) // loop["batch_size"])
    except KeyError:
        raise InvalidArgumentError(
            f"tokendraw does not know the Whisper of transformers {transformers.__version__}"
        ) from None
