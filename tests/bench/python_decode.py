"""Times the Python client: a decode step on each path, and its overhead over shared memory.

python -m tests.bench.python_decode     (with client/python/src on PYTHONPATH, or installed)

Without a GPU only the overhead is timed, against the CPU backend.
"""

from __future__ import annotations

import argparse
import functools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import grpc
import tokendraw
import torch

from tests.python.decoder import Decoder
from tests.support.server import BUNDLE, Server

VOCAB, TOP_K, TOP_P = 128_256, 50, 0.9
TURN = 25
Choose = Callable[[torch.Tensor, int], torch.Tensor]


def torch_sorted(logits: torch.Tensor, _step: int) -> torch.Tensor:
    """Sorts the row, as a sampler must whose k differs from row to row."""
    values, ids = logits.float().sort(descending=True)
    return _nucleus(values.masked_fill(values < values[:, TOP_K - 1, None], -math.inf), ids)


def torch_topk(logits: torch.Tensor, _step: int) -> torch.Tensor:
    """PyTorch's quickest way, which cuts ties."""
    values, ids = logits.topk(TOP_K)
    return _nucleus(values.float(), ids)


def _nucleus(descending: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    probs = descending.softmax(-1)
    probs = probs.masked_fill(probs.cumsum(-1) - probs >= TOP_P, 0)
    return ids.gather(1, torch.multinomial(probs, 1))[:, 0]


def through(sampler: tokendraw.Sampler, check: bool = True) -> Choose:
    def choose(logits: torch.Tensor, step: int) -> Any:
        result = sampler.sample(logits, top_k=TOP_K, top_p=TOP_P, seed=7, offset=step, check=check)
        return result.token_ids

    return choose


def time_decoding(server: Server, steps: int) -> None:
    connect = functools.partial(tokendraw.Client, server.address, timeout=8)
    socket = server.folder / "lease.sock"
    in_process = tokendraw.CudaSampler(BUNDLE / "lib/libtokendraw.so")
    ours = {
        "inline": through(connect()),
        "inline, 8 connections": through(connect(connections=8)),
        "shared memory": through(connect(shared_socket=socket)),
        "CUDA IPC": through(connect(shared_socket=socket, cuda_ipc=True)),
        "in process": through(in_process),
        "in process, check=False": through(in_process, check=False),
    }
    others: dict[str, Choose] = {
        "PyTorch, sort": torch_sorted,
        "PyTorch, topk": torch_topk,
        "the model and argmax": lambda logits, _: logits.argmax(-1),
    }
    decoder, batches = Decoder(VOCAB), (1, 8, 64)
    expected = {rows: decoder.decode(rows, steps, ours["inline"]) for rows in batches}
    print("Microseconds a decode step, model included; median of 3 loops")
    print("| Path |" + "".join(f" Batch {rows} |" for rows in batches))
    for name, choose in (ours | others).items():
        cells = []
        for rows in batches:
            decoder.decode(rows, 3, choose)
            times = []
            for _ in range(3):
                torch.cuda.synchronize()
                started = time.perf_counter()
                tokens = decoder.decode(rows, steps, choose)
                torch.cuda.synchronize()
                times.append((time.perf_counter() - started) / steps)
                if name in ours and not torch.equal(tokens, expected[rows]):
                    raise SystemExit(f"{name} gave other tokens than inline at batch {rows}")
            cells.append(f" {statistics.median(times) * 1e6:,.0f} |")
        print(f"| {name} |{''.join(cells)}", flush=True)


def time_overhead(server: Server, calls: int) -> None:
    client = tokendraw.Client(server.address, shared_socket=server.folder / "lease.sock")
    logits = client.shared_array((8, VOCAB), torch.bfloat16)
    logits.copy_(torch.randn(8, VOCAB) * 3)
    with client, client.stream() as stream, grpc.insecure_channel(server.address) as channel:
        empty_call: Any = channel.unary_unary("/tokendraw.v1.Sampler/GetInfo")
        kinds: dict[str, Choose] = {
            "empty": lambda _logits, _step: empty_call(b""),
            "sample": through(client),
            "stream": through(stream),
        }
        times: dict[str, list[float]] = {kind: [] for kind in kinds}
        # They take turns, so that all meet the same machine.
        for first in range(0, calls, TURN):
            for kind, call in kinds.items():
                for step in range(first, first + TURN):
                    started = time.perf_counter()
                    call(logits, step)
                    times[kind].append(time.perf_counter() - started)
    empty = statistics.median(times.pop("empty")) * 1e6
    print(f"Empty grpcio call: median {empty:.0f} us")
    for method, seconds in times.items():
        total = server.metric("tokendraw_call_duration_seconds_sum", method=method)
        median, own = statistics.median(seconds) * 1e6, total / len(seconds) * 1e6
        print(
            f"Shared memory, batch 8, {method}: median {median:.0f} us, "
            f"in the server {own:.0f} us (mean); {median / (empty + own):.2f} x (empty + server)",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=24, help="in a decode loop; 0 skips them")
    parser.add_argument("--calls", type=int, default=2000, help="to time the overhead")
    args = parser.parse_args()
    has_gpu = torch.cuda.is_available()
    device = torch.cuda.get_device_name() if has_gpu else "CPU backend"
    print(f"{device}; grpcio {grpc.__version__}; bf16, vocabulary {VOCAB}, top-k then top-p")
    flag = "--shared_socket={folder}/lease.sock"
    with Server(flag, backend="cuda" if has_gpu else "cpu") as server:
        time_overhead(server, args.calls)
        if has_gpu and args.steps:
            time_decoding(server, args.steps)


if __name__ == "__main__":
    main()
