"""Memory that outlives its leases, so that a call can be resent to a restarted server."""

from __future__ import annotations

import abc

from tokendraw._core.logits import Logits
from tokendraw._remote.shared.lease import Lease


class Buffer(abc.ABC):
    # When a call last gave it back to its pool.
    idle_since = 0.0

    def __init__(self, size: int) -> None:
        self.size = size
        self._lease: Lease | None = None

    @property
    def lease(self) -> Lease | None:
        """None until the first is adopted, and again once it has ended."""
        lease = self._lease
        return None if lease is None or lease.has_ended else lease

    @abc.abstractmethod
    def write(self, logits: Logits) -> None:
        """Starts to copy the rows to the buffer's start, without padding."""

    def finish_write(self) -> None:  # noqa: B027
        """After this, the server may be told of the rows."""

    @abc.abstractmethod
    def ask(self, path: str, timeout: float) -> Lease:
        """Waits for a new lease, which is then to be adopted."""

    def adopt(self, lease: Lease) -> None:
        self._lease = lease

    def release(self) -> None:
        lease, self._lease = self._lease, None
        if lease is not None:
            lease.close()
