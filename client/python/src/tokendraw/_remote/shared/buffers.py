"""Memory that outlives its leases, so that a call can be resent to a restarted server."""

from __future__ import annotations

import abc
import contextlib
import ctypes
import mmap
import os
import sys
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from grpc import StatusCode

from tokendraw._core import libcuda
from tokendraw._core.errors import Error
from tokendraw._core.logits import Logits
from tokendraw._core.torch_cuda import current_stream
from tokendraw._remote.shared.lease import Lease
from tokendraw.v1 import lease_pb2

_MAP_FIXED = 0x10


class Buffer(abc.ABC):
    """`lease` is None until the first is adopted, and again once it is lost."""

    def __init__(self, size: int, request: lease_pb2.LeaseRequest) -> None:
        self.size = size
        self.request = request
        self.lease: Lease | None = None

    @abc.abstractmethod
    def write(self, logits: Logits) -> None:
        """Copies the rows to the buffer's start, without padding."""

    def adopt(self, lease: Lease) -> None:
        self.lease = lease

    def release(self) -> None:
        lease, self.lease = self.lease, None
        if lease is not None:
            lease.close()


class HostBuffer(Buffer):
    """Pages at a fixed address. Each lease's file is mapped over them, with their contents."""

    def __init__(self, size: int) -> None:
        super().__init__(size, lease_pb2.LeaseRequest(host_bytes=size))
        self.mapping = mmap.mmap(-1, size)
        self._bytes = np.frombuffer(self.mapping, np.uint8)
        self.address: int = self._bytes.ctypes.data
        self._unpin: Any = None

    def write(self, logits: Logits) -> None:
        rows = self._bytes[: logits.rows * logits.row_bytes].view(f"<i{logits.item_bytes}")
        rows = rows.reshape(logits.rows, logits.vocab)
        if not logits.on_gpu:
            rows[...] = logits.bits()
            return
        if self._unpin is None and self.lease is not None:
            self._pin(logits.device.index)
        sys.modules["torch"].from_numpy(rows).view(logits.matrix.dtype).copy_(logits.matrix)

    def adopt(self, lease: Lease) -> None:
        (descriptor,) = lease.descriptors
        with mmap.mmap(descriptor, self.size) as fresh:
            fresh.write(self.mapping)
        if self._unpin is not None:
            self._unpin()  # Or the GPU would go on writing to the old pages.
            self._unpin = None
        _map_over(self.address, self.size, descriptor)
        super().adopt(lease)

    def _pin(self, device_index: int) -> None:
        gpu = libcuda.device(device_index)
        try:
            gpu.call(
                "cuMemHostRegister_v2", self.address, self.size, libcuda.HOST_REGISTER_PORTABLE
            )
        except Error:
            self._unpin = lambda: None  # Copies still work, more slowly.
        else:
            self._unpin = _on_collection(self, gpu, "cuMemHostUnregister", self.address)


class CudaBuffer(Buffer):
    """Device memory of our own, and the event that tells the server when it is written.

    A tensor's own memory will not do: PyTorch may free its segment while the server has it mapped,
    and cannot export an expandable segment at all.
    """

    def __init__(self, size: int, device: Any) -> None:
        self._gpu = gpu = libcuda.device(device.index)
        self._device_index = device.index
        self._allocation = allocation = _Allocation(gpu, size)
        torch = sys.modules["torch"]
        with torch.inference_mode(False):
            self._bytes = torch.as_tensor(allocation, device=device)
        if self._bytes.data_ptr() != allocation.address:
            raise Error("PyTorch copied the CUDA buffer instead of using it", StatusCode.INTERNAL)
        self._event = c_void_p()
        flags = libcuda.EVENT_INTERPROCESS | libcuda.EVENT_DISABLE_TIMING
        gpu.call("cuEventCreate", byref(self._event), flags)
        _on_collection(self, gpu, "cuEventDestroy_v2", self._event)
        self._last_stream: int | None = None
        self._rows = self._bytes
        offer = lease_pb2.CudaBuffer(
            memory_handle=gpu.ipc_handle("cuIpcGetMemHandle", allocation.address),
            event_handle=gpu.ipc_handle("cuIpcGetEventHandle", self._event),
            device_uuid=gpu.uuid(),
        )
        super().__init__(size, lease_pb2.LeaseRequest(cuda=offer))

    def write(self, logits: Logits) -> None:
        matrix = logits.matrix
        if self._rows.shape != matrix.shape or self._rows.dtype != matrix.dtype:
            with sys.modules["torch"].inference_mode(False):
                used = self._bytes[: logits.rows * logits.row_bytes]
                self._rows = used.view(matrix.dtype).view(matrix.shape)
        stream = current_stream(self._device_index)
        if self._last_stream not in (None, stream):
            # The copy for a call that timed out may still be waiting on the other stream.
            self._gpu.call("cuStreamWaitEvent", stream, self._event, 0)
        self._last_stream = stream
        self._rows.copy_(matrix)
        self._gpu.call("cuEventRecord", self._event, stream)


class _Allocation:
    """Device memory in the form that torch.as_tensor() wraps without a copy."""

    def __init__(self, gpu: libcuda.Device, size: int) -> None:
        pointer = c_uint64()
        gpu.call("cuMemAlloc_v2", byref(pointer), size)
        self.address = pointer.value
        _on_collection(self, gpu, "cuMemFree_v2", self.address)
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, False),
            "version": 2,
        }


def _on_collection(owner: object, gpu: libcuda.Device, function: str, resource: object) -> Any:
    def clean_up() -> None:
        with contextlib.suppress(Error):  # A dead context has nothing left to free.
            gpu.call(function, resource)

    finalizer = weakref.finalize(owner, clean_up)
    finalizer.atexit = False
    return finalizer


def _map_over(address: int, size: int, descriptor: int) -> None:
    libc_mmap = ctypes.CDLL(None, use_errno=True).mmap
    libc_mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_int64]
    libc_mmap.restype = c_void_p
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if libc_mmap(address, size, access, flags, descriptor, 0) != address:
        reason = os.strerror(ctypes.get_errno())
        raise Error(f"cannot map a shared buffer: {reason}", StatusCode.RESOURCE_EXHAUSTED)
