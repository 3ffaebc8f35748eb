"""Holds the tokens of a timed call to the CPU backend."""

import torch

REPORTS = ("logprobs", "top_logprobs", "entropy", "target_ids")


def differ(reference, call, tokens):
    """Which of our tokens are not the reference's."""
    expected = reference.sample(call.logits.cpu(), **_draw_on_host(call.options))
    return tokens.cpu() != expected.token_ids


def not_kept(reference, call, tokens):
    """Which of another sampler's tokens the reference could not have drawn."""
    options = _draw_on_host(call.options) | {"logprobs": "drawn", "target_ids": tokens.cpu()}
    logprobs = reference.sample(call.logits.cpu(), **options).logprobs
    # An id outside the vocabulary has log-probability 0 and rank 0.
    return ~logprobs.target.isfinite() | (logprobs.target_rank == 0)


def _draw_on_host(options):
    return {name: _on_host(value) for name, value in options.items() if name not in REPORTS}


def _on_host(value):
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    return value.cpu() if isinstance(value, torch.Tensor) else value
