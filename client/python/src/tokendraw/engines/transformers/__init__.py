"""Hugging Face transformers, with tokendraw choosing the tokens."""

from tokendraw.engines.transformers._generate import generate
from tokendraw.engines.transformers._processor import DrawProcessor
from tokendraw.engines.transformers._report import Draws, Pass

__all__ = ["DrawProcessor", "Draws", "Pass", "generate"]
