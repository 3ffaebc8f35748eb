"""Decides which shared buffer carries a call's logits."""

from __future__ import annotations

import math
import operator
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokendraw._core.errors import InvalidArgumentError
from tokendraw._core.logits import Array, Logits, wire_dtype
from tokendraw._remote.shared.buffers import Buffer, CudaBuffer, HostBuffer
from tokendraw._remote.shared.lease import Lease

# CUDA packs smaller allocations into one block, and a handle would export all of it.
_GRANULE = 2 << 20
# A burst must not keep the leases that the server has for all its callers.
_MAX_IDLE = 8


@dataclass(slots=True)
class Place:
    buffer: Buffer
    offset: int = 0
    row_stride: int = 0
    # Where a staging buffer goes back after the call; None for the caller's own array.
    pool: list[Buffer] | None = None

    def vacate(self) -> None:
        pool, self.pool = self.pool, None
        if pool is None:
            return
        if len(pool) < _MAX_IDLE:
            pool.append(self.buffer)
        else:
            self.buffer.release()


class SharedBuffers:
    """The arrays made for the caller, and staging buffers for logits that lie elsewhere."""

    def __init__(self, path: str | os.PathLike[str], cuda_ipc: bool) -> None:
        self._path = os.fspath(path)
        self._cuda_ipc = cuda_ipc
        self._lock = threading.Lock()
        self._idle: dict[object, list[Buffer]] = {}
        self._arrays: dict[int, HostBuffer] = {}
        self._all: weakref.WeakSet[Buffer] = weakref.WeakSet()

    def lease(self, buffer: Buffer, timeout: float) -> Lease:
        return Lease(self._path, buffer.request, timeout)

    def new_array(self, shape: int | Sequence[int], dtype: Any) -> tuple[HostBuffer, Array]:
        torch = sys.modules.get("torch")
        for_torch = torch is not None and isinstance(dtype, torch.dtype)
        dtype = dtype if for_torch else np.dtype(dtype)
        wire_dtype(dtype)
        sizes = [operator.index(size) for size in np.atleast_1d(shape)]
        if not sizes or min(sizes) < 1:
            raise InvalidArgumentError(f"shape must be positive, not {shape}")
        buffer = HostBuffer(math.prod(sizes) * dtype.itemsize)
        # Every view refers to this array, so the lease ends when the last of them does.
        root = np.frombuffer(buffer.mapping, np.uint8)
        weakref.finalize(root, self._arrays.pop, buffer.address, None)
        self._arrays[buffer.address] = buffer
        with self._lock:
            self._all.add(buffer)
        if torch is None or not for_torch:
            return buffer, root.view(dtype).reshape(sizes)
        with torch.inference_mode(False):
            return buffer, torch.from_numpy(root).view(dtype).view(sizes)

    def place(self, logits: Logits) -> Place:
        on_gpu = logits.on_gpu
        if self._arrays and not on_gpu and (layout := logits.layout()):
            address, row_stride = layout
            for start, array in self._arrays.copy().items():
                if start <= address < start + array.size:
                    return Place(array, address - start, row_stride)
        device = logits.device if on_gpu and self._cuda_ipc else None
        needed = logits.rows * logits.row_bytes
        with self._lock:
            pool = self._idle.setdefault(device, [])
            buffer = pool.pop() if pool else None
            if buffer is None or buffer.size < needed:
                if buffer is not None:
                    buffer.release()
                size = -(-needed // _GRANULE) * _GRANULE
                buffer = HostBuffer(size) if device is None else CudaBuffer(size, device)
                self._all.add(buffer)
        buffer.write(logits)
        return Place(buffer, pool=pool)

    def close(self) -> None:
        """Ends every lease. The caller's arrays stay usable as plain memory."""
        with self._lock:
            for buffer in list(self._all):
                buffer.release()
            self._idle.clear()
