"""Times every transport beside its baseline: python -m tests.bench.transports [--out DIR]

Prints Markdown, and writes every run of `tokendraw bench` to DIR/transports.csv.
"""

from __future__ import annotations

import argparse
import csv
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from tests.support.ports import free_port
from tests.support.server import BUNDLE, ROOT, Server

BATCHES = (1, 8, 64)
CROSSOVER_BATCHES = (1, 2, 4, 8, 16, 64)
VOCAB = 128_256
TRANSPORT_NAMES = {"unary": "inline", "shared_memory": "shared memory", "cuda_ipc": "CUDA IPC"}

BUSY_GPU = """
import time, torch
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
product = matrix @ matrix
torch.cuda.synchronize()
print("busy", flush=True)
end = time.monotonic() + 120
while time.monotonic() < end:
    for _ in range(32):
        torch.mm(matrix, matrix, out=product)
    torch.cuda.synchronize()
"""

Table = Iterator[Sequence[object]]  # the first row is the header


@dataclass(frozen=True)
class Run:
    server: str
    transport: str = "unary"
    batch: int = 1
    vocab: int = VOCAB
    connections: int = 1
    callers: int = 1
    condition: str = ""


@dataclass(frozen=True)
class Result:
    calls: int
    p50_ms: float
    p99_ms: float
    calls_per_s: float
    transfer_ms: float  # the server's means for a call
    kernel_ms: float


EMPTY = Run("copy-only", "stream", vocab=1)


