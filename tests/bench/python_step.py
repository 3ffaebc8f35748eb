"""Times an engine's whole sampling step from Python, in process, against plain PyTorch.

python -m tests.bench.python_step     (with client/python/src on PYTHONPATH, or installed)

A time is the wall time of 20 calls in a row, with the GPU drained at the end, divided by 20. Every
parameter is a tensor on the GPU. "Host" leaves out the draining, and so shows what a call costs the
Python thread. The two samplers take turns, and each figure is the median of its repeats.
"""

from __future__ import annotations

import argparse
import functools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import psutil
import tokendraw
import torch

from tests.bench.peers.cells import Source
from tests.bench.peers.logits import make_logits
from tests.support.server import BUNDLE

VOCAB, TOP_K, TOP_P = 128_256, 50, 0.9
CALLS = 20
# The number of top log-probabilities and the length of the history.
CASES = {
    "parameters as tensors": (0, 0),
    "and the top 5 log-probabilities": (5, 0),
    "and a penalty over 2,000 ids": (0, 2_000),
    "and a penalty over 20,000 ids": (0, 20_000),
}
Step = Callable[[], object]


def options_for(logits: torch.Tensor, top_logprobs: int, history: int) -> dict[str, Any]:
    rows, device = len(logits), logits.device
    options: dict[str, Any] = {
        "temperature": torch.full((rows,), 0.8, device=device),
        "top_k": torch.full((rows,), TOP_K, dtype=torch.int32, device=device),
        "top_p": torch.full((rows,), TOP_P, device=device),
        "seed": torch.arange(rows, device=device),
        "offset": torch.full((rows,), history, device=device),
    }
    if top_logprobs:
        options["top_logprobs"] = top_logprobs
    if history:
        options["frequency_penalty"] = torch.full((rows,), 0.5, device=device)
        options["output_token_ids"] = torch.randint(VOCAB, (rows, history), device=device)
    return options


def pytorch_step(logits: torch.Tensor, options: dict[str, Any]) -> Step:
    """Has every advantage: it knows the greatest k, cuts ties, and ignores seeds and padding."""
    positions = torch.arange(TOP_K, device=logits.device)
    temperature, top_k, top_p = (
        options[name][:, None] for name in ("temperature", "top_k", "top_p")
    )
    history, top_logprobs = options.get("output_token_ids"), options.get("top_logprobs")
    if history is not None:
        penalties = (-options["frequency_penalty"])[:, None].expand_as(history)

    def step() -> object:
        adjusted = logits if history is None else logits.float().scatter_add_(1, history, penalties)
        values, ids = adjusted.topk(TOP_K)
        probs = (values / temperature).masked_fill_(positions >= top_k, -math.inf).softmax(-1)
        probs.masked_fill_(probs.cumsum(-1) - probs >= top_p, 0)
        winners = probs.div_(torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True)
        tokens = ids.gather(1, winners)
        if not top_logprobs:
            return tokens
        logprobs, top_ids = logits.log_softmax(-1, dtype=torch.float32), ids[:, :top_logprobs]
        return tokens, logprobs.gather(1, tokens), winners + 1, top_ids, logprobs.gather(1, top_ids)

    return step


def time_calls(step: Step, drain: Step) -> tuple[float, float]:
    """Microseconds a call, with and without the wait at the end."""
    drain()
    start = time.perf_counter()
    for _ in range(CALLS):
        step()
    issued = time.perf_counter()
    drain()
    return (time.perf_counter() - start) * 1e6 / CALLS, (issued - start) * 1e6 / CALLS


def memory_in_use(device: str) -> dict[str, int]:
    used = {"the process": psutil.Process().memory_info().rss}
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        used |= {"PyTorch's tensors": torch.cuda.memory_allocated(), "the GPU": total - free}
    return used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64, 256])
    parser.add_argument("--repeats", type=int, default=25)
    flags = parser.parse_args()
    on_gpu = flags.device == "cuda"
    kind = tokendraw.CudaSampler if on_gpu else tokendraw.CpuSampler
    sampler = kind(library=BUNDLE / "lib/libtokendraw.so")
    drain = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize

    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, microseconds a call\n")
    print("| Case | Batch | tokendraw | Host | PyTorch | Ratio |\n|---|--:|--:|--:|--:|--:|")
    steps = []
    for case, sizes in CASES.items():
        for batch in flags.batches:
            logits = make_logits(Source("bf16", VOCAB, "llm"), batch, flags.device)
            options = options_for(logits, *sizes)
            ours = functools.partial(sampler.sample, logits, check=False, **options)
            theirs = pytorch_step(logits, options)
            if errors := ours().errors:
                raise RuntimeError(f"rows failed: {errors}")
            steps.append(ours)
            repeats = [
                (*time_calls(ours, drain), time_calls(theirs, drain)[0])
                for _ in range(1 + flags.repeats)
            ]
            wall, host, pytorch = map(statistics.median, zip(*repeats[1:], strict=True))
            figures = f"{wall:.1f} | {host:.1f} | {pytorch:.0f} | {pytorch / wall:.1f}"
            print(f"| {case} | {batch} | {figures} |", flush=True)

    before = memory_in_use(flags.device)
    for step in steps * flags.repeats:
        time_calls(step, drain)
    print(f"\nMiB in use before and after {len(steps) * flags.repeats * CALLS:,} more steps:")
    for name, after in memory_in_use(flags.device).items():
        print(f"  {name}: {before[name] / 2**20:.2f} and {after / 2**20:.2f}")


if __name__ == "__main__":
    main()
