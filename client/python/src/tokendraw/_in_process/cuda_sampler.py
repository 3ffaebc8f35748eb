"""Sampling in the caller's process, through libtokendraw.so."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import weakref
from typing import TYPE_CHECKING

from grpc import StatusCode

from tokendraw._core.batch import Batch
from tokendraw._core.errors import Error, InvalidArgumentError
from tokendraw._core.logits import Array, Logits
from tokendraw._core.options import Options
from tokendraw._core.result import Result, RowError
from tokendraw._core.torch_cuda import current_stream
from tokendraw._in_process import capi
from tokendraw._in_process.cuda_inputs import CudaInputs
from tokendraw._in_process.cuda_outputs import CudaOutputs

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_FIRST_OUTPUTS = 256


class CudaSampler:
    """Samples CUDA tensors on PyTorch's current stream, with the tokens that a server would give.

    Args:
        library: The path of libtokendraw.so. By default $TOKENDRAW_LIBRARY, or the one in the
            bundle whose bin folder is on PATH, or the one that the system's loader finds.
    """

    def __init__(self, library: str | os.PathLike[str] | None = None) -> None:
        self._library = capi.Library(library)
        self._lock = threading.Lock()
        self._natives: dict[int, _Native] | None = {}

    def sample(self, logits: Array, **options: Unpack[Options]) -> Result:
        """As Client.sample(). It waits for the GPU to look for row errors, unless check=False."""
        matrix = Logits(logits)
        if not matrix.on_gpu:
            raise InvalidArgumentError(
                "CudaSampler takes CUDA tensors: pass logits.cuda(), or use a Client"
            )
        if sys.modules["torch"].cuda.is_current_stream_capturing():
            raise Error(
                "a CUDA graph would repeat this call's random numbers at every replay: sample "
                "after the replay, or use the C library's device parameters",
                StatusCode.FAILED_PRECONDITION,
            )
        batch = Batch(matrix, options)
        inputs = CudaInputs(batch)
        outputs = CudaOutputs(batch, inputs)
        device = matrix.device.index
        native = self._native(device, batch.outputs, inputs.control_bytes)
        if status := self._library.sample(native.handle, inputs.struct, current_stream(device)):
            raise self._library.error(status)
        result = outputs.result()
        if batch.check and result.errors:
            raise RowError(result)
        return result

    def close(self) -> None:
        """Frees the sampler's memory, once the GPU is done with it."""
        self._natives = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _native(self, device: int, outputs: int, control_bytes: int) -> _Native:
        with self._lock:
            if self._natives is None:
                raise Error("the sampler is closed", StatusCode.CANCELLED)
            native = self._natives.get(device)
            if native is None or outputs > native.outputs or control_bytes > native.control_bytes:
                # Twice what is needed, since histories grow a little at every step.
                outputs = max(2 * outputs, native.outputs if native else _FIRST_OUTPUTS)
                control_bytes = max(2 * control_bytes, native.control_bytes if native else 0)
                native = _Native(self._library, device, outputs, control_bytes)
                self._natives[device] = native
            return native


class _Native:
    """A tokendraw_sampler, destroyed when no call refers to it any more."""

    def __init__(
        self, library: capi.Library, device: int, outputs: int, control_bytes: int
    ) -> None:
        self.outputs, self.control_bytes = outputs, control_bytes
        self.handle = ctypes.c_void_p()
        options = capi.Options(
            ctypes.sizeof(capi.Options),
            device=device,
            max_outputs=outputs,
            max_control_bytes=control_bytes,
        )
        if status := library.create(options, ctypes.byref(self.handle)):
            raise library.error(status)
        weakref.finalize(self, library.destroy, self.handle).atexit = False
