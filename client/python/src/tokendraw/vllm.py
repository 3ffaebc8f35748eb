"""A shorter name for tokendraw.engines.vllm."""

from tokendraw.engines.vllm import Worker, install

__all__ = ["Worker", "install"]
