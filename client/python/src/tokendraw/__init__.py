"""Exact, reproducible token sampling.

client = tokendraw.Client("localhost:50051")
tokens = client.sample(logits, top_k=50, top_p=0.9, seed=7, offset=step).token_ids
"""

from tokendraw._async_client import AsyncClient, AsyncStream
from tokendraw._client import Client, Step, Stream
from tokendraw._cuda_sampler import CudaSampler
from tokendraw._errors import Error, InvalidArgumentError
from tokendraw._options import Options
from tokendraw._result import Kept, Logprobs, Result, RowError, Sampler
from tokendraw._tls import Tls

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Client",
    "CudaSampler",
    "Error",
    "InvalidArgumentError",
    "Kept",
    "Logprobs",
    "Options",
    "Result",
    "RowError",
    "Sampler",
    "Step",
    "Stream",
    "Tls",
]
