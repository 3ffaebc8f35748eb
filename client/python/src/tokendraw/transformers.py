"""A shorter name for tokendraw.engines.transformers."""

from tokendraw.engines.transformers import generate

__all__ = ["generate"]
