"""Times the plug-in's sampler class beside vLLM's, after checking its tokens.

`pack` needs vLLM installed, and copies its sampler to the folder. `run` needs only that copy.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch

from tests.engines.bench import extract


def microseconds(step, device, calls, rounds):
    """The median time of a step, when `calls` of them are queued before each wait."""
    wait = torch.cuda.synchronize if device.type == "cuda" else bool
    times = []
    for _ in range(rounds + 1):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        wait()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times[1:])


@torch.inference_mode()
def compare(rows, vocab, device, rounds):
    from tokendraw.engines.vllm._sampler import Sampler

    from tests.engines.bench.check import check
    from tests.engines.bench.mixed_batch import MixedBatch

    batch = MixedBatch(rows, vocab, device)
    ours, theirs = batch.sampler(lambda stock: Sampler(stock, device)), batch.sampler()
    batch.start_decoding()
    check(batch, ours)
    inputs = batch.inputs()
    for way, calls in (("one step", 1), ("queued", 10)):
        their_us, our_us = (
            microseconds(lambda each=each: each(batch.logits, inputs), device, calls, rounds)
            for each in (theirs, ours)
        )
        ratio = their_us / our_us
        print(f"| {rows} | {way} | {their_us:.0f} | {our_us:.0f} | {ratio:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["pack", "run"])
    parser.add_argument("--folder", type=Path, default=Path("out/vllm-sampler"))
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 64, 256])
    parser.add_argument("--vocab", type=int, default=128_256)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--unmapped", action="store_true", help="keep parameters in GPU memory")
    flags = parser.parse_args()
    if flags.command == "pack":
        extract.pack(flags.folder)
        return
    if not (flags.folder / "vllm").is_dir():
        parser.error(f"{flags.folder} has no copy of vLLM's sampler: run `pack` first")
    extract.load(flags.folder, flags.device, mapped=not flags.unmapped)
    print("| Batch | Timed as | vLLM, us | tokendraw, us | Speed-up |\n|--:|---|--:|--:|--:|")
    for rows in flags.rows:
        compare(rows, flags.vocab, flags.device, flags.rounds)


main()
