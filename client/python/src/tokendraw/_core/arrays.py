"""What the samplers need of each array library, none of which they ever import."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core import libcuda, pytorch
from tokendraw._core.parameters import PARAMETER_DTYPES

# An array of NumPy, PyTorch, CuPy or JAX. Naming them would make type checkers need them all.
Array = Any
# Makes an uninitialised dense array of one or two dimensions, given its dtype's name.
Empty = Callable[[tuple[int, ...], str], Array]

# A device is a GPU's index, or one of these.
HOST = -1
UNSUPPORTED = -2


# Cached, because spelling out a NumPy dtype's name takes microseconds.
@functools.cache
def dtype_name(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


class Arrays:
    """NumPy's arrays. The other libraries override what they do differently."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def plain(self, array: Array) -> Array:
        """An array whose memory holds the values, or else a TypeError. The rest take only such."""
        if type(array) is self.module.ndarray:
            return array
        if np.ma.is_masked(array):
            raise TypeError("a MaskedArray hides some values; call filled()")
        return self.module.asarray(array)

    def device_of(self, array: Array) -> int:
        return HOST

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def with_dense_rows(self, array: Array) -> Array:
        """Copies unless each row is contiguous and begins after the end of the one before."""
        if array.flags.c_contiguous or _has_dense_rows(array.shape, array.strides, array.itemsize):
            return array
        return array.copy(order="C")

    def to_numpy(self, array: Array) -> NDArray[Any]:
        """Aligned, in the machine's byte order, and with bfloat16 widened, which is exact."""
        dtype = array.dtype
        if dtype_name(dtype) == "bfloat16":
            return np.asarray(array, np.float32)
        host = np.asarray(array)
        if dtype.isnative and host.flags.aligned:
            return host
        return host.astype(dtype.newbyteorder("="))

    def from_numpy(self, values: NDArray[Any], like: Array) -> Array:
        return values

    # `array` as the binding takes it.
    export: Callable[..., Any] = to_numpy

    def export_to(self, array: Array, device: int) -> Any:
        """The binding reads the host and `device`, so an array elsewhere is copied first."""
        if self.device_of(array) in (device, HOST):
            return self.export(array)
        return self.to_numpy(array)

    def export_ready(self, options: Any, device: int) -> dict[str, Any]:
        """A short cut: exports the parameters' arrays that need no conversion."""
        columns, array_type, dtypes = {}, self.module.ndarray, PARAMETER_DTYPES
        for name, value in options.items():
            if type(value) is array_type and dtype_name(value.dtype) in dtypes.get(name, ()):
                columns[name] = self.export_to(value, device)
        return columns

    def allocator(self, like: Array, device: int) -> Empty:
        return np.empty

    def stream(self, device: int) -> int:
        return 0

    def is_capturing(self, device: int) -> bool:
        return False

    def finish(self, results: dict[str, Array], like: Array, device: int) -> None:
        """Runs after a launch, while the call's arrays are still alive."""


class _TorchArrays(Arrays):
    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        self._tensor = torch.Tensor
        self._parameter_dtypes = {
            name: set(map(vars(torch).get, dtypes)) for name, dtypes in PARAMETER_DTYPES.items()
        }
        # Tensor.__dlpack__ is many times slower, and synchronises streams.
        self.export = torch.utils.dlpack.to_dlpack
        # Inductor's generated code allocates through these private functions, which take a fifth
        # of the time of torch.empty.
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        self._empty_on_host = self._wrap(getattr(guards, "_empty_strided_cpu", None))
        self._empty_on_current_gpu = self._wrap(getattr(guards, "_empty_strided_cuda", None))

    def plain(self, array: Array) -> Array:
        try:
            is_simple = type(array) is self._tensor and not (array.is_neg() or array.is_nested)
            # Without memory, the address is only the view's offset, which is far below 2^40.
            if is_simple and ((at := array.data_ptr()) >> 40 or at > 8 * array.storage_offset()):
                return array
        except RuntimeError:
            pass
        return pytorch.resolved(array)

    def device_of(self, array: Array) -> int:
        return array.get_device() if array.is_cuda else HOST if array.is_cpu else UNSUPPORTED

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self.module, dtype))

    def with_dense_rows(self, array: Array) -> Array:
        if array.is_contiguous() or _has_dense_rows(array.shape, array.stride(), 1):
            return array
        return array.contiguous()

    def to_numpy(self, array: Array) -> NDArray[Any]:
        host = array.detach().cpu()
        return np.asarray((host.float() if host.dtype is self.module.bfloat16 else host).numpy())

    def from_numpy(self, values: NDArray[Any], like: Array) -> Array:
        tensor = self.module.from_numpy(values)
        # CUDA has read pageable memory by the time it returns, so there is nothing to wait for.
        return tensor if like.is_cpu else tensor.to(like.device, non_blocking=like.is_cuda)

    def export_to(self, array: Array, device: int) -> Any:
        if array.is_cpu or (array.is_cuda and array.get_device() == device):
            return self.export(array)
        return self.export(array.to("cpu" if device == HOST else device))

    def export_ready(self, options: Any, device: int) -> dict[str, Any]:
        columns, tensor, export, dtypes = {}, self._tensor, self.export, self._parameter_dtypes
        for name, array in options.items():
            if type(array) is tensor and name in dtypes and array.dtype in dtypes[name]:
                try:
                    is_here = array.data_ptr() >> 40 and array.get_device() == device
                    if is_here and not array.is_neg():
                        columns[name] = export(array)
                except RuntimeError:
                    continue  # plain() says what is wrong with it
        return columns

    def allocator(self, like: Array, device: int) -> Empty:
        if device == HOST and self._empty_on_host:
            return self._empty_on_host
        if self._empty_on_current_gpu and device == self.module._C._cuda_getDevice():
            return self._empty_on_current_gpu
        return lambda shape, dtype: like.new_empty(shape, dtype=getattr(self.module, dtype))

    def stream(self, device: int) -> int:
        return 0 if device == HOST else pytorch.current_stream(device)

    def is_capturing(self, device: int) -> bool:
        return bool(self.module.cuda.is_current_stream_capturing())

    def _wrap(self, empty_strided: Any) -> Empty | None:
        dtypes = vars(self.module)

        def empty(shape: tuple[int, ...], dtype: str) -> Array:
            return empty_strided(shape, (1,) if len(shape) == 1 else (shape[1], 1), dtypes[dtype])

        return empty if empty_strided else None


