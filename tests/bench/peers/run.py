"""One run on the GPU: our kernels, the floor, then each peer."""

import functools
import os
import random
import sys
import tempfile
import time

import torch

from tests.bench.peers import processes, summary
from tests.bench.peers.cells import (
    BATCHES,
    BUNDLE,
    CUMULATIVE,
    HEADLINE,
    MODES,
    PEERS_FOLDER,
    RACE,
    SOURCES,
    Cell,
    read_times,
)
from tests.bench.peers.results import Results
from tests.bench.peers.steps import FLOOR, KEPT_SETS, OURS, kept_set_steps, timing_steps
from tests.support import gpt2_logits

TRITON_PEERS = ("tokenspeed", "vllm", "freetoken")
COMPILE_SECONDS = 75
CONTENDER_SECONDS = 60
STEP_SECONDS = 30


def run(folder, *, only_ours, smoke, earlier):
    """Returns whether our kernels passed their checks."""
    earlier_times = read_times(earlier) if earlier else {}
    has_library = (BUNDLE / "lib" / "libtokendraw.so").exists()
    if not has_library and not smoke:
        raise SystemExit(f"{BUNDLE} has no lib/libtokendraw.so: set TOKENDRAW_BUNDLE to a bundle")
    if not only_ours and not PEERS_FOLDER.exists():
        raise SystemExit(f"{PEERS_FOLDER} is missing: run python -m tests.bench.peers prepare")
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no usable GPU")
    sources, batches = ([HEADLINE], (1, 256)) if smoke else (SOURCES, BATCHES)
    if not smoke and not gpt2_logits.CACHE.exists():
        print(f"No GPT-2 cells: python -m tests.support.gpt2_logits makes {gpt2_logits.CACHE}")
        sources = [source for source in sources if source.logits != "gpt2"]
    cells = [Cell(mode, *source, n) for source in sources for n in batches for mode in MODES]
    results = Results(folder)
    limits = {"seconds": CONTENDER_SECONDS, "step_seconds": STEP_SECONDS}
    supervised = functools.partial(processes.supervise, **limits)
    outcomes = processes.in_this_process if only_ours else supervised

    def take(contender, make_steps=timing_steps):
        started = time.monotonic()
        for step, outcome in outcomes(make_steps, contender, cells):
            results.add(step, outcome)
            if outcome.error:
                with (folder / "errors.txt").open("a") as file:
                    print(*step, outcome.error, sep="\n", file=file)
            if smoke:
                result = f"{outcome.us:.2f} us" if outcome.us else "compared"
                print(*step, outcome.error or result, sep=": ", flush=True)
        results.write_times()
        print(f"{contender} took {time.monotonic() - started:.0f} s", flush=True)

    (folder / "errors.txt").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        expose_peers(scratch)
        if has_library:
            take(OURS)
        take(FLOOR)
        if not only_ours:
            take("flashinfer")
            if has_library:
                take(KEPT_SETS, kept_set_steps)
            take("pytorch")
            _compile_triton_peers(cells)
            for peer in TRITON_PEERS:
                take(peer)

    times = summary.merge(results.times(), earlier_times)
    race, cumulative = (summary.Comparison(times, draw) for draw in (RACE, CUMULATIVE))
    lines = [*summary.cell_table(race), *results.checks()]
    lines += [*summary.verdict(race), *summary.verdict(cumulative)]
    lines.append(f"Measured on an {torch.cuda.get_device_name()} with PyTorch {torch.__version__}")
    (folder / "summary.txt").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")
    return not results.ours_failed()


def expose_peers(scratch):
    """Child processes inherit both the path and the environment."""
    sys.path.insert(0, str(PEERS_FOLDER))
    os.environ.update(
        FLASHINFER_CUDA_ARCH_LIST="9.0a",
        FLASHINFER_DISABLE_JIT="1",
        FLASHINFER_WORKSPACE_BASE=scratch,
    )


def _compile_triton_peers(cells):
    started = time.monotonic()
    tasks = [(peer, cell) for peer in TRITON_PEERS for cell in cells if cell.logits != "flat"]
    # Cells that share kernels are kept apart, or several processes would compile the same one.
    random.Random(0).shuffle(tasks)
    tasks.sort(key=lambda task: (task[1].batch, task[1].dtype, task[1].mode == "top_k_first"))
    processes.fill_triton_cache(tasks, COMPILE_SECONDS)
    print(f"Triton's compiler took {time.monotonic() - started:.0f} s", flush=True)
