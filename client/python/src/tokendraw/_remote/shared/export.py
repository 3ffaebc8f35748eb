"""Device memory and an event that another process may open, and their safe end."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import time
import weakref
from ctypes import byref, c_uint64, c_void_p

from grpc import StatusCode

from tokendraw._core import libcuda
from tokendraw._core.errors import Error
from tokendraw._remote.retry import AttemptError
from tokendraw._remote.shared.lease import Lease
from tokendraw.v1 import lease_pb2

CLOSE_TIMEOUT = 2.0


class _Resources:
    """CUDA forbids freeing these while a server has them open.

    A server closes a lease's connection only after it has let go of them.
    """

    def __init__(self, gpu: libcuda.Device) -> None:
        self.memory, self.event = c_uint64(), c_void_p()
        self._gpu, self._owner = gpu, os.getpid()
        self._connections: list[socket.socket] = []

    def watch(self, connection: socket.socket) -> None:
        self._await_closes(0)
        self._connections.append(connection)

    def retire(self) -> None:
        if os.getpid() != self._owner:
            return
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        self._await_closes(CLOSE_TIMEOUT)
        if self._connections:
            _overdue.append(self)
        else:
            self._free()

    def free_if_closed(self) -> bool:
        self._await_closes(0)
        if self._connections:
            return False
        self._free()
        return True

    def _await_closes(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for connection in self._connections.copy():
            poller = select.poll()
            poller.register(connection, select.POLLRDHUP)
            if poller.poll(max(deadline - time.monotonic(), 0) * 1000):
                self._connections.remove(connection)
                connection.close()

    def _free(self) -> None:
        for function, resource in ("cuEventDestroy_v2", self.event), ("cuMemFree_v2", self.memory):
            if resource.value:
                with contextlib.suppress(Error):  # A dead context has nothing left to free.
                    self._gpu.call(function, resource)


# What a stalled server still had open. A thread of ours must not free it, since that would break
# a graph that the caller is capturing, so the next export does.
_overdue: list[_Resources] = []


class Export:
    """In the form that torch.as_tensor() wraps without a copy."""

    def __init__(self, gpu: libcuda.Device, size: int) -> None:
        # Each is taken out first, so that two threads never free the same one.
        with contextlib.suppress(IndexError):
            for _ in range(len(_overdue)):
                if not (resources := _overdue.pop(0)).free_if_closed():
                    _overdue.append(resources)
        self._resources = resources = _Resources(gpu)
        finalizer = weakref.finalize(self, resources.retire)
        finalizer.atexit = False
        gpu.call("cuMemAlloc_v2", byref(resources.memory), size)
        flags = libcuda.EVENT_INTERPROCESS | libcuda.EVENT_DISABLE_TIMING
        gpu.call("cuEventCreate", byref(resources.event), flags)
        self.address, self.event = resources.memory.value, resources.event
        self._uuids = gpu.uuids()
        self._memory_handle = gpu.ipc_handle("cuIpcGetMemHandle", self.address)
        self._event_handle = gpu.ipc_handle("cuIpcGetEventHandle", self.event)
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, False),
            "version": 2,
        }

    def offer(self, path: str, timeout: float) -> Lease:
        """Under MIG the GPU has two UUIDs, and a server may know it by either."""
        deadline = time.monotonic() + timeout
        for uuid in self._uuids[:-1]:
            try:
                return self._offer_as(uuid, path, timeout)
            except AttemptError as refusal:
                if refusal.code is not StatusCode.FAILED_PRECONDITION:
                    raise
        return self._offer_as(self._uuids[-1], path, max(deadline - time.monotonic(), 1e-4))

    def _offer_as(self, uuid: bytes, path: str, timeout: float) -> Lease:
        offer = lease_pb2.CudaBuffer(
            memory_handle=self._memory_handle, event_handle=self._event_handle, device_uuid=uuid
        )
        return Lease(path, lease_pb2.LeaseRequest(cuda=offer), timeout, self._resources.watch)
