"""Puts the replies to a batch's parts together as one Result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from grpc import StatusCode

from tokendraw._core.batch import Batch
from tokendraw._core.errors import Error
from tokendraw._core.logits import Array
from tokendraw._core.result import Kept, Logprobs, Result, RowError, fold
from tokendraw._remote.encode import Part
from tokendraw.v1 import sampler_pb2 as pb


def result_of(batch: Batch, replies: Sequence[tuple[Part, pb.SampleResponse]]) -> Result:
    if batch.revision and any(reply.revision < batch.revision for _, reply in replies):
        raise Error(
            "the server is too old for this call: it ignores the race, drafts, target_ids, entropy "
            "and the filters beyond top-k, top-p and min-p; upgrade it",
            StatusCode.UNIMPLEMENTED,
        )
    if len(replies) == 1:
        tokens = np.array(replies[0][1].token_ids[:], np.int64)
    else:
        tokens = np.empty((batch.outputs, batch.num_samples or 1), np.int64)
        for part, reply in replies:
            tokens[part.outputs] = np.reshape(reply.token_ids[:], (len(part.outputs), -1))
        tokens = tokens.ravel()
    if batch.num_samples:
        tokens = tokens.reshape(batch.outputs, batch.num_samples)
    reasons = {}
    for part, reply in replies:
        if reply.errors:
            reasons.update({part.outputs[error.row]: error.reason for error in reply.errors})
    result = Result(batch.logits.alike(tokens), batch.seed, reasons)
    if batch.kept or batch.logprobs:
        has_token = (tokens.reshape(batch.outputs, -1)[:, 0] >= 0).tolist()
        details = {
            output: detail
            for part, reply in replies
            for output, detail in zip(part.outputs, reply.details, strict=True)
            if has_token[output]
        }
        if batch.kept:
            result.kept = [_kept(details.get(output)) for output in range(batch.outputs)]
        if batch.logprobs:
            result.logprobs = _logprobs(batch, tokens.shape, details)
    if batch.grid:
        fold(result, batch.grid)
    if reasons and batch.check:
        raise RowError(result)
    return result


def _kept(details: pb.Details | None) -> Kept:
    kept = pb.Kept(cutoff=np.nan) if details is None else details.kept
    ids, probs = np.array(kept.token_ids[:], np.int64), np.array(kept.probs[:], np.float32)
    return Kept(kept.count, kept.cutoff, ids, probs)


def _logprobs(batch: Batch, shape: tuple[int, ...], details: dict[int, pb.Details]) -> Logprobs:
    sampled = np.full((batch.outputs, batch.num_samples or 1), np.nan, np.float32)
    ranks = np.zeros(sampled.shape, np.int64)
    top = np.full((batch.outputs, batch.top_logprobs), np.nan, np.float32)
    top_ids = np.full(top.shape, -1, np.int64)
    requested = np.full((batch.outputs, len(batch.logprob_token_ids)), np.nan, np.float32)
    for output, detail in details.items():
        scores = detail.logprobs
        possible = len(scores.top)
        sampled[output] = scores.sampled[:]
        ranks[output] = scores.ranks[:]
        top_ids[output, :possible] = scores.top_token_ids[:]
        top[output, :possible] = scores.top[:]
        top[output, possible:] = -np.inf
        requested[output] = scores.requested[:]
    arrays: list[Array] = [sampled.reshape(shape), ranks.reshape(shape), top_ids, top, requested]
    logprobs = Logprobs(*map(batch.logits.alike, arrays))
    if batch.has_targets:
        logprobs.target = _each(batch, details, "target", np.float32(np.nan))
        logprobs.target_rank = _each(batch, details, "target_rank", np.int64(0))
    if batch.entropy:
        logprobs.entropy = _each(batch, details, "entropy", np.float32(np.nan))
    return logprobs


def _each(batch: Batch, details: dict[int, pb.Details], field: str, absent: np.generic) -> Array:
    values = np.full(batch.outputs, absent)
    values[list(details)] = [getattr(detail.logprobs, field) for detail in details.values()]
    return batch.logits.alike(values)
