"""The calls whose answers answers.jsonl holds. Add cases, but never change a recorded one.

Inputs come from a hash and exact arithmetic, so that no platform or NumPy release changes them.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import math

import numpy as np

DRAWS = ("cumulative", "race")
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
        self.options = {"seed": 7, "offset": 0, "num_samples": 3, **options}

    def under(self, draw):
        case = copy.copy(self)
        case.options = {"draw": draw, **self.options}
        return case

    def bits(self):
        """The logits as integers, since NumPy has no bfloat16."""
        values = bell(*self.shape)
        values = values * values if self.options.get("probabilities") else values.copy()
        for place, value in self.edits.items():
            values[place] = value
        if self.dtype == "bfloat16":
            return (values.view(np.int32) >> 16).astype(np.int16)
        return values.astype(self.dtype).view(np.int32 if self.dtype == "float32" else np.int16)


class ScoreCase(Case):
    """A call of score(), whose logits take the shape of `token_ids`."""

    def __init__(self, dtype, vocab, token_ids, edits=None):
        super().__init__(dtype, (np.size(token_ids), vocab), edits)
        self.options = {"token_ids": np.array(token_ids)}


def likeliest(count, shape=(4, 1003)):
    """Each row's best tokens, because controls on the others would rarely change a draw."""
    return np.argsort(-bell(*shape), axis=1, kind="stable")[:, :count].tolist()


def padded(lists):
    width = max(map(len, lists))
    return np.array([ids + [-1] * (width - len(ids)) for ids in lists], np.int32)


def token_counts(lists, vocab=1003):
    return np.array([np.bincount(ids, minlength=vocab) for ids in lists], np.int32)


def token_bits(lists, vocab=1003):
    present = token_counts(lists, 32 * math.ceil(vocab / 32)) > 0
    return np.packbits(present, axis=1, bitorder="little").view("<i4")


def peaks(*tokens):
    """Edits that give row i the token tokens[i] nearly always, so that drafts can be right."""
    return {(row, token): 14 for row, token in enumerate(tokens)}


def grammar_mask(*shape):
    return noise("mask", shape, "<i4").copy()


KEPT = {"kept": True}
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
CHAIN_FILTERS = {
    "top_n_sigma": {"top_n_sigma": 1.2},
    "typical_p": {"typical_p": 0.4},
    "epsilon_cutoff": {"epsilon_cutoff": 0.003},
    "eta_cutoff": {"eta_cutoff": 0.02},
    "xtc": {"xtc_threshold": 0.002, "xtc_probability": 0.6},
}
AFTER_TOP_K = CHAIN_FILTERS | {
    "epsilon_cutoff": {"epsilon_cutoff": 0.008},
    "eta_cutoff": {"eta_cutoff": 0.3},
    "xtc": {"xtc_threshold": 0.02, "xtc_probability": 0.6},
}
EVERY_FILTER = {
    "top_n_sigma": 2.5,
    "top_k": 200,
    "top_p": 0.93,
    "min_p": 0.004,
    "typical_p": 0.9,
    "epsilon_cutoff": 0.002,
    "eta_cutoff": 0.01,
    "xtc_threshold": 0.03,
    "xtc_probability": 0.6,
}
NARROW_FILTERS = {
    "top_k": {"top_k": 2},
    "top_p": {"top_p": 0.1},
    "min_p": {"min_p": 0.9},
    "top_n_sigma": {"top_n_sigma": 0.1},
    "typical_p": {"typical_p": 0.01},
    "epsilon_cutoff": {"epsilon_cutoff": 0.5},
    "eta_cutoff": {"eta_cutoff": 0.9, "temperature": 0.2},
    "xtc": {"top_k": 12, "xtc_threshold": 0.06, "xtc_probability": 1},
}
PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.3, "presence_penalty": 0.7}
DENSE_HISTORIES = {
    "output_token_counts": token_counts(HISTORIES["output_token_ids"]),
    "prompt_mask": token_bits(HISTORIES["prompt_token_ids"]),
}
TARGETS = {"target_ids": [likeliest(3)[0][2], -100, 1002, likeliest(1)[3][0]], "entropy": True}

