"""Loopback ports for the programs that tests start."""

from __future__ import annotations

import contextlib
import itertools
import random
import socket

# Below the range from which the kernel serves port 0 and outgoing connections, so that none of
# them takes a port before its program listens, or while it restarts.
PORTS = range(10_000, 16_000)

# Shuffled, so that test processes that run at once do not try the same ports.
_candidates = itertools.cycle(random.SystemRandom().sample(PORTS, len(PORTS)))


def free_port() -> int:
    """A port that nothing holds. It is not given again until all the others have been."""
    for port in itertools.islice(_candidates, len(PORTS)):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError(f"no loopback port in {PORTS} is free")
