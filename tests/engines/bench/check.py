"""Holds the plug-in's classes to CpuSampler's tokens, on whichever device the batch is."""

import contextlib
from types import SimpleNamespace

import numpy as np
import tokendraw
import torch
from tokendraw.engines.vllm._verifier import Verifier

from tests.engines.bench.mixed_batch import DRAFT, OFF, PROMPT

SPECULATION = SimpleNamespace(
    num_speculative_tokens=DRAFT,
    rejection_sample_method="standard",
    enable_adaptive_verification=False,
    fly_entropy_threshold=None,
    fly_entropy_top_k=None,
)


@contextlib.contextmanager
def no_waits(device):
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
        yield


def expected_tokens(batch, sampler):
    """[rows, DRAFT + 1]: what plain decoding gives if the logits stay as they are."""
    options = {name: np.float32([each[name] for each in batch.settings]) for name in OFF}
    options |= dict(top_k=options["top_k"].astype(int), filter_order="min_p_first")
    options["seed"] = sampler.sampling_states.seeds.np[batch.slots]
    tokens = batch.histories
    with tokendraw.CpuSampler() as reference:
        for _ in range(DRAFT + 1):
            history = dict(prompt_token_ids=tokens[:, :PROMPT], output_token_ids=tokens[:, PROMPT:])
            step = reference.sample(
                batch.logits.cpu(), offset=tokens.shape[1], **history, **options
            )
            tokens = np.c_[tokens, step.token_ids]
    return tokens[:, -DRAFT - 1 :]


def check(batch, sampler):
    expected, rows = expected_tokens(batch, sampler), len(batch.slots)
    right = (np.arange(rows) + 2) % (DRAFT + 1)  # how many of each draft's tokens are
    drafts = (expected[:, :DRAFT] + (np.arange(DRAFT) >= right[:, None])) % batch.vocab
    plain, drafted = batch.inputs(), batch.inputs(drafts)
    repeated, bad = batch.logits.repeat_interleave(DRAFT + 1, 0), batch.logits.clone()
    bad[0, 5] = torch.nan
    verifier = Verifier(sampler, SPECULATION, batch.device)
    verifier(repeated, drafted)  # The first call sets things up, and may wait.
    with no_waits(batch.device):
        step, verified = sampler(batch.logits, plain), verifier(repeated, drafted)
        failing = sampler(bad, plain)

    np.testing.assert_array_equal(step.sampled_token_ids.cpu(), expected[:, :1])
    assert step.num_sampled.tolist() == [1] * rows
    assert not step.num_rejected.any() and not step.num_nans.any()
    expected_path = np.where(np.arange(DRAFT + 1) <= right[:, None], expected, -1)
    np.testing.assert_array_equal(verified.sampled_token_ids.cpu(), expected_path)
    assert verified.num_sampled.tolist() == (right + 1).tolist()
    assert failing.sampled_token_ids[:, 0].tolist() == [2, *expected[1:, 0]]
    assert failing.num_nans.tolist() == [1] + [0] * (rows - 1)
