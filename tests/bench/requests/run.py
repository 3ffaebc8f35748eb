"""One run on the GPU: the floor, our sampler, then vLLM's."""

import functools
import sys

import torch

from tests.bench.peers import processes
from tests.bench.peers.results import reason
from tests.bench.peers.steps import FLOOR, OURS, Outcome
from tests.bench.requests import rows
from tests.bench.requests.results import Row
from tests.bench.requests.steps import VLLM, compile_vllm, steps

COMPILE_SECONDS = 75
VLLM_LIMITS = {"seconds": 90, "step_seconds": 45}


def run(cells, *, draw, vllm):
    if not rows.FILE.exists() or (vllm and not (rows.FOLDER / "vllm").exists()):
        raise SystemExit(f"{rows.FOLDER} is incomplete: run python -m tests.bench.requests prepare")
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no usable GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", file=sys.stderr)
    floors = _by_cell(processes.in_this_process(steps, FLOOR, cells), cells)
    our_steps = functools.partial(steps, draw=draw)
    ours = _by_cell(processes.in_this_process(our_steps, OURS, cells), cells)
    theirs = _time_vllm(cells) if vllm else dict.fromkeys(cells, Outcome())
    return [
        Row(
            *(cell.mode, cell.dtype, cell.vocab, cell.batch),
            *(ours[cell].us, floors[cell].us, theirs[cell].us),
            *(reason(ours[cell]), reason(theirs[cell])),
        )
        for cell in cells
    ]


def _time_vllm(cells):
    """In child processes, which inherit the path, so that even a crash loses only one request."""
    sys.path.insert(0, str(rows.FOLDER))
    processes.fill_triton_cache([(cell,) for cell in cells], COMPILE_SECONDS, compile_vllm)
    return _by_cell(processes.supervise(steps, VLLM, cells, **VLLM_LIMITS), cells)


def _by_cell(outcomes, cells):
    found = {}
    for step, outcome in outcomes:
        found[step.cell] = outcome
        if outcome.error:
            print(step.contender, step.cell or "", outcome.error, file=sys.stderr, flush=True)
    # An outcome without a cell says why the work stopped.
    missing = found.get(None, Outcome(error="not run, after an earlier failure"))
    return {cell: found.get(cell, missing) for cell in cells}
