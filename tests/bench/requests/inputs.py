"""Turns a request into calls whose options are all tensors on the logits' device."""

import functools
from typing import NamedTuple

import numpy as np
import torch

ANSWER_TOKENS = 2000
WHOLE_CALL = ("logprobs", "top_logprobs", "entropy", "num_samples")


class Call(NamedTuple):
    logits: torch.Tensor
    options: dict


class Inputs:
    """Makes options with an entry for each sequence. Every process gets the same ones."""

    def __init__(self, entries, vocab, device):
        self._entries, self._vocab, self._device = entries, vocab, device
        self._generator = torch.Generator(device).manual_seed(1)
        self._random = {"generator": self._generator, "device": device}

    def in_turn(self, values):
        return torch.from_numpy(np.resize(values, self._entries)).to(self._device)

    def text(self, length):
        """Ids that repeat as words do, by a Zipf law."""
        weights = (3.0 + torch.arange(self._vocab, device=self._device)).pow(-1.2)
        ids = weights.multinomial(self._entries * length, True, generator=self._generator)
        return ids.view(self._entries, length)

    @functools.cached_property
    def answer(self):
        return self.text(ANSWER_TOKENS)

    def distinct_ids(self, count):
        return torch.rand(self._entries, self._vocab, **self._random).topk(count).indices

    def biases(self, count):
        return self.distinct_ids(count), 5 * torch.randn(self._entries, count, **self._random)

    def half_of_the_bits(self):
        size = (self._entries, (self._vocab + 31) // 32)
        return torch.randint(1 << 32, size, **self._random).int()

    def shuffled(self):
        return torch.randperm(self._entries, **self._random)

    def counts(self, ids):
        return count_ids(ids, self._vocab)

    def bits(self, ids):
        return pack_ids(ids, self._vocab)


def count_ids(ids, vocab):
    counts = ids.new_zeros(len(ids), vocab, dtype=torch.int32)
    return counts.scatter_add_(1, ids, torch.ones_like(ids, dtype=torch.int32))


def pack_ids(ids, vocab):
    """Words of 32 bits, in which the bits of `ids` are set."""
    present = count_ids(ids, (vocab + 31) // 32 * 32).clamp_(max=1).view(len(ids), -1, 32)
    return (present * 2 ** torch.arange(32, device=ids.device)).sum(2).int()


def outputs_of(request, batch):
    return batch * (1 + request.get("drafts", 0))


def pick_batches(rows, outputs, count):
    """Each batch has memory of its own, so that no call finds its logits in a cache."""
    generator = torch.Generator(rows.device).manual_seed(2)
    picks = torch.randint(len(rows), (count, outputs), generator=generator, device=rows.device)
    return [rows[each] for each in picks]


def make_calls(request, batch, batches):
    """A call of `batch` sequences for each of `batches`. They differ only in logits and drafts."""
    entries = request.get("slots", batch)
    inputs = Inputs(entries, batches[0].shape[1], batches[0].device)
    options = {name: inputs.in_turn(range(entries)) for name in ("seed", "offset")}
    for name, value in request.items():
        if name in WHOLE_CALL:
            options[name] = value
        elif name == "slots":
            options[name] = inputs.shuffled()[:batch]
        elif name != "drafts":
            options[name] = value(inputs) if callable(value) else inputs.in_turn(value)
    if "drafts" in request:
        return [Call(logits, options | {"drafts": _draft(logits, batch)}) for logits in batches]
    return [Call(logits, options) for logits in batches]


def _draft(logits, batch):
    """Each row's likeliest token, as a good greedy drafter would propose."""
    return logits.argmax(1).view(batch, -1)[:, :-1].contiguous()
