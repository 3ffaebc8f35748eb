"""Sampling in the caller's process. A decode loop pays for every line of sample() at each step."""

from __future__ import annotations

import itertools
import operator
import os
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
from grpc import StatusCode

from tokendraw._core.drafts import flatten
from tokendraw._core.errors import (
    CONVERSION_ERRORS,
    STATUS_BY_NUMBER,
    Error,
    InvalidArgumentError,
    error_for,
)
from tokendraw._core.host_values import read_seed
from tokendraw._core.logits import Array, as_matrix, is_compiling, wire_dtype
from tokendraw._core.options import Options
from tokendraw._core.result import Result, RowError, fold
from tokendraw._core.scores import Scores, Scoring
from tokendraw._core.settings import Settings
from tokendraw._in_process.arrays import ARRAYS, HOST, UNSUPPORTED, Arrays
from tokendraw._in_process.binding import load_binding
from tokendraw._in_process.graphs import check_capture
from tokendraw._in_process.inputs import input_columns
from tokendraw._in_process.outputs import kept_of, listed_kept, output_layout, result_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Flags of the binding. With the second it sorts the top N and fills in failed outputs.
_PROBABILITIES = 1
_TIDY_RESULTS = 32
# The library's limit for one call.
_MAX_OUTPUTS = 1 << 20

# A PyTorch operator cannot take an object, so compiled code names its sampler by number.
SAMPLERS: weakref.WeakValueDictionary[int, InProcessSampler] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class InProcessSampler:
    """Everything of CudaSampler and CpuSampler but the devices that they accept."""

    def __init__(self, library: str | os.PathLike[str] | None, threads: int) -> None:
        self._binding = load_binding(library)
        self._threads = threads
        self._natives: dict[int, Any] | None = {}
        self._number = next(_numbers)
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
        scoring = Scoring(logits, token_ids)
        results = [self.sample(rows, **options) for rows, options in scoring.calls(_MAX_OUTPUTS)]
        return scoring.scores(results, check)

    def close(self) -> None:
        """Frees the sampler's memory and threads, once the calls that use them are done."""
        self._natives = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_device(self, device: int) -> None:
        raise NotImplementedError

    def _run(self, logits: Array, options: Any) -> tuple[Result, dict[str, Array]]:
        arrays: Any = ARRAYS[type(logits)]
        device = arrays.device_of(logits) if arrays else UNSUPPORTED
        self._check_device(device)
        if isinstance(logits, np.ma.MaskedArray):
            logits = logits.filled(-np.inf)
        wire_dtype(logits.dtype)
        grid = None
        if "drafts" in options:
            logits, grid = flatten(logits, options)
        logits, rows, vocab = as_matrix(logits)
        settings = Settings(options, rows, vocab)
        check_capture(options, settings, arrays, device)
        seed = options.get("seed")
        if type(seed) is not int and ARRAYS[type(seed)] is None:
            seed = options["seed"] = _host_seed(seed)
        columns = input_columns(options, device, rows, vocab, settings.outputs)
        outputs = self._launch(arrays, device, logits, vocab, settings, columns)
        result = result_of(outputs, seed)
        if grid:
            fold(result, grid)
        if settings.kept:
            result.kept = kept_of(outputs, arrays)
        if settings.check and result.errors:
            raise RowError(result)
        return result, outputs

    def _launch(
        self,
        arrays: Arrays,
        device: int,
        logits: Array,
        vocab: int,
        settings: Settings,
        columns: dict[str, Any],
    ) -> dict[str, Array]:
        export, empty = arrays.export, arrays.allocator(logits, device)
        outputs = {}
        for name, (shape, dtype) in output_layout(settings, vocab).items():
            outputs[name] = array = empty(shape, dtype)
            if shape[-1]:
                columns[name] = export(array)
        scratch = []

        def allocate(size: int) -> Any:
            scratch.append(export(empty((size,), "uint8")))
            return scratch[-1]

        try:
            self._native(device).sample(
                export(arrays.with_dense_rows(logits)),
                columns,
                _TIDY_RESULTS | _PROBABILITIES if settings.probabilities else _TIDY_RESULTS,
                settings.num_samples or 1,
                listed_kept(settings, vocab) if settings.kept else 0,
                settings.logprobs,
                settings.top_logprobs,
                arrays.stream(device),
                allocate,
            )
        except self._binding.Failure as failure:
            number, message = failure.args
            raise error_for(STATUS_BY_NUMBER.get(number, StatusCode.UNKNOWN), message) from None
        arrays.after_launch(device)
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

    def __init__(self, library: str | os.PathLike[str] | None = None) -> None:
        super().__init__(library, threads=0)

    def _check_device(self, device: int) -> None:
        if device < 0:
            raise InvalidArgumentError(
                "CudaSampler takes CUDA tensors, or CUDA arrays of CuPy or JAX: "
                "pass logits.cuda(), or use a CpuSampler"
            )


class CpuSampler(InProcessSampler):
    """Samples host arrays of NumPy, PyTorch or JAX, with the tokens that a server would give.

    It needs no GPU or driver. Any number of threads may share one sampler.

    Args:
        threads: How many threads share the rows of a batch. By default one for each core.
        library: As for CudaSampler.
    """

    def __init__(
        self, threads: int | None = None, *, library: str | os.PathLike[str] | None = None
    ) -> None:
        if threads is not None and not 1 <= operator.index(threads) < 2**31:
            raise InvalidArgumentError(f"threads must be at least 1, or None, not {threads}")
        super().__init__(library, operator.index(threads or 0))

    def _check_device(self, device: int) -> None:
        if device != HOST:
            raise InvalidArgumentError(
                "CpuSampler takes arrays of NumPy, PyTorch or JAX in host memory: "
                "pass logits.cpu() or numpy.array(values, numpy.float32), or use a CudaSampler"
            )


def _host_seed(seed: Any) -> int | list[int]:
    try:
        return read_seed(seed)
    except CONVERSION_ERRORS as error:
        raise InvalidArgumentError(f"seed: {error}") from None
