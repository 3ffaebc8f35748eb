"""TokenSpeed's Triton samplers, built by stock Triton in place of its fork. It has no joint order.

Scratch is allocated by each call, which costs no GPU time.
"""

import functools
import importlib

import torch
import triton
import triton.language as tl

from tests.bench.peers.routes import SEED, per_row, provide_module, row_numbers

provide_module("tokenspeed_kernel._triton", triton=triton, tl=tl)
_gumbel, _min_p, _top_p, _top_k = (
    importlib.import_module(f"tokenspeed_kernel.ops.sampling.triton.{name}")
    for name in ("gumbel", "min_p", "topp", "topk_topp")
)
BLOCK = 1024


def _floats(*shape):
    return torch.empty(shape, dtype=torch.float32, device="cuda")


def _ints(*shape):
    return torch.empty(shape, dtype=torch.int32, device="cuda")


def _call(sampler, logits, mode, filters=(), scratch=(), **options):
    """They all take their arguments in this order."""
    rows = len(logits)
    dtypes = {"top_k": torch.int32, "top_p": torch.float32, "min_p": torch.float32}
    return sampler(
        logits,
        row_numbers(rows),
        per_row(mode.temperature, rows),
        *(per_row(getattr(mode, name), rows, dtypes[name]) for name in filters),
        per_row(SEED, rows, torch.int64),
        row_numbers(rows, torch.int64),
        *scratch,
        _ints(rows),
        **options,
    )


def _rows_and_blocks(logits):
    return len(logits), triton.cdiv(logits.shape[1], BLOCK)


def split_gumbel(logits, mode):
    shape = _rows_and_blocks(logits)
    return _call(
        _gumbel.gumbel_sample_from_pools, logits, mode, (), (_ints(*shape), _floats(*shape))
    )


def compact_gumbel(logits, mode):
    return _call(_gumbel.gumbel_sample_from_pools_compact, logits, mode, block_size=4096)


def split_min_p(logits, mode):
    rows, blocks = _rows_and_blocks(logits)
    scratch = (_ints(rows, blocks), _floats(rows, blocks), _floats(rows))
    return _call(_min_p.gumbel_sample_min_p_from_pools_parallel, logits, mode, ["min_p"], scratch)


def compact_min_p(logits, mode):
    return _call(_min_p.gumbel_sample_min_p_from_pools, logits, mode, ["min_p"])


def reject_by_top_p(logits, mode):
    rows, blocks = _rows_and_blocks(logits)
    attempts = _top_p._TOP_P_PARALLEL_NUM_ATTEMPTS
    scratch = [
        make(*shape)
        for shape, makers in (
            ((rows, blocks), (_floats, _floats, _ints)),
            ((rows, blocks, attempts), (_floats, _floats, _ints)),
            ((rows,), (_floats, _floats, _ints)),
            ((rows, attempts), (_floats, _ints)),
            ((rows,), (_ints,)),
        )
        for make in makers
    ]
    return _call(_top_p.gumbel_sample_top_p_parallel_from_pools, logits, mode, ["top_p"], scratch)


def merge_candidates(logits, mode):
    rows, blocks = _rows_and_blocks(logits)
    pad = triton.next_power_of_2(mode.top_k)
    scratch = (_ints(rows, blocks * pad), _floats(rows, blocks * pad))
    sampler = _top_k.gumbel_sample_top_k_top_p_from_pools
    return _call(
        sampler, logits, mode, ["top_k", "top_p"], scratch, block_size=BLOCK, top_k_pad=pad
    )


@functools.cache
def _qrita_table():
    return torch.tensor(_top_k._QRITA_PERCENTILE_TO_STD_TABLE, device="cuda")


def qrita(logits, mode):
    scratch = (_floats(*logits.shape), _qrita_table())
    sampler = _top_k.gumbel_sample_top_k_top_p_qrita_from_pools
    return _call(sampler, logits, mode, ["top_k", "top_p"], scratch)


_TOP_K = {"candidates": merge_candidates, "Qrita": qrita}
ROUTES = {
    "temperature": {"split": split_gumbel, "compact": compact_gumbel},
    "min_p": {"split": split_min_p, "compact": compact_min_p},
    "top_k": _TOP_K,
    "top_p": {"rejection": reject_by_top_p},
    "top_k_first": _TOP_K,
}
