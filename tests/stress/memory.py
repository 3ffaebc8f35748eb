"""A server's memory, in MiB."""

import re
import resource
import subprocess
from pathlib import Path

from tests.e2e.wire import MIB


def host_memory(server, field):
    """VmRSS is resident now, VmHWM the most that ever was, and RssAnon leaves mapped files out."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[1]) / 1024


def allowed_growth(workers, slot_bytes, max_pending_bytes, max_request_bytes, max_reply_bytes):
    """The bound of docs/operations.md."""
    limits = max_pending_bytes + max_request_bytes + max_reply_bytes
    return (workers * (2 * slot_bytes + 32 * MIB) + 3 * limits) / MIB + 64


def limits_of(scale):
    return {
        "workers": 2,
        "slot_bytes": 5 * scale * MIB,
        "max_pending_bytes": 8 * scale * MIB,
        "max_request_bytes": 4 * scale * MIB,
        "max_reply_bytes": 32 * scale * MIB,
    }


def cap_memory(server, growth):
    """Past it the kernel refuses memory, which ends the server."""
    cap = int((host_memory(server, "VmData") + growth) * MIB)
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))


def flags_of(limits):
    return [f"--{name}={value}" for name, value in limits.items()]


def _nvml(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return [[cell.strip() for cell in line.split(",")] for line in output.splitlines()]


def own_device_memory(server):
    """None where NVML does not know the process, as inside a PID namespace."""
    for pid, *used in _nvml("--query-compute-apps=pid,used_memory"):
        if pid == str(server.process.pid) and used[0].isdigit():
            return int(used[0])
    return None


def all_device_memory(_server):
    return sum(int(used) for (used,) in _nvml("--query-gpu=memory.used"))
