"""What vLLM needs beside a step's tokens. One launch does it, since launches are most of a step."""

# mypy: disable-error-code="import-not-found, import-untyped, misc, untyped-decorator"
from __future__ import annotations

from typing import Any

import torch
from vllm.triton_utils import tl, triton

_BLOCK = 128


@triton.jit(do_not_specialize=["rows"])
def _settle_kernel(
    tokens: tl.tensor,
    counts: tl.tensor,
    slots: tl.tensor,
    seq_lens: tl.tensor,
    prefill_lens: tl.tensor,
    end_tokens: tl.tensor,
    rows: tl.int32,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0) * block + tl.arange(0, block)
    inside = row < rows
    slot = tl.load(slots + row, mask=inside, other=0)
    failed = tl.load(tokens + row, mask=inside, other=0) < 0
    tl.store(tokens + row, tl.load(end_tokens + slot, mask=failed, other=0), mask=failed)
    # A chunk of a prompt that is not its last gives no token.
    prefill_len = tl.load(prefill_lens + slot, mask=inside, other=0)
    sampled = tl.load(seq_lens + row, mask=inside, other=0) >= prefill_len
    tl.store(counts + row, sampled.to(tl.int32), mask=inside)
    padded = tl.num_programs(0) * block
    tl.store(counts + padded + row, tl.zeros_like(row), mask=inside)
    tl.store(counts + 2 * padded + row, (sampled & failed).to(tl.int32), mask=inside)


def settle(
    tokens: torch.Tensor, batch: Any, prefill_lens: torch.Tensor, end_tokens: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """Gives each failed row its end token. Returns the sampled, rejected and failed counts."""
    rows = batch.num_reqs
    blocks = -(-rows // _BLOCK)
    # The padding keeps the three aligned, or Triton would compile vLLM's kernels a second time.
    counts = tokens.new_empty((3, blocks * _BLOCK), dtype=torch.int32)
    _settle_kernel[(blocks,)](
        tokens, counts, batch.idx_mapping, batch.seq_lens, prefill_lens, end_tokens, rows, _BLOCK
    )
    return counts[:, :rows].unbind()
