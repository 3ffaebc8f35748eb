"""Sampling in the caller's process. A decode loop pays for every line of sample() at each step."""

from __future__ import annotations

import operator
import os
from typing import TYPE_CHECKING, Any

from grpc import StatusCode

from tokendraw._core.arrays import HOST, Array
from tokendraw._core.batch import Batch
from tokendraw._core.errors import Error, InvalidArgumentError
from tokendraw._core.logits import Logits
from tokendraw._core.options import Options
from tokendraw._core.outputs import kept_of, output_layout, result_of
from tokendraw._core.pytorch import is_compiling, is_sharded
from tokendraw._core.result import Result, RowError
from tokendraw._core.scores import Scores, Scoring
from tokendraw._core.steps import Steps
from tokendraw._in_process.binding import (
    PROBABILITIES,
    REST_FLAGS,
    TIDY_RESULTS,
    error_of,
    load_binding,
)
from tokendraw._in_process.graphs import capture_obstacle
from tokendraw._in_process.registry import NUMBERS, SAMPLERS

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from tokendraw._in_process.shards import ShardedCall

# The library's limit for one call.
_MAX_OUTPUTS = 1 << 20


class InProcessSampler(Steps):
    """Everything of CudaSampler and CpuSampler but the devices that they accept."""

    _devices: range
    _wrong_device: str

    def __init__(self, library: str | os.PathLike[str] | None, threads: int) -> None:
        self._binding = load_binding(library)
        self._threads = threads
        self._natives: dict[int, Any] | None = {}
        self._number = next(NUMBERS)
        SAMPLERS[self._number] = self

    def sample(self, logits: Array, **options: Unpack[Options]) -> Result:
        """As Client.sample(). On a GPU it waits to look for row errors, unless check=False."""
        if is_compiling():
            # The compiler really runs this import, which registers the operator in time.
            from tokendraw._in_process.torch_operator import trace_sample

            return trace_sample(self, logits, options)
        return self._run(logits, options)[0]

    def score(self, logits: Array, token_ids: Any, *, check: bool = True) -> Scores:
        """As Client.score(). On a GPU it waits to look for row errors, unless check=False."""
        if is_compiling():
            from tokendraw._in_process.torch_operator import trace_score

            return trace_score(self, logits, token_ids, check)
        if is_sharded(logits):
            return self._sharded(logits).score(token_ids, check)
        scoring = Scoring(logits, token_ids)
        results = [self._run(rows, options)[0] for rows, options in scoring.calls(_MAX_OUTPUTS)]
        return scoring.scores(results, check)

    def close(self) -> None:
        """Frees the sampler's memory and threads, once the calls that use them are done."""
        self._natives = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, given: Array, options: Any) -> tuple[Result, dict[str, Array]]:
        try:
            logits = Logits(given, options.get("drafts") is not None)
        except InvalidArgumentError:
            # Asked only now, so that plain logits do not pay for it.
            if not is_sharded(given):
                raise
            logits, batch, outputs = self._sharded(given).sample(options)
        else:
            if (device := logits.device) not in self._devices:
                raise InvalidArgumentError(self._wrong_device)
            batch = Batch(logits, options, True)
            # Asking CUDA is the slower test, so it comes second.
            obstacle = device != HOST and capture_obstacle(options, batch, device)
            if obstacle and logits.arrays.is_capturing(device):
                raise Error(obstacle, StatusCode.FAILED_PRECONDITION)
            outputs = self._launch(logits, batch)
        if batch.turn:
            batch.turn.advance(outputs["tokens"])
        result = result_of(outputs, batch.seed, logits.grid)
        if batch.kept:
            result.kept = kept_of(outputs, logits.arrays)
        if batch.check and any(outputs["reasons"].tolist()):
            raise RowError(result)
        return result, outputs

    def _sharded(self, logits: Array) -> ShardedCall:
        from tokendraw._in_process.shards import ShardedCall  # which imports PyTorch

        return ShardedCall(self, logits)

    def _launch(self, logits: Logits, batch: Batch) -> dict[str, Array]:
        arrays, device, columns = logits.arrays, logits.device, batch.columns
        try:
            native = self._native(device)
            export, empty = arrays.export, arrays.allocator(logits.matrix, device)
            outputs = {}
            for name, (shape, dtype) in output_layout(batch).items():
                outputs[name] = array = empty(shape, dtype)
                if shape[-1]:
                    columns[name] = export(array)
            scratch = []

            def allocate(size: int) -> Any:
                scratch.append(export(empty((size,), "uint8")))
                return scratch[-1]

            if batch.outputs:
                rows = export(arrays.with_dense_rows(logits.matrix))
                flags = TIDY_RESULTS | PROBABILITIES * batch.probabilities | REST_FLAGS[batch.rest]
                stream = arrays.stream(device)
                native.sample(rows, columns, flags, batch.logprobs, stream, allocate, batch.vocab)
            arrays.finish(outputs, logits.matrix, device)
        except self._binding.Failure as failure:
            raise error_of(failure) from None
        except MemoryError as error:
            raise Error(f"out of memory: {error}", StatusCode.RESOURCE_EXHAUSTED) from None
        return outputs

    def _native(self, device: int) -> Any:
        natives = self._natives
        if natives is None:
            raise Error("the sampler is closed", StatusCode.CANCELLED)
        if device not in natives:
            # Of threads that race here, all go on with the first one's.
            natives.setdefault(device, self._binding.Sampler(device, self._threads))
        return natives[device]


class CudaSampler(InProcessSampler):
    """Samples CUDA arrays of PyTorch, CuPy or JAX, with the tokens that a server would give.

    The work goes on the current stream. Any number of threads may share one sampler.

    Args:
        library: The path of libtokendraw.so. By default $TOKENDRAW_LIBRARY, or the one in the
            tokendraw-native package, or the one in the bundle whose bin folder is on PATH, or the
            one that the system's loader finds.
    """

    _devices = range(2**31)
    _wrong_device = "CudaSampler takes CUDA tensors: pass logits.cuda(), or use a CpuSampler"

    def __init__(self, library: str | os.PathLike[str] | None = None) -> None:
        super().__init__(library, threads=0)


class CpuSampler(InProcessSampler):
    """Samples host arrays of NumPy, PyTorch or JAX, with the tokens that a server would give.

    It needs no GPU or driver. Any number of threads may share one sampler.

    Args:
        threads: How many threads share the rows of a batch. By default one for each core.
        library: As for CudaSampler.
    """

    _devices = range(HOST, HOST + 1)
    _wrong_device = "CpuSampler takes host arrays: pass logits.cpu(), or use a CudaSampler"

    def __init__(
        self, threads: int | None = None, *, library: str | os.PathLike[str] | None = None
    ) -> None:
        if threads is not None and not 1 <= operator.index(threads) < 2**31:
            raise InvalidArgumentError(f"threads must be at least 1, or None, not {threads}")
        super().__init__(library, operator.index(threads or 0))
