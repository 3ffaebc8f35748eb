"""transformers hides the tokenizer, the streamer and the assistant from a custom decoding method.

It then lacks them itself, for stop strings and token healing, before that method is called.
"""

from __future__ import annotations

import functools
from typing import Any

import transformers


class BuiltInLike:
    """A custom decoding method that gets what a built-in one gets."""


@functools.cache
def pass_on_mode_arguments() -> None:
    """Wraps the method that hides them. Calls without a BuiltInLike are as they were."""
    mixin: Any = transformers.GenerationMixin
    extract: Any = getattr(mixin, "_extract_generation_mode_kwargs", None)
    if extract is None:
        return

    @functools.wraps(extract)
    def extract_all(model: Any, custom_generate: Any, *args: Any, **kwargs: Any) -> Any:
        method = None if isinstance(custom_generate, BuiltInLike) else custom_generate
        return extract(model, method, *args, **kwargs)

    mixin._extract_generation_mode_kwargs = extract_all