# Requests as engines send them, at the size where a GPU shares a row among blocks.
LARGE = (3, 128_256)
LARGE_HISTORIES = {
    "prompt_token_ids": (noise("prompt", (3, 8000), "<u4") % LARGE[1]).astype(np.int32),
    "output_token_ids": [best[::2] + best[:40] for best in likeliest(2000, LARGE)],
}
LARGE_REQUESTS = {
    "no filter": {},
    "top_p": {"temperature": 0.6, "top_p": 0.9},
    "a flat nucleus": {"temperature": 1.5, "top_p": 0.95},
    "a large top_k": {"top_k": 5000, "top_p": 0.99},
    "min_p": {"min_p": 0.05},
    "every filter": EVERY_FILTER | {"xtc_threshold": 0.006},
    "penalties": {"top_k": 20, "top_p": 0.8, **PENALTIES, **LARGE_HISTORIES},
    "penalties that raise": {"top_p": 0.8, "presence_penalty": -1.5, **LARGE_HISTORIES},
    "dense histories": {
        "top_k": 50,
        "output_token_counts": token_counts(LARGE_HISTORIES["output_token_ids"], LARGE[1]),
        "prompt_mask": token_bits(LARGE_HISTORIES["prompt_token_ids"], LARGE[1]),
        **PENALTIES,
    },
    "a mask": {"top_p": 0.9, "mask": grammar_mask(3, 4008)},
    "greedy with the top 20": {"temperature": 0, "logprobs": "raw", "top_logprobs": 20},
    **{
        f"logprobs {kind}": {
            "temperature": 0.8,
            "top_p": 0.9,
            "logprobs": kind,
            "top_logprobs": 5,
            "target_ids": [0, 77_777, likeliest(4, LARGE)[2][3]],
            "entropy": True,
            "mask": grammar_mask(3, 4008),
            **PENALTIES,
            **LARGE_HISTORIES,
        }
        for kind in LOGPROB_KINDS
    },
}

# Three sequences, whose drafts are right to the end, wrong in the middle, and empty.
CHAINS = {
    "shape": (9, 1003),
    "edits": peaks(11, 12, 11, 14, 21, 22, 23, 24),
    "drafts": [[11, 12, 11], [21, 99, 23], []],
    "num_samples": None,
}
# The first path goes by the root's second child, and the second ends beside a right guess.
TREES = {
    "shape": (11, 1003),
    "edits": peaks(31, 0, 33, 0, 0, 35, 0, 41, 42, 0, 0),
    "drafts": [[30, 31, 33, 32, 33, 35], [41, 43, 42]],
    "draft_parents": [[-1, -1, 0, 1, 1, 4], [-1, 0, -1]],
    "num_samples": None,
}

