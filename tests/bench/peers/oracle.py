"""The sampling contract in float64, by sorting: judges tokens and kept sets."""

import functools
import math

import torch

REACHED = 1 - 2**-20
# How far the kernels' integer weights may move a limit and a draw, as shares of the mass.
LIMIT_ROUNDING = 1e-6
DRAW_ROUNDING = 4e-6
RACE_GROUP = 128
LOW = 0xFFFFFFFF


def _philox(key, a, b, c, d):
    """Philox4x32-10, on integers or on int64 tensors, whose products wrap around."""
    for _ in range(10):
        p, q = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = (q >> 32 & LOW) ^ b ^ key[0], q & LOW, (p >> 32 & LOW) ^ d ^ key[1], p & LOW
        key = ((key[0] + 0x9E3779B9) & LOW, (key[1] + 0xBB67AE85) & LOW)
    return a, b, c, d


@functools.cache
def _first_words(seed, offset, stream):
    return _philox((seed & LOW, seed >> 32), offset & LOW, offset >> 32, stream, 0)


def philox_uniform(seed, offset, stream):
    """The first sample's u / 2^64."""
    low, high, _, _ = _first_words(seed, offset, stream)
    return (high << 32 | low) / 2**64


def arrival_times(seed, offset, streams, vocab, device):
    """The first sample's race, as [streams, vocab]. NumPy would take a minute over these."""
    words = [_first_words(seed, offset, stream) for stream in range(streams)]
    w0, w1, w2, w3 = torch.tensor(words, device=device).split(1, dim=1)
    ids = torch.arange(vocab, device=device)

    def wait(bits):
        return -(((bits[1] << 20 | bits[0] >> 12).double() + 0.5) / 2.0**52).log()

    of_group = _philox((w0, w1), ids // RACE_GROUP, 0, w2, w3)
    leads = ids % RACE_GROUP == of_group[2] % RACE_GROUP
    own = wait(_philox((w0, w1), ids, 1, w2, w3))
    return wait(of_group) / RACE_GROUP + own.masked_fill_(leads, 0)


class Oracle:
    def __init__(self, logits):
        self.logits = logits.double()
        self._descending = logits.sort(dim=1, descending=True).values.double()
        self._top = self._descending[:, :1]
        self._cutoffs = {}

    def cutoffs(self, mode, slack=0.0):
        """Each row's least kept logit, as [rows, 1]. A positive slack loosens top-p and min-p."""
        if (mode, slack) not in self._cutoffs:
            self._cutoffs[mode, slack] = self._find_cutoffs(mode, slack)
        return self._cutoffs[mode, slack]

    def _find_cutoffs(self, mode, slack):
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

    def is_the_winner(self, mode, tokens, times):
        """Whether each token may be kept, and loses its race to none that must be."""
        rows, ids = len(tokens), self._ids(tokens)
        logits = self.logits[:rows]
        scores = logits - mode.temperature * times.log()
        doubtful = logits < self.cutoffs(mode, -LIMIT_ROUNDING)[:rows]
        wins = scores.gather(1, ids)[:, 0] >= scores.masked_fill(doubtful, -math.inf).amax(1)
        return wins & self.is_kept(mode, tokens, LIMIT_ROUNDING)

    def near_a_limit(self, mode, slack):
        """Marks the tokens that a limit moved by `slack` would keep or drop otherwise."""
        return (self.logits >= self.cutoffs(mode, slack)) & (
            self.logits < self.cutoffs(mode, -slack)
        )

    def _weights(self, logits, mode):
        return ((logits - self._top) / mode.temperature).exp()

    def _ids(self, tokens):
        return tokens.long().clamp(0, self.logits.shape[1] - 1)[:, None]
