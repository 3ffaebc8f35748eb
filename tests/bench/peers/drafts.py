"""Verifying a chain of drafts for each sequence, beside the peers' ways to do it."""

import functools
import sys
import tempfile
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tests.bench.peers import processes
from tests.bench.peers.cells import BATCHES, DRAFT_LENGTH, HEADLINE, MODES, PEER_NAMES, Cell
from tests.bench.peers.logits import make_logits
from tests.bench.peers.oracle import LIMIT_ROUNDING, Oracle
from tests.bench.peers.run import COMPILE_SECONDS, CONTENDER_SECONDS, STEP_SECONDS, expose_peers
from tests.bench.peers.steps import MAX_CALLS, OURS, PEER_SLACK, Outcome, Step, load
from tests.bench.peers.timing import time_calls

MODE = "top_k_first"
OUTPUTS = DRAFT_LENGTH + 1
SEQUENCES = 8 * max(BATCHES)
CHECKED_SEQUENCES = 256
# A transcription of its kernels, with the noise made beforehand.
SONIC_US = {1: 18, 8: 52, 64: 318, 256: 1216}
# Any sampler can verify as ours does: it draws from every row, and the drafts are matched after.
# cake_sampling is left out: it is slower than these, and compiled for other numbers of rows.
SAMPLERS = {"flashinfer": ("from logits", "unsorted top_k"), "vllm": ("mask",)}
MATCHING = "every row drawn and matched"


class Drafts(NamedTuple):
    """The same drafts in each contender's form. Making them is not timed."""

    ids: torch.Tensor  # [sequences, DRAFT_LENGTH]
    probs: torch.Tensor  # [sequences, DRAFT_LENGTH, vocab], one-hot
    inputs: torch.Tensor  # [rows], the token that each row follows


def run():
    """Prints the table, and returns whether ours passed its checks."""
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no usable GPU")
    cells = [Cell(MODE, *HEADLINE, batch) for batch in BATCHES]
    limits = {"seconds": CONTENDER_SECONDS, "step_seconds": STEP_SECONDS}
    times, passed = {}, True
    with tempfile.TemporaryDirectory() as scratch:
        expose_peers(scratch)
        # vLLM's mask is one kernel for few rows and another for many.
        tasks = [("vllm", min(BATCHES)), ("vllm", max(BATCHES))]
        processes.fill_triton_cache(tasks, COMPILE_SECONDS, _compile)
        for contender in (OURS, *SAMPLERS):
            for step, outcome in processes.supervise(_steps, contender, cells, **limits):
                row = times.setdefault((contender, step.route), {})
                if outcome.us:
                    row[step.cell.batch] = outcome.us
                if outcome.error or outcome.wrong_rows:
                    wrong = f"{outcome.wrong_rows} of {outcome.checked_rows} sequences are wrong"
                    print(*step, outcome.error or wrong, sep=": ", file=sys.stderr, flush=True)
                    passed &= contender != OURS
    times["sonic", "recorded"] = SONIC_US
    print(*_table(times), sep="\n")
    print(f"\nMeasured on an {torch.cuda.get_device_name()} with PyTorch {torch.__version__}")
    return passed


def _table(times):
    """`times` maps (contender, route) to microseconds by batch."""
    ours = next(row for (contender, _), row in times.items() if contender == OURS)
    peers = {key: row for key, row in times.items() if key[0] != OURS}

    def line(title, row, digits):
        numbers = (f"{row[batch]:.{digits}f}" if batch in row else "failed" for batch in BATCHES)
        return f"| {title} | {' | '.join(numbers)} |"

    def speed_ups(rows):
        return {n: min(row[n] for row in rows if n in row) / us for n, us in ours.items()}

    titles = " | ".join(f"Batch {batch}" for batch in BATCHES)
    yield f"| Microseconds for {DRAFT_LENGTH} drafts a sequence | {titles} |"
    yield "|---|" + "--:|" * len(BATCHES)
    for (contender, route), row in times.items():
        yield line(PEER_NAMES.get(contender, contender) + (route and f": {route}"), row, 1)
    own = [row for (_, route), row in peers.items() if not route.startswith(MATCHING)]
    yield line("Speed-up over the best of the peers' own verifiers", speed_ups(own), 2)
    yield line("Speed-up over the best route", speed_ups(peers.values()), 2)


