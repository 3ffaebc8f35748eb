"""What our call adds to a CUDA graph in which a matrix product has just written the logits."""

import functools
import statistics

import torch

from tests.bench.peers.cells import BATCHES, HEADLINE, MODE_TITLES, MODES
from tests.bench.peers.logits import make_logits
from tests.bench.peers.routes.tokendraw import sample
from tests.bench.peers.timing import capture, median_us, use_side_stream

TIMED_MODES = ("greedy", "temperature", "top_k_first")
WIDTH = 2048  # Llama 3.2 1B's, whose vocabulary this is
MAX_CALLS = 16
ROUNDS = 41


def table():
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no usable GPU")
    use_side_stream()
    # Random weights would give flat rows. With one-hot states, each column is an LLM-like row.
    weight = make_logits(HEADLINE, WIDTH, "cuda").T.contiguous()
    columns = [_measure(weight, batch) for batch in BATCHES]
    titles = ("the product alone", *(f"added by {MODE_TITLES[name]}" for name in TIMED_MODES))
    lines = [
        f"| Microseconds, by the race | {' | '.join(f'Batch {batch}' for batch in BATCHES)} |",
        "|---|" + "--:|" * len(BATCHES),
    ]
    for title, *times in zip(titles, *columns, strict=True):
        lines.append(f"| {title} | {' | '.join(f'{us:.1f}' for us in times)} |")
    return "\n".join(lines) + "\n"


def _measure(weight, batch):
    """The product's time, then what each mode adds to it."""
    states = torch.eye(WIDTH, dtype=weight.dtype, device=weight.device)
    states = states[: MAX_CALLS * batch].split(batch)
    logits = weight.new_empty(batch, len(weight))

    def product(state):
        return torch.mm(state, weight.T, out=logits)

    def step(mode, early_start, state):
        return sample(product(state), mode, early_start=early_start)

    product(states[0])
    graphs = [capture(product, states)[0]]
    # A graph writes to its results, so they must outlive its replays.
    results = []
    for name in TIMED_MODES:
        expected = torch.cat([step(MODES[name], False, state) for state in states])
        as_in_production = functools.partial(step, MODES[name], True)
        as_in_production(states[0])
        graph, tokens = capture(as_in_production, states)
        if not torch.equal(torch.cat(tokens), expected):
            raise SystemExit(f"an early start changes the tokens of {name} at batch {batch}")
        graphs.append(graph)
        results.append(tokens)

    # The graphs take turns, because the product's time drifts by more than a call takes.
    rounds = [[median_us(g.replay, 1) / len(states) for g in graphs] for _ in range(ROUNDS)]
    added = [[us - alone for us in others] for alone, *others in rounds]
    alone = statistics.median(times[0] for times in rounds)
    return alone, *map(statistics.median, zip(*added, strict=True))
