"""Gives a tokendraw_batch tensors to write to, and reads them as a Result."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from tokendraw._core.batch import Batch
from tokendraw._core.result import Kept, Logprobs, Result
from tokendraw._in_process.cuda_inputs import CudaInputs


class CudaOutputs:
    def __init__(self, batch: Batch, inputs: CudaInputs) -> None:
        self._batch, self._struct = batch, inputs.struct
        self._torch = torch = sys.modules["torch"]
        outputs = batch.outputs
        shape = (outputs, batch.num_samples) if batch.num_samples else (outputs,)
        self._tokens = self._attach("tokens", shape, torch.int32)
        self._reasons = self._attach("reasons", (outputs,), torch.int32)
        if batch.kept:
            vocab = batch.logits.vocab
            width = vocab if batch.max_kept is None else min(batch.max_kept, vocab)
            self._struct.max_kept = width
            self._kept_counts = self._attach("kept_counts", (outputs,), torch.int32, 0)
            self._cutoffs = self._attach("kept_cutoffs", (outputs,), torch.float32, math.nan)
            self._kept_ids = self._attach("kept_ids", (outputs, width), torch.int32)
            self._kept_probs = self._attach("kept_probs", (outputs, width), torch.float32)
        if batch.logprobs:
            top, asked = (outputs, batch.top_logprobs), (outputs, len(batch.logprob_token_ids))
            self._struct.logprob_kind = batch.logprobs
            self._struct.top_n, self._struct.num_requested = top[1], asked[1]
            if asked[1]:
                device = batch.logits.device
                self._struct.requested_ids = inputs.on_device(batch.logprob_token_ids, device)
            self._sampled = self._attach("sampled_logprobs", shape, torch.float32, math.nan)
            self._ranks = self._attach("ranks", shape, torch.int32, 0)
            self._top_ids = self._attach("top_ids", top, torch.int32, -1)
            self._top = self._attach("top_logprobs", top, torch.float32, math.nan)
            self._requested = self._attach("requested_logprobs", asked, torch.float32, math.nan)

    def result(self) -> Result:
        result = Result(self._tokens.long(), self._batch.seed, self._reasons)
        if self._batch.logprobs:
            result.logprobs = Logprobs(
                self._sampled, self._ranks.long(), *self._sorted_top(), self._requested
            )
        if self._batch.kept:
            result.kept = self._kept()
        return result

    def _attach(self, field: str, shape: tuple[int, ...], dtype: Any, fill: Any = None) -> Any:
        """`fill` is what a failed output shows, since the kernel leaves it alone."""
        device = self._batch.logits.device
        if fill is None:
            tensor = self._torch.empty(shape, dtype=dtype, device=device)
        else:
            tensor = self._torch.full(shape, fill, dtype=dtype, device=device)
        setattr(self._struct, field, tensor.data_ptr())
        return tensor

    def _sorted_top(self) -> tuple[Any, Any]:
        """Likeliest first and ties by id, as the server lists them."""
        if not self._batch.top_logprobs:
            return self._top_ids.long(), self._top
        ids, order = self._top_ids.long().sort(dim=1)
        unused = (ids < 0) & (self._reasons == 0)[:, None]
        scores = self._top.gather(1, order).masked_fill(unused, -math.inf)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        return ids.gather(1, order), scores

    def _kept(self) -> list[Kept]:
        counts, cutoffs = self._kept_counts.tolist(), self._cutoffs.tolist()
        ids = self._kept_ids[:, : max(counts)].cpu().numpy()
        probs = self._kept_probs[:, : max(counts)].cpu().numpy()
        return [
            Kept(count, cutoffs[row], ids[row, :count].astype(np.int64), probs[row, :count].copy())
            for row, count in enumerate(counts)
        ]
