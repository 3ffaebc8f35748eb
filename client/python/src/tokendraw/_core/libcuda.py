"""The few calls of the CUDA driver that shared buffers and JAX arrays need."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from tokendraw._core.errors import Error

EVENT_DISABLE_TIMING = 2
EVENT_INTERPROCESS = 4
HOST_REGISTER_PORTABLE = 1
IPC_HANDLE_BYTES = 64
MEM_ATTACH_GLOBAL = 1
UUID_BYTES = 16

_ARGUMENTS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetUuid": [c_void_p, c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemAllocManaged": [POINTER(c_uint64), c_size_t, c_uint],
    "cuMemFree_v2": [c_uint64],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_uint64, c_size_t, c_void_p],
    "cuMemcpy2DAsync_v2": [c_void_p, c_void_p],
    "cuMemHostRegister_v2": [c_void_p, c_size_t, c_uint],
    "cuMemHostUnregister": [c_void_p],
    "cuEventCreate": [POINTER(c_void_p), c_uint],
    "cuEventDestroy_v2": [c_void_p],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint],
    "cuIpcGetMemHandle": [c_void_p, c_uint64],
    "cuIpcGetEventHandle": [c_void_p, c_void_p],
}


@functools.cache
def _functions() -> dict[str, Any]:
    library = ctypes.CDLL("libcuda.so.1")
    functions = {name: library[name] for name in _ARGUMENTS}
    for name, function in functions.items():
        function.argtypes = _ARGUMENTS[name]
    return functions


def _call(name: str, *arguments: object) -> None:
    if status := _functions()[name](*arguments):
        text = c_char_p(b"")
        _functions()["cuGetErrorName"](status, byref(text))
        reason = text.value.decode() if text.value else f"error {status}"
        raise Error(f"{name} failed with {reason}", StatusCode.INTERNAL)


class Device:
    """A GPU's primary context, which is the one that PyTorch uses."""

    def __init__(self, index: int) -> None:
        self._handle, self._context = c_int(), c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(self._handle), index)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), self._handle)

    def uuids(self) -> list[bytes]:
        """One, or under MIG the instance's and then the whole GPU's."""
        found = []
        for name in ("cuDeviceGetUuid_v2", "cuDeviceGetUuid"):
            uuid = ctypes.create_string_buffer(UUID_BYTES)
            _call(name, uuid, self._handle)
            found.append(uuid.raw)
        return list(dict.fromkeys(found))

    def call(self, name: str, *arguments: object) -> None:
        """Runs a driver function in this context, whichever the thread had."""
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call(name, *arguments)
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def ipc_handle(self, name: str, resource: object) -> bytes:
        handle = ctypes.create_string_buffer(IPC_HANDLE_BYTES)
        self.call(name, handle, resource)
        return handle.raw

    def managed_array(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        """Memory that both this GPU and the host can use."""
        address, size = c_uint64(), max(math.prod(shape) * np.dtype(dtype).itemsize, 1)
        self.call("cuMemAllocManaged", byref(address), size, MEM_ATTACH_GLOBAL)
        memory = (ctypes.c_char * size).from_address(address.value)
        weakref.finalize(memory, self.call, "cuMemFree_v2", address).atexit = False
        return np.ndarray(shape, dtype, memory)


@functools.cache
def device(index: int) -> Device:
    return Device(index)
