"""vLLM's Triton sampler, in the order in which its engine runs it. It has no joint order."""

import contextlib
import functools
import importlib
from types import SimpleNamespace
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tests.bench.peers.routes import SEED, per_row, provide_module, row_numbers

provide_module("vllm.envs")
provide_module("vllm.triton_utils", HAS_TRITON=True, triton=triton, tl=tl, tldevice=libdevice)
provide_module("vllm.platforms", current_platform=SimpleNamespace(is_cuda_alike=lambda: True))
provide_module("vllm.utils.gpu_sync_debug", gpu_sync_allowed=contextlib.nullcontext)
provide_module(
    "vllm.utils.platform_utils",
    num_compute_units=lambda index: torch.cuda.get_device_properties(index).multi_processor_count,
)
# Only a cache of draft logits uses what comes from these.
for _name in ("distributed.parallel_state", "v1.worker.gpu.input_batch"):
    provide_module(f"vllm.{_name}", __getattr__=mock.Mock().__getattr__)
provide_module("vllm.v1.worker.gpu.sample.batch_shard", __getattr__=mock.Mock().__getattr__)

_argmax, _gumbel, _min_p = (
    importlib.import_module(f"vllm.v1.worker.gpu.sample.{name}")
    for name in ("greedy_argmax", "gumbel", "min_p")
)
_top_k_top_p = importlib.import_module("vllm.v1.sample.ops.topk_topp_triton")
_rejection = importlib.import_module("vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils")


def argmax(logits, mode):
    return _argmax.greedy_argmax(logits)


def draw(logits, mode):
    rows = len(logits)
    return _gumbel.gumbel_sample(
        logits,
        row_numbers(rows),
        per_row(mode.temperature, rows),
        seed=per_row(SEED, rows, torch.int64),
        pos=row_numbers(rows, torch.int64),
        apply_temperature=mode.temperature != 1,
        is_drafting=False,
    )


def _mask(logits, mode):
    rows = len(logits)
    # Its filters work in place, so its engine always copies.
    logits = logits.to(torch.float32, copy=True)
    if mode.min_p:
        _min_p.apply_min_p(logits, row_numbers(rows), per_row(mode.min_p, rows))
    return _top_k_top_p.apply_top_k_top_p_triton(
        logits,
        per_row(mode.top_k, rows, torch.int32) if mode.top_k else None,
        per_row(mode.top_p, rows) if mode.top_p < 1 else None,
        has_topp_only_rows=not mode.top_k,
    )


def mask_then_draw(logits, mode):
    return draw(_mask(logits, mode), mode)


@functools.cache
def _layout(sequences, length):
    rows = row_numbers(sequences * (length + 1))
    return {
        "cu_num_logits": row_numbers(sequences + 1) * (length + 1),
        "pos": rows.long(),
        "idx_mapping": row_numbers(sequences),
        "expanded_idx_mapping": rows // (length + 1),
        "expanded_local_pos": rows % (length + 1),
        "num_speculative_steps": length,
    }


def verify(logits, mode, drafts):
    """Without draft logits, which is its default and reads the least."""
    sequences, length = drafts.ids.shape
    return _rejection.rejection_sample(
        _mask(logits, mode),
        draft_logits_cache=None,
        draft_sampled=drafts.inputs,
        temperature=per_row(mode.temperature, sequences),
        seed=per_row(SEED, sequences, torch.int64),
        skip_masked_vocab_blocks=True,
        **_layout(sequences, length),
    )


VERIFIERS = {"mask, rejection sampler": verify}
ROUTES = {
    "greedy": {"argmax": argmax},
    "temperature": {"Gumbel": draw},
    **{mode: {"mask": mask_then_draw} for mode in ("min_p", "top_k", "top_p", "top_k_first")},
}
