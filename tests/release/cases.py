"""The calls whose answers golden/ holds. Add cases, but never change one that a release recorded.

Inputs come from a hash and exact arithmetic, so that no platform or NumPy release changes them.
"""

from __future__ import annotations

import functools
import hashlib
import math

import numpy as np

ORDERS = ("top_k_first", "joint", "min_p_first", "temperature_last")
LOGPROB_KINDS = ("raw", "adjusted", "tempered", "drawn")
DTYPES = ("float32", "float16", "bfloat16")


def noise(label, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_256(label.encode()).digest(size), dtype).reshape(shape)


@functools.cache
def bell(rows, vocab):
    """Logits with a standard deviation of 2.3. Their 2^18 levels make some ties, even in fp32."""
    levels = noise("logits", (rows, vocab, 4), "<u2").sum(axis=2, dtype=np.int64)
    return ((levels - 2**17) / 2**14).astype(np.float32)


class Case:
    """The keyword arguments of sample(), and its logits with `edits` at some (row, token)."""

    def __init__(self, dtype="float32", shape=(4, 1003), edits=None, **options):
        self.dtype, self.shape, self.edits = dtype, shape, edits or {}
        self.options = {"seed": 7, "num_samples": 3, **options}

    def bits(self):
        """The logits as integers, since NumPy has no bfloat16."""
        values = bell(*self.shape)
        values = values * values if self.options.get("probabilities") else values.copy()
        for place, value in self.edits.items():
            values[place] = value
        if self.dtype == "bfloat16":
            return (values.view(np.int32) >> 16).astype(np.int16)
        return values.astype(self.dtype).view(np.int32 if self.dtype == "float32" else np.int16)


def likeliest(count):
    """Each row's best tokens, because controls on the others would rarely change a draw."""
    return np.argsort(-bell(4, 1003), axis=1, kind="stable")[:, :count].tolist()


def grammar_mask(*shape):
    return noise("mask", shape, "<i4").copy()


KEPT = {"kept": True, "max_kept": 3}
SCORES = {"top_logprobs": 3, "logprob_token_ids": [0, 1002]}
FILTERS = {
    "greedy": {"temperature": 0},
    "temperature": {"temperature": 0.7},
    "top_k": {"top_k": 50},
    "top_p": {"top_p": 0.9},
    "min_p": {"min_p": 0.05},
    "top_k and top_p": {"top_k": 50, "top_p": 0.9},
}
HISTORIES = {
    "prompt_token_ids": [best[::2] for best in likeliest(12)],
    "output_token_ids": [best[:5] + best[1:3] * 2 for best in likeliest(12)],
}
CONTROLS = {
    "bias": {"logit_bias": [{a: -math.inf, b: -1.25, 5: 2.7} for a, b in likeliest(2)]},
    "one bias for all": {"logit_bias": {0: 2.1, 1002: 4.3}},
    "allowed": {"allowed_token_ids": [list(range(row, 1003, 7)) for row in range(4)]},
    "banned": {"banned_token_ids": likeliest(6)},
    "repetition": {"repetition_penalty": 1.3, **HISTORIES},
    "frequency": {"frequency_penalty": [0.3, -0.3, 0, 1.1], **HISTORIES},
    "presence": {"presence_penalty": 0.7, **HISTORIES},
    "mask": {"mask": grammar_mask(4, 32)},
    "one short mask": {"mask": grammar_mask(20)},
}
EVERY_CONTROL = {
    name: value
    for control in ("bias", "banned", "repetition", "frequency", "presence", "mask")
    for name, value in CONTROLS[control].items()
}
PER_OUTPUT = {
    "temperature": [0.6, 0, 1.5, 1],
    "top_k": [40, 0, -1, 7],
    "top_p": [0.8, 1, 0.5, 0.95],
    "min_p": [0.01, 0, 0.2, 0.1],
    "filter_order": list(ORDERS),
    "seed": [1, 2, 2**64 - 1, 2**40],
    "offset": [0, 5, 2**33, 2**64 - 1],
    "stream": [0, 0, 2**32 - 1, 9],
}

CASES = {
    **{
        f"{name}, {dtype}": Case(dtype, (2, 32_001), **KEPT, **options)
        for name, options in FILTERS.items()
        for dtype in DTYPES
    },
    **{
        f"order {order}": Case(
            filter_order=order, temperature=1.4, top_k=60, top_p=0.6, min_p=0.15, **KEPT
        )
        for order in ORDERS
    },
    **{name: Case(top_p=0.8, **KEPT, **options) for name, options in CONTROLS.items()},
    **{
        f"logprobs {kind}": Case(
            "bfloat16", temperature=0.8, top_k=20, logprobs=kind, **SCORES, **EVERY_CONTROL
        )
        for kind in LOGPROB_KINDS
    },
    "greedy with controls": Case(temperature=0, logprobs="raw", **EVERY_CONTROL),
    "fewer possible than the top": Case(top_k=2, logprobs="drawn", **SCORES),
    "parameters per output": Case("float16", **PER_OUTPUT, **KEPT),
    "streams wrap around": Case(seed=2**63 + 5, offset=2**32 + 1, stream=2**32 - 2),
    "indices": Case(shape=(6, 1003), indices=[5, 0, 5, 2], **PER_OUTPUT, **KEPT),
    "whole kept set": Case("bfloat16", top_k=5, kept=True),
    "a tie at the cutoff": Case(edits={(0, 3): 9, (0, 700): 9, (0, 9): 10}, top_k=2, **KEPT),
    "infinite logits": Case(edits={(1, 4): math.inf, (1, 900): math.inf}, top_p=0.5, **KEPT),
    "probabilities": Case(probabilities=True, top_p=0.7, min_p=0.1, logprobs="drawn", **KEPT),
    "one token": Case(shape=(1, 1), **KEPT),
    "many rows": Case("bfloat16", (70, 517), top_k=50, top_p=0.9, num_samples=1),
    "large enough to split": Case(shape=(7, 128_256), top_k=50, top_p=0.9, logprobs="raw", **KEPT),
    "largest vocabulary": Case("bfloat16", (1, 2**20), top_p=0.95, **KEPT),
    "failed rows": Case(
        edits={(1, 17): math.nan},
        banned_token_ids=[[], [], list(range(1003)), []],
        logprobs="raw",
        **SCORES,
        **KEPT,
    ),
    "a negative probability": Case(edits={(3, 8): -1}, probabilities=True),
    "refused temperature": Case(temperature=-1),
    "refused top_p": Case(top_p=1.5),
    "refused index": Case(indices=[0, 4]),
    "refused banned id": Case(banned_token_ids=[1003]),
}
