"""The sampling contract in float64, by sorting: judges tokens and kept sets."""

import math

import torch

REACHED = 1 - 2**-20
# How far the kernels' integer weights may move a limit and a draw, as shares of the mass.
LIMIT_ROUNDING = 1e-6
DRAW_ROUNDING = 4e-6


def philox_uniform(seed, offset, stream):
    """The first sample's u / 2^64, from Philox4x32-10."""
    low = 0xFFFFFFFF
    key = (seed & low, seed >> 32)
    a, b, c, d = offset & low, offset >> 32, stream, 0
    for _ in range(10):
        p, q = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = (q >> 32) ^ b ^ key[0], q & low, (p >> 32) ^ d ^ key[1], p & low
        key = ((key[0] + 0x9E3779B9) & low, (key[1] + 0xBB67AE85) & low)
    return (b << 32 | a) / 2**64


class Oracle:
    def __init__(self, logits):
        self.logits = logits.double()
        self._descending = logits.sort(dim=1, descending=True).values.double()
        self._top = self._descending[:, :1]

    def cutoffs(self, mode, slack=0.0):
        """Each row's least kept logit, as [rows, 1]. A positive slack loosens top-p and min-p."""
        if mode.temperature == 0:
            return self._top
        ordered = self._descending
        kept = torch.ones_like(ordered, dtype=torch.bool)
        if mode.top_k:
            kept &= ordered >= ordered[:, mode.top_k - 1 : mode.top_k]
        if mode.top_p < 1:
            weights = self._weights(ordered, mode)
            total = (weights if mode.joint else weights * kept).sum(1, keepdim=True)
            # Of equal logits, the first has only greater ones before it, and decides for all.
            kept &= weights.cumsum(1) - weights < (mode.top_p * REACHED + slack) * total
        if mode.min_p:
            kept &= ordered - self._top >= mode.temperature * math.log(mode.min_p * REACHED - slack)
        return ordered.gather(1, kept.sum(1, keepdim=True) - 1)

    def is_kept(self, mode, tokens, slack):
        """For the tokens of the first len(tokens) rows."""
        rows, ids = len(tokens), self._ids(tokens)
        kept = self.logits[:rows].gather(1, ids) >= self.cutoffs(mode, slack)[:rows]
        return kept[:, 0] & (ids[:, 0] == tokens)

    def is_the_draw(self, mode, tokens, uniforms):
        """Whether each token is the one that the contract draws at its u, up to rounding."""
        rows, ids = len(tokens), self._ids(tokens)
        logits = self.logits[:rows]
        if mode.temperature == 0:
            return tokens == logits.argmax(1)
        u = logits.new_tensor(uniforms)[:, None]
        all_weights = self._weights(self.logits, mode)[:rows]
        drawn = torch.zeros_like(ids, dtype=torch.bool)
        for slack in (0.0, -LIMIT_ROUNDING, LIMIT_ROUNDING):
            weights = all_weights * (logits >= self.cutoffs(mode, slack)[:rows])
            running = weights.cumsum(1)
            end = running.gather(1, ids) / running[:, -1:]
            start = end - weights.gather(1, ids) / running[:, -1:]
            drawn |= (start - DRAW_ROUNDING <= u) & (u < end + DRAW_ROUNDING)
        return drawn[:, 0] & self.is_kept(mode, tokens, LIMIT_ROUNDING)

    def near_a_limit(self, mode, slack):
        """Marks the tokens that a limit moved by `slack` would keep or drop otherwise."""
        return (self.logits >= self.cutoffs(mode, slack)) & (
            self.logits < self.cutoffs(mode, -slack)
        )

    def _weights(self, logits, mode):
        return ((logits - self._top) / mode.temperature).exp()

    def _ids(self, tokens):
        return tokens.long().clamp(0, self.logits.shape[1] - 1)[:, None]