def launcher(*, defaults: bool = True, pinned: bool = False) -> list[str]:
    """A command prefix. An empty GRPC_EXPERIMENTS turns tokendraw's default off."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    return ["taskset", "-c", cores] * pinned + ["env", "GRPC_EXPERIMENTS="] * (not defaults)


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, timeout=60, check=True).stdout


@contextmanager
def background(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as it:
        try:
            yield it
        finally:
            it.kill()


@contextmanager
def copy_only_server(prefix: Sequence[str] = (), unix: bool = False) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/grpc" if unix else f"127.0.0.1:{free_port()}"
        health = [str(BUNDLE / "bin/tokendraw"), "health", f"--address={address}"]
        with background(*prefix, BUNDLE / "bin/baseline-server", address):
            for _ in range(20):
                time.sleep(0.05)
                if subprocess.run(health, capture_output=True).returncode == 0:
                    yield address
                    return
            raise RuntimeError("baseline-server did not start")


def totals(server: Server) -> list[float]:
    stages = "tokendraw_stage_duration_seconds_sum"
    return [
        server.metric("tokendraw_calls_total"),
        server.metric(stages, stage="transfer"),
        server.metric(stages, stage="kernel"),
    ]


class Bench:
    """Starts servers when they are first needed, and makes each run once."""

    def __init__(self, backend: str, seconds: float, stack: ExitStack) -> None:
        self.backend = backend
        self.seconds = seconds
        self.results: dict[Run, Result] = {}
        self.copy_only = stack.enter_context(copy_only_server())
        self.server = functools.cache(
            lambda name: stack.enter_context(Server("--shared_socket={folder}/lease", backend=name))
        )

    def __call__(self, run: Run, address: str = "", prefix: Sequence[str] = ()) -> Result:
        if run not in self.results:
            self.results[run] = self.measure(run, address or self.copy_only, prefix)
        return self.results[run]

    def measure(self, run: Run, address: str, prefix: Sequence[str]) -> Result:
        # A p99 needs more calls than a median.
        seconds = self.seconds * (3 if run.condition == "busy GPU" else 1)
        names = "transport", "batch", "vocab", "connections", "callers"
        command = [*prefix, str(BUNDLE / "bin/tokendraw"), "bench", "--csv"]
        command += [f"--{name}={getattr(run, name)}" for name in names]
        command += ["--dtype=bf16", "--top_k=50", "--top_p=0.9", f"--duration={seconds}s"]
        calls, transfer, kernel = 1.0, 0.0, 0.0
        if run.server == "copy-only":
            text = output_of(*command, f"--address={address}")
        else:
            server = self.server(run.server)
            before = totals(server)
            command += [f"--address={server.address}", f"--shared_socket={server.folder}/lease"]
            text = output_of(*command)
            calls, transfer, kernel = (b - a for a, b in zip(before, totals(server), strict=True))
        (line,) = csv.DictReader(text.splitlines())
        return Result(
            calls=int(line["calls"]),
            p50_ms=float(line["p50_ms"]),
            p99_ms=float(line["p99_ms"]),
            calls_per_s=float(line["calls_per_s"]),
            transfer_ms=round(1e3 * transfer / calls, 4),
            kernel_ms=round(1e3 * kernel / calls, 4),
        )


def verdict(met: bool) -> str:
    return "yes" if met else "no"


def against_baseline(
    bench: Bench, transport: str, target: float, launch_ms: float | None = None
) -> Table:
    """The net ratio is the stricter: it grants the allowance on the baseline alone."""
    baseline_name = "Copy-only server" if transport == "unary" else "Empty stream call"
    added_name = "Transfer and kernel" if launch_ms is None else "Cross-process launch"
    yield "Batch", "Median", "p99", baseline_name, added_name, "Ratio", "Met", "Net ratio", "Met"
    for batch in BATCHES:
        baseline = bench(Run("copy-only", batch=batch) if transport == "unary" else EMPTY).p50_ms
        ours = bench(Run(bench.backend, transport, batch))
        added = ours.transfer_ms + ours.kernel_ms if launch_ms is None else launch_ms
        row: list[object] = [batch, ours.p50_ms, ours.p99_ms, baseline, added]
        for ratio in (ours.p50_ms / (baseline + added), (ours.p50_ms - added) / baseline):
            row += [f"{ratio:.2f}", verdict(ratio <= target)]
        yield row


def inline(bench: Bench) -> Table:
    """Inline, one connection, in ms (target: a ratio of at most 1.2)"""
    return against_baseline(bench, "unary", 1.2)


def split(bench: Bench) -> Table:
    """Inline, split, batch 64, in ms (target: at least 3 times as fast as one connection)"""
    yield "Connections", "Median", "p99", "Copy-only server", "Speed-up", "Met"
    one = bench(Run(bench.backend, batch=64))
    for connections in (1, 4, 8):
        ours = bench(Run(bench.backend, batch=64, connections=connections))
        baseline = bench(Run("copy-only", batch=64, connections=connections))
        gain = one.p50_ms / ours.p50_ms
        met = verdict(gain >= 3) if connections > 1 else ""
        yield connections, ours.p50_ms, ours.p99_ms, baseline.p50_ms, f"{gain:.2f}", met


def shared_memory(bench: Bench) -> Table:
    """Shared memory, in ms (target: a ratio of at most 1.3)"""
    return against_baseline(bench, "shared_memory", 1.3)


def cuda_ipc(bench: Bench) -> Table:
    """CUDA IPC, in ms (target: a ratio of at most 1.3)"""
    launch_ms = float(output_of(BUNDLE / "bin/launch_probe")) / 1e3
    return against_baseline(bench, "cuda_ipc", 1.3, launch_ms)


def callers(bench: Bench) -> Table:
    """32 callers of one row each (target: at least 90% of the copy-only server)"""
    yield "Transport", "Calls a second", "Copy-only server", "Share", "Met"
    for transport in ("unary", "stream"):
        ours = bench(Run(bench.backend, transport, callers=32)).calls_per_s
        baseline = bench(Run("copy-only", transport, callers=32)).calls_per_s
        share = ours / baseline
        yield transport, round(ours), round(baseline), f"{share:.1%}", verdict(share >= 0.9)


def crossover(bench: Bench) -> Table:
    """The GPU and the CPU backend, median in ms, one connection"""
    yield "Transport", "Batch", bench.backend, "cpu", "CPU is sooner"
    for transport, batch in itertools.product(("unary", "shared_memory"), CROSSOVER_BATCHES):
        gpu, cpu = (bench(Run(name, transport, batch)).p50_ms for name in (bench.backend, "cpu"))
        yield TRANSPORT_NAMES[transport], batch, gpu, cpu, verdict(cpu < gpu)


def empty(bench: Bench) -> Table:
    """The empty stream call, median in ms, by where tokendraw's GRPC_EXPERIMENTS is on"""
    ends = {"Both": (1, 1), "Server": (1, 0), "Client": (0, 1), "Neither": (0, 0)}
    yield "Socket", "Cores", *ends
    for socket, cores in (("TCP", "any"), ("Unix", "any"), ("TCP", "the same two")):
        row: list[object] = [socket, cores]
        for name, settings in ends.items():
            server, client = (launcher(defaults=bool(on), pinned=cores != "any") for on in settings)
            condition = f"{socket}; cores: {cores}; default: {name.lower()}"
            with copy_only_server(server, unix=socket == "Unix") as address:
                run = Run("copy-only", "stream", vocab=1, condition=condition)
                row.append(bench(run, address, client).p50_ms)
        yield row


