"""What an in-process sampler needs of each array library, none of which it ever imports."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core import libcuda
from tokendraw._core.errors import InvalidArgumentError
from tokendraw._core.logits import Array, dtype_name
from tokendraw._core.torch_cuda import current_stream

# A device is a GPU's index, or one of these.
HOST = -1
UNSUPPORTED = -2

# Makes an uninitialised dense array of one or two dimensions, given its dtype's name.
Empty = Callable[[tuple[int, ...], str], Array]


class Arrays:
    """NumPy's arrays. The other libraries override what they do differently."""

    def device_of(self, array: Array) -> int:
        return HOST

    def export(self, array: Array) -> Any:
        """`array` as the binding takes it."""
        dtype = array.dtype
        if dtype_name(dtype) == "bfloat16":
            return array.astype(np.float32)  # NumPy cannot export it, and widening is exact
        if dtype.isnative and array.flags.aligned:
            return array
        return array.astype(dtype.newbyteorder("="))

    def export_to(self, array: Array, device: int) -> Any:
        """The binding reads the host and `device`, so an array elsewhere is copied first."""
        if self.device_of(array) in (device, HOST):
            return self.export(array)
        return Arrays.export(self, self.to_numpy(array))

    def with_dense_rows(self, array: Array) -> Array:
        """Copies unless each row is contiguous and begins after the end of the one before."""
        if array.flags.c_contiguous or _has_dense_rows(array.shape, array.strides, array.itemsize):
            return array
        return array.copy(order="C")

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def allocator(self, like: Array, device: int) -> Empty:
        return np.empty

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def stream(self, device: int) -> int:
        return 0

    def is_capturing(self, device: int) -> bool:
        return False

    def after_launch(self, device: int) -> None:
        """Runs while the call's arrays are still alive."""


class _TorchArrays(Arrays):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # Tensor.__dlpack__ is many times slower, and synchronises streams.
        self.export = torch.utils.dlpack.to_dlpack  # type: ignore[method-assign]
        # Inductor's generated code allocates through these private functions, which take a fifth
        # of the time of torch.empty.
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        self._empty_on_host = self._wrap(getattr(guards, "_empty_strided_cpu", None))
        self._empty_on_current_gpu = self._wrap(getattr(guards, "_empty_strided_cuda", None))

    def device_of(self, array: Array) -> int:
        return array.get_device() if array.is_cuda else HOST if array.is_cpu else UNSUPPORTED

    def export_to(self, array: Array, device: int) -> Any:
        if array.get_device() != device and not array.is_cpu:
            array = array.to("cpu" if device == HOST else device)
        return self.export(array)

    def with_dense_rows(self, array: Array) -> Array:
        if array.is_contiguous() or _has_dense_rows(array.shape, array.stride(), 1):
            return array
        return array.contiguous()

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self._torch, dtype))

    def allocator(self, like: Array, device: int) -> Empty:
        if device == HOST and self._empty_on_host:
            return self._empty_on_host
        if self._empty_on_current_gpu and device == self._torch._C._cuda_getDevice():
            return self._empty_on_current_gpu
        return lambda shape, dtype: like.new_empty(shape, dtype=getattr(self._torch, dtype))

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.cpu())

    def stream(self, device: int) -> int:
        return 0 if device == HOST else current_stream(device)

    def is_capturing(self, device: int) -> bool:
        return device != HOST and self._torch.cuda.is_current_stream_capturing()

    def _wrap(self, empty_strided: Any) -> Empty | None:
        dtypes = vars(self._torch)

        def empty(shape: tuple[int, ...], dtype: str) -> Array:
            return empty_strided(shape, (1,) if len(shape) == 1 else (shape[1], 1), dtypes[dtype])

        return empty if empty_strided else None


class _CupyArrays(Arrays):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def device_of(self, array: Array) -> int:
        return int(array.device.id)

    def export(self, array: Array) -> Any:
        # -1 asks for no synchronisation, which the current stream does not need.
        return array.__dlpack__(stream=-1)

    def allocator(self, like: Array, device: int) -> Empty:
        def empty(shape: tuple[int, ...], dtype: str) -> Array:
            with like.device:
                return self._cupy.empty(shape, dtype)

        return empty

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.get())

    def stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)

    def is_capturing(self, device: int) -> bool:
        return bool(self._cupy.cuda.get_current_stream(device).is_capturing())


class _JaxArrays(Arrays):
    """JAX lends out no stream that its computations and its allocator follow.

    A call therefore waits for its inputs, runs on CUDA's default stream, and waits for that.
    """

    _DLPACK_CPU, _DLPACK_CUDA = 1, 2

    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def device_of(self, array: Array) -> int:
        if isinstance(array, self._jax.core.Tracer) or len(array.devices()) > 1:
            raise InvalidArgumentError("a JAX array must be on one device, and outside jax.jit")
        kind, index = array.__dlpack_device__()
        return {self._DLPACK_CPU: HOST, self._DLPACK_CUDA: int(index)}.get(kind, UNSUPPORTED)

    def export(self, array: Array) -> Any:
        return _Held(array.block_until_ready())

    def with_dense_rows(self, array: Array) -> Array:
        return array

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(self._available(dtype))

    def allocator(self, like: Array, device: int) -> Empty:
        (place,) = like.devices()
        zeros = self._jax.numpy.zeros
        return lambda shape, dtype: zeros(shape, self._available(dtype), device=place)

    def after_launch(self, device: int) -> None:
        if device != HOST:
            libcuda.device(device).call("cuStreamSynchronize", None)

    def _available(self, dtype: str) -> Any:
        """Has 32 bits in place of 64, unless jax_enable_x64 is set."""
        return self._jax.dtypes.canonicalize_dtype(np.dtype(dtype))


class _Held:
    """Keeps an array alive after the binding has let go of it, which a capsule would not."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __dlpack__(self, **_: object) -> Any:
        return self._array.__dlpack__()


def _has_dense_rows(shape: tuple[int, ...], strides: tuple[int, ...], item: int) -> bool:
    return len(shape) == 2 and strides[1] == item and strides[0] >= shape[1] * item


_LIBRARIES: dict[str, tuple[str, Callable[[Any], Arrays]]] = {
    "numpy": ("ndarray", lambda _: Arrays()),
    "torch": ("Tensor", _TorchArrays),
    "cupy": ("ndarray", _CupyArrays),
    "jax": ("Array", _JaxArrays),
}


class _ArraysByType(dict[type, Arrays | None]):
    def __missing__(self, kind: type) -> Arrays | None:
        found = None
        for name, (array_type, make) in _LIBRARIES.items():
            library = sys.modules.get(name)
            if library is not None and issubclass(kind, getattr(library, array_type)):
                found = make(library)
        return self.setdefault(kind, found)


# The library whose arrays have a type, or None for a type that is not an array's.
ARRAYS = _ArraysByType()
