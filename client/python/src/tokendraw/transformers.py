"""A shorter name for tokendraw.engines.transformers."""

from tokendraw.engines.transformers import DrawProcessor, Draws, Pass, generate

__all__ = ["DrawProcessor", "Draws", "Pass", "generate"]
