"""Reads the logits once and does nothing else."""

import functools

import torch
import triton
import triton.language as tl

from tests.bench.peers.routes import per_row


@triton.jit(do_not_specialize=["vectors"])
def _read(words, sink, vectors, WORDS_A_LOAD: tl.constexpr, LOADS: tl.constexpr):
    lanes = tl.arange(0, WORDS_A_LOAD)
    folded = tl.zeros([WORDS_A_LOAD], tl.int32)
    for load in tl.static_range(LOADS):
        at = (tl.program_id(0) * LOADS + load) * WORDS_A_LOAD + lanes
        folded ^= tl.load(words + at, mask=at < 4 * vectors, other=0)
    # A store that could happen keeps the loads alive.
    tl.store(sink + lanes, folded, mask=folded == 0x7FC12345)


def read_once(logits, mode, warps, loads):
    vectors, words_a_load = logits.nbytes // 16, 4 * 32 * warps
    words = logits.view(-1).view(torch.uint8)[: 16 * vectors].view(torch.int32)
    sink = per_row(0, words_a_load, torch.int32)
    grid = (triton.cdiv(len(words), words_a_load * loads),)
    _read[grid](words, sink, vectors, words_a_load, loads, num_warps=warps)


# The floor does not depend on the mode, so it is timed under one.
ROUTES = {
    "greedy": {
        f"{warps} warps, {loads} loads": functools.partial(read_once, warps=warps, loads=loads)
        for warps, loads in ((4, 1), (8, 2), (8, 4))
    }
}