_CALLS = {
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
    **{
        f"{name}, {dtype}": Case(dtype, (2, 32_001), **KEPT, **options)
        for name, options in CHAIN_FILTERS.items()
        for dtype in DTYPES
    },
    **{
        f"{name} after top_k": Case("bfloat16", top_k=100, temperature=1.3, **KEPT, **options)
        for name, options in AFTER_TOP_K.items()
    },
    **{
        f"{name} of probabilities": Case(probabilities=True, **KEPT, **options)
        for name, options in CHAIN_FILTERS.items()
    },
    **{
        f"every filter, order {order}": Case(
            filter_order=order, temperature=1.4, logprobs="drawn", **EVERY_FILTER, **KEPT
        )
        for order in ORDERS
    },
    **{
        f"min_keep with {name}": Case(min_keep=[9, 1, 4, 11], **KEPT, **options)
        for name, options in NARROW_FILTERS.items()
    },
    **{
        f"probabilities with a mask, {dtype}": Case(
            dtype, probabilities=True, top_k=90, mask=grammar_mask(4, 32), **SCORES, **KEPT
        )
        for dtype in DTYPES
    },
    "greedy probabilities": Case(probabilities=True, temperature=0, **TARGETS, **KEPT),
    "a tiny temperature": Case(edits={(0, 3): 10, (0, 700): 10}, temperature=1e-30, **KEPT),
    "a huge temperature": Case(temperature=1e30, top_p=0.5, **KEPT),
    "dense histories": Case(top_p=0.8, **PENALTIES, **DENSE_HISTORIES, **KEPT),
    "dense and listed histories": Case(**PENALTIES, **DENSE_HISTORIES, **HISTORIES, **KEPT),
    "histories with ids outside the vocabulary": Case(
        output_token_ids=[[1003, *best, -200] for best in likeliest(4)], **PENALTIES, **KEPT
    ),
    "lists as padded arrays": Case(
        logit_bias=(padded([[5, 6], [7], [], [8, 9]]), np.full((4, 2), 6.5, np.float32)),
        banned_token_ids=padded([best[:row] for row, best in enumerate(likeliest(3))]),
        output_token_ids=padded(HISTORIES["output_token_ids"]),
        top_k=30,
        **PENALTIES,
        **KEPT,
    ),
    "slots": Case(slots=[3, 1, 1, 0], **PER_OUTPUT, **EVERY_CONTROL, **KEPT),
    "slots with dense histories": Case(
        indices=np.array([2, 0, 3]),
        slots=np.array([2, 0, 3]),
        temperature=np.array([0.7, 1, 1.2, 0], np.float32),
        seed=np.array([4, 5, -6, 7]),
        offset=np.array([10, 20, 30, 40]),
        top_k=40,
        **PENALTIES,
        **DENSE_HISTORIES,
        **KEPT,
    ),
    "many samples": Case("bfloat16", (2, 32_001), top_p=0.9, num_samples=100),
    "many samples with reports": Case(top_k=9, num_samples=40, logprobs="drawn"),
    "many samples after xtc": Case(num_samples=20, **CHAIN_FILTERS["xtc"], **KEPT),
    **{
        f"targets and entropy {kind}": Case(
            "float16", temperature=0.8, top_k=20, logprobs=kind, **TARGETS, **EVERY_CONTROL
        )
        for kind in LOGPROB_KINDS
    },
    "reports beside infinite logits": Case(
        edits={(1, 4): math.inf, (1, 900): math.inf, (2, 1002): -math.inf}, **SCORES, **TARGETS
    ),
    "ties in the top": Case("bfloat16", (2, 32_001), top_logprobs=40),
    "a masked NaN": Case(edits={(1, 17): math.nan}, banned_token_ids=[17], **SCORES, **TARGETS),
    "reports of the largest vocabulary": Case("bfloat16", (1, 2**20), entropy=True, **SCORES),
    **{
        f"large, {name}": Case("bfloat16", LARGE, offset=17, **KEPT, **options)
        for name, options in LARGE_REQUESTS.items()
    },
    "chains of drafts": Case(top_p=0.9999, offset=5, **CHAINS, **KEPT),
    "greedy chains of drafts": Case("bfloat16", temperature=0, **CHAINS),
    "chains of drafts with controls": Case(
        "float16",
        seed=[1, 2, 3],
        offset=[0, 2**32 - 1, 9],
        output_token_ids=[[11], [], [5]],
        banned_token_ids=[[14], [], []],
        logprobs="adjusted",
        top_logprobs=2,
        **PENALTIES,
        **CHAINS,
        **KEPT,
    ),
    "a failure on a draft's path": Case(
        **CHAINS | {"edits": CHAINS["edits"] | {(1, 0): math.nan, (7, 0): math.nan}}
    ),
    "trees of drafts": Case(top_k=5, logprobs="drawn", **TREES, **KEPT),
    "trees of drafts with controls": Case(
        "bfloat16", output_token_ids=[33], mask=np.full((11, 32), -2, "<i4"), **PENALTIES, **TREES
    ),
    "refused temperature": Case(temperature=-1),
    "refused top_p": Case(top_p=1.5),
    "refused index": Case(indices=[0, 4]),
    "refused banned id": Case(banned_token_ids=[1003]),
}

CASES = {
    **{f"{name}, {draw}": case.under(draw) for name, case in _CALLS.items() for draw in DRAWS},
    **{
        f"score, {dtype}": ScoreCase(dtype, 32_001, [[0, 32_000, -100], [16_318, 5, 32_001]])
        for dtype in DTYPES
    },
    "a draw for each output": Case(draw=["race", "cumulative"] * 2, **PER_OUTPUT),
    "score of a failed row": ScoreCase("float32", 1003, [4, 5, 6], edits={(1, 9): math.nan}),
}
