"""Exact, reproducible token sampling.

client = tokendraw.Client("localhost:50051")
tokens = client.sample(logits, top_k=50, top_p=0.9, seed=7, offset=step).token_ids
"""

from tokendraw._core.errors import Error, InvalidArgumentError
from tokendraw._core.options import Options
from tokendraw._core.result import Kept, Logprobs, Result, RowError, Sampler
from tokendraw._core.scores import Scores
from tokendraw._in_process.samplers import CpuSampler, CudaSampler
from tokendraw._remote.async_client import AsyncClient, AsyncStream
from tokendraw._remote.client import Client, Step, Stream
from tokendraw._remote.tls import Tls

__version__ = "0.2.0"

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Client",
    "CpuSampler",
    "CudaSampler",
    "Error",
    "InvalidArgumentError",
    "Kept",
    "Logprobs",
    "Options",
    "Result",
    "RowError",
    "Sampler",
    "Scores",
    "Step",
    "Stream",
    "Tls",
]