def busy(bench: Bench) -> Table:
    """Beside a process that multiplies 8192 x 8192 matrices without pause, batch 8, in ms"""
    yield "Transport", "Idle median", "Idle p99", "Busy median", "Busy p99", "Busy calls"
    idle = {transport: bench(Run("cuda", transport, 8)) for transport in TRANSPORT_NAMES}
    with background(sys.executable, "-c", BUSY_GPU) as neighbour:
        if not (neighbour.stdout and neighbour.stdout.readline()):
            raise RuntimeError("the process that keeps the GPU busy did not start")
        for transport, name in TRANSPORT_NAMES.items():
            calm, loud = idle[transport], bench(Run("cuda", transport, 8, condition="busy GPU"))
            if neighbour.poll() is not None:
                raise RuntimeError("the process that keeps the GPU busy ended early")
            yield name, calm.p50_ms, calm.p99_ms, loud.p50_ms, loud.p99_ms, loud.calls


PARTS = {
    part.__name__: part
    for part in (inline, split, shared_memory, cuda_ipc, callers, crossover, empty, busy)
}
GPU_ONLY = {"cuda_ipc", "busy"}


def print_table(table: Table) -> None:
    for index, row in enumerate(table):
        cells = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        print("|", " | ".join(cells), "|", flush=True)
        if index == 0:
            print("|---" * len(cells) + "|")


def write_csv(results: dict[Run, Result], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(Run) + fields(Result)])
        writer.writeheader()
        writer.writerows(asdict(run) | asdict(result) for run, result in results.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", action="extend", choices=PARTS, help="parts to run")
    parser.add_argument("--seconds", type=float, default=0.4, help="length of each run")
    parser.add_argument("--out", type=Path, default=ROOT / "out", help="folder for the CSV")
    options = parser.parse_args()
    possible = [name for name in PARTS if options.backend == "cuda" or name not in GPU_ONLY]
    if impossible := set(options.only or ()) - set(possible):
        parser.error(f"only --backend=cuda can run {', '.join(sorted(impossible))}")
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.pop("GRPC_EXPERIMENTS", None)

    print(f"Backend {options.backend}, bf16, vocabulary {VOCAB:,}, top-k 50 then top-p 0.9.")
    print("Ratio is median / (baseline + added); net ratio is (median - added) / baseline.")
    status = 0
    with ExitStack() as stack:
        bench = Bench(options.backend, options.seconds, stack)
        for name in options.only or possible:
            print(f"\n### {PARTS[name].__doc__}\n", flush=True)
            try:
                print_table(PARTS[name](bench))
            except (subprocess.SubprocessError, RuntimeError) as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                status = 1
            write_csv(bench.results, options.out / "transports.csv")
    return status


if __name__ == "__main__":
    sys.exit(main())
