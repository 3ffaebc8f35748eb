"""A shorter name for tokendraw.engines.sglang."""

from tokendraw.engines.sglang import register

__all__ = ["register"]
