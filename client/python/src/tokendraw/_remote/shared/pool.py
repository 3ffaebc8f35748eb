"""Staging buffers between calls."""

from __future__ import annotations

import threading
import time
import weakref

from tokendraw._remote.shared.buffers import Buffer
from tokendraw._remote.shared.cuda_buffer import CudaBuffer
from tokendraw._remote.shared.host_buffer import HostBuffer

# CUDA packs smaller allocations into one block, and a handle would export all of it.
_GRANULE = 2 << 20
# A server has few leases for all its callers, so neither a burst nor an idle client may keep them.
MAX_IDLE = 8
IDLE_SECONDS = 2.0


class Pool:
    """For one GPU, or for the host if `device` is None.

    While it holds leases, a thread ends those that have gone unused.
    """

    def __init__(self, device: int | None) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._idle: list[Buffer] = []
        self._is_watched = False
        self._used_at = 0.0
        self._closed = False

    def take(self, size: int) -> Buffer | None:
        """An idle buffer that is large enough."""
        with self._lock:
            buffer = self._idle.pop() if self._idle else None
        if buffer is None or buffer.size >= size:
            return buffer
        buffer.release()
        return None

    def make(self, size: int) -> Buffer:
        size = -(-size // _GRANULE) * _GRANULE
        return HostBuffer(size) if self._device is None else CudaBuffer(size, self._device)

    def give_back(self, buffer: Buffer) -> None:
        buffer.idle_since = self._used_at = time.monotonic()
        with self._lock:
            if self._closed or len(self._idle) >= MAX_IDLE:
                buffer.release()
                return
            self._idle.append(buffer)
            if not self._is_watched:
                watched = (weakref.ref(self),)
                threading.Thread(None, _watch, "tokendraw-leases", watched, daemon=True).start()
                self._is_watched = True

    def release_idle(self, seconds: float) -> None:
        """Keeps the memory: a CUDA call from another thread could break a graph's capture."""
        with self._lock:
            for buffer in self._idle:
                if time.monotonic() - buffer.idle_since >= seconds:
                    buffer.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
        for buffer in idle:
            buffer.release()

    def _keeps_watching(self) -> bool:
        self.release_idle(IDLE_SECONDS)
        with self._lock:
            is_in_use = time.monotonic() - self._used_at < IDLE_SECONDS
            self._is_watched = is_in_use or any(buffer.lease for buffer in self._idle)
            return self._is_watched


def _watch(reference: weakref.ref[Pool]) -> None:
    while True:
        time.sleep(IDLE_SECONDS / 2)
        pool = reference()
        if pool is None or not pool._keeps_watching():
            return
        del pool