class _CupyArrays(Arrays):
    def device_of(self, array: Array) -> int:
        return int(array.device.id)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return super().to_numpy(array.get())

    def from_numpy(self, values: NDArray[Any], like: Array) -> Array:
        with like.device:
            return self.module.asarray(values)

    def export(self, array: Array) -> Any:
        # -1 asks for no synchronisation, which the current stream does not need.
        return array.__dlpack__(stream=-1)

    def allocator(self, like: Array, device: int) -> Empty:
        def empty(shape: tuple[int, ...], dtype: str) -> Array:
            with like.device:
                return self.module.empty(shape, dtype)

        return empty

    def stream(self, device: int) -> int:
        return int(self.module.cuda.get_current_stream(device).ptr)

    def is_capturing(self, device: int) -> bool:
        return bool(self.module.cuda.get_current_stream(device).is_capturing())


class _JaxArrays(Arrays):
    """JAX lends out no stream, and its arrays must never change.

    A call therefore waits for its inputs, runs on CUDA's default stream, writes to memory of its
    own, waits again, and only then gives the results to JAX.
    """

    def __init__(self, jax: Any) -> None:
        super().__init__(jax.numpy)
        self._jax = jax

    def plain(self, array: Array) -> Array:
        is_traced = isinstance(array, self._jax.core.Tracer)
        if is_traced or array.is_deleted() or len(array.devices()) > 1:
            raise TypeError("a JAX array must be on one device, not deleted, and outside jax.jit")
        return array

    def device_of(self, array: Array) -> int:
        kind, index = array.__dlpack_device__()  # DLPack numbers the CPU 1, and CUDA 2
        return {1: HOST, 2: int(index)}.get(kind, UNSUPPORTED)

    def cast(self, array: Array, dtype: str) -> Array:
        # Has 32 bits in place of 64, unless jax_enable_x64 is set.
        return array.astype(self._jax.dtypes.canonicalize_dtype(np.dtype(dtype)))

    def with_dense_rows(self, array: Array) -> Array:
        return array

    def from_numpy(self, values: NDArray[Any], like: Array) -> Array:
        return self._jax.device_put(values, *like.devices())

    def export(self, array: Array) -> Any:
        return array if type(array) is np.ndarray else array.block_until_ready()

    def allocator(self, like: Array, device: int) -> Empty:
        return np.empty if device == HOST else libcuda.device(device).managed_array

    def finish(self, results: dict[str, Array], like: Array, device: int) -> None:
        if device != HOST:
            libcuda.device(device).call("cuStreamSynchronize", None)
        for name, values in results.items():
            results[name] = self.from_numpy(values if device == HOST else values.copy(), like)


def _has_dense_rows(shape: tuple[int, ...], strides: tuple[int, ...], item: int) -> bool:
    return len(shape) == 2 and strides[1] == item and strides[0] >= shape[1] * item


NUMPY = Arrays(np)
_LIBRARIES = {
    "torch": (attrgetter("Tensor"), _TorchArrays),
    "cupy": (attrgetter("ndarray"), _CupyArrays),
    "jax": (attrgetter("Array", "core.Tracer"), _JaxArrays),
}


class _ArraysByType(dict[type, Arrays | None]):
    def __missing__(self, kind: type) -> Arrays | None:
        found = NUMPY if hasattr(kind, "__array__") else None
        for name, (types_of, make) in _LIBRARIES.items():
            library = sys.modules.get(name)
            if library is not None and issubclass(kind, types_of(library)):
                found = make(library)
        return self.setdefault(kind, found)


# The library of a type's arrays, or None. NumPy stands for whatever else it can convert.
ARRAYS = _ArraysByType()


def as_array(value: Any) -> tuple[Arrays | None, Any]:
    """A library and its plain array of numbers, or else None and the value as Python holds it."""
    arrays = ARRAYS[type(value)]
    if arrays is None:
        return None, value
    value = arrays.plain(value)
    if arrays is NUMPY and value.dtype.kind in "OUT":  # objects and strings
        return None, value.tolist()
    return arrays, value
