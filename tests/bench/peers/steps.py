"""The work done on the GPU, as steps that a supervised process takes one at a time."""

import functools
import importlib
import math
from typing import NamedTuple

import torch

from tests.bench.peers.cells import HEADLINE, MODES, RACE, Cell, recorded
from tests.bench.peers.logits import make_logits
from tests.bench.peers.oracle import Oracle, arrival_times, philox_uniform
from tests.bench.peers.routes import OFFSET, SEED
from tests.bench.peers.timing import time_calls

OURS, FLOOR, KEPT_SETS = "tokendraw", "floor", "kept sets"
ROWS = 2048
CHECKED_ROWS = 256
MAX_CALLS = 64
# A peer's route this many times slower than the recorded best cannot decide its cell.
HOPELESS = 3
# Peers' tokens are checked only to show that we call them correctly.
PEER_SLACK = 0.01
# FlashInfer holds probabilities in fp32.
FLASHINFER_ROUNDING = 1e-5


class Step(NamedTuple):
    contender: str
    route: str
    cell: Cell


class Outcome(NamedTuple):
    us: float | None = None
    checked_rows: int = 0
    wrong_rows: int = 0
    rounded_rows: int = 0
    error: str = ""


def load(contender):
    return importlib.import_module(f"tests.bench.peers.routes.{contender}")


def timing_steps(contender, cells):
    routes = load(contender).ROUTES
    for cell in cells:
        for name, route in routes.get(cell.mode, {}).items():
            step = Step(contender, name, cell)
            yield step, functools.partial(_time, step, route)


def kept_set_steps(contender, cells):
    for cell in dict.fromkeys(cell._replace(batch=CHECKED_ROWS) for cell in cells):
        if MODES[cell.mode].top_k or MODES[cell.mode].top_p < 1:
            yield Step(contender, "flashinfer", cell), functools.partial(_compare_kept_sets, cell)


def compile_kernels(contender, cell):
    for route in load(contender).ROUTES.get(cell.mode, {}).values():
        route(make_logits(cell.source, cell.batch, "cuda"), MODES[cell.mode])


@functools.lru_cache(1)
def _rows(source):
    return make_logits(source, ROWS, "cuda")


@functools.lru_cache(1)
def _batches(source, batch):
    # Copies, so that each batch is aligned as a model's output would be.
    return [rows.clone() for rows in _rows(source)[: MAX_CALLS * batch].split(batch)]


@functools.lru_cache(1)
def _oracle(source):
    return Oracle(_rows(source)[:CHECKED_ROWS])


@functools.lru_cache(1)
def _arrival_times(vocab):
    return arrival_times(SEED, OFFSET, CHECKED_ROWS, vocab, "cuda")


def _time(step, route):
    contender, cell = step.contender, step.cell
    mode, batches = MODES[cell.mode], _batches(cell.source, cell.batch)
    route(batches[0], mode)
    torch.cuda.synchronize()
    similar = recorded().get(cell) or recorded()[Cell(cell.mode, *HEADLINE, cell.batch)]
    slow_us = math.inf if contender in (OURS, FLOOR) else HOPELESS * similar.fastest_peer_us
    us, results = time_calls(lambda logits: route(logits, mode), batches, slow_us)
    if contender == FLOOR:
        return Outcome(us)
    tokens, oracle = torch.cat(results)[:CHECKED_ROWS], _oracle(cell.source)
    streams = [row % cell.batch for row in range(len(tokens))]
    if contender != OURS:
        right = oracle.is_kept(mode, tokens, PEER_SLACK)
    elif step.route == RACE:
        right = oracle.is_the_winner(mode, tokens, _arrival_times(cell.vocab)[streams])
    else:
        uniforms = [philox_uniform(SEED, OFFSET, stream) for stream in streams]
        right = oracle.is_the_draw(mode, tokens, uniforms)
    return Outcome(us, len(tokens), int((~right).sum()))


def _compare_kept_sets(cell):
    mode, logits = MODES[cell.mode], _rows(cell.source)[:CHECKED_ROWS]
    differs = load(OURS).kept(logits, mode) != load("flashinfer").kept(logits, mode)
    excused = _oracle(cell.source).near_a_limit(mode, FLASHINFER_ROUNDING)
    wrong = int((differs & ~excused).any(1).sum())
    return Outcome(None, len(logits), wrong, int(differs.any(1).sum()) - wrong)