def _routes(contender):
    module = load(contender)
    return module.VERIFIERS | {
        f"{MATCHING} ({name})": functools.partial(_draw_and_match, module.ROUTES[MODE][name])
        for name in SAMPLERS.get(contender, ())
    }


def _steps(contender, cells):
    routes = _routes(contender)
    for cell in cells:
        for name, route in routes.items():
            step = Step(contender, name, cell)
            yield step, functools.partial(_time, step, route)


def _compile(contender, batch):
    logits = make_logits(HEADLINE, batch * OUTPUTS, "cuda")
    for route in _routes(contender).values():
        route(logits, MODES[MODE], _draft(logits))


def _draft(logits):
    """Each row's likeliest token, as a good greedy drafter would propose."""
    likeliest = logits.argmax(1)
    ids = likeliest.view(-1, OUTPUTS)[:, :-1]
    probs = torch.zeros(*ids.shape, logits.shape[1], device=logits.device)
    probs.scatter_(2, ids[..., None], 1.0)
    return Drafts(ids.int().contiguous(), probs, likeliest.roll(1).int())


@functools.cache
def _rows():
    return make_logits(HEADLINE, SEQUENCES * OUTPUTS, "cuda")


@functools.lru_cache(1)
def _calls(batch):
    rows = batch * OUTPUTS
    return [(logits, _draft(logits)) for logits in _rows()[: MAX_CALLS * rows].split(rows)]


@functools.cache
def _oracle():
    return Oracle(_rows()[: CHECKED_SEQUENCES * OUTPUTS])


def _time(step, route):
    def verify(call):
        logits, drafts = call
        return route(logits, MODES[MODE], drafts)

    calls = _calls(step.cell.batch)
    verify(calls[0])
    torch.cuda.synchronize()
    us, results = time_calls(verify, calls)
    tokens = torch.cat([_padded(result) for result in results])[:CHECKED_SEQUENCES]
    ids = torch.cat([drafts.ids for _, drafts in calls])[:CHECKED_SEQUENCES]
    right = _is_right(tokens, ids, LIMIT_ROUNDING if step.contender == OURS else PEER_SLACK)
    return Outcome(us, len(tokens), int((~right).sum()))


def _padded(result):
    """vLLM gives each sequence's count of tokens, where the others pad with -1."""
    if isinstance(result, torch.Tensor):
        return result
    tokens, counts = result
    return tokens.masked_fill(torch.arange(OUTPUTS, device=tokens.device) >= counts[:, None], -1)


def _is_right(tokens, ids, slack):
    """Whether each sequence has kept tokens up to the first that is not its draft, then -1."""
    on_path = torch.ones_like(tokens, dtype=torch.bool)
    on_path[:, 1:] = (tokens[:, :-1] == ids).cumprod(1).bool()
    kept = _oracle().is_kept(MODES[MODE], tokens.flatten(), slack).view_as(tokens)
    return torch.where(on_path, kept, tokens == -1).all(1)


def _draw_and_match(sample, logits, mode, drafts):
    tokens = sample(logits, mode).view(-1, OUTPUTS)
    # One launch, where PyTorch's operations would charge the peer for several.
    _match[(len(tokens),)](tokens, drafts.ids, DRAFT_LENGTH, triton.next_power_of_2(OUTPUTS))
    return tokens


@triton.jit
def _match(tokens, ids, LENGTH: tl.constexpr, LANES: tl.constexpr):
    depth = tl.arange(0, LANES)
    outputs = tokens + tl.program_id(0) * (LENGTH + 1) + depth
    drawn = tl.load(outputs, mask=depth < LENGTH, other=0)
    drafted = tl.load(ids + tl.program_id(0) * LENGTH + depth, mask=depth < LENGTH, other=-1)
    last = tl.min(tl.where(drawn == drafted, LENGTH, depth), axis=0)
    tl.store(outputs, -1, mask=(depth > last) & (depth <= LENGTH))
