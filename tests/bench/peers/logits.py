"""The rows that are sampled. They are seeded, so every process makes the same ones."""

import torch

from tests.support.gpt2_logits import gpt2_logits

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
HEAD = 256


def make_logits(source, rows, device):
    if source.logits == "gpt2":
        real = torch.from_numpy(gpt2_logits()).to(device)
        logits = real[torch.arange(rows, device=device) % len(real)]
    else:
        generator = torch.Generator(device).manual_seed(source.vocab)
        logits = torch.randn(rows, source.vocab, generator=generator, device=device)
        if source.logits == "llm":
            logits = _shape_like_an_llm(logits, generator)
    return logits.to(DTYPES[source.dtype])


def _shape_like_an_llm(normal, generator):
    """A Gaussian bulk, and at random ids one likely token and a Zipf tail behind it."""
    rows, device = len(normal), normal.device

    def uniform(low, high, columns=1):
        return torch.empty(rows, columns, device=device).uniform_(low, high, generator=generator)

    head_ids = uniform(0, 1, normal.shape[1]).topk(HEAD).indices
    bulk = (normal * uniform(2, 3)).scatter_(1, head_ids, -torch.inf)
    top = uniform(0.2, 0.95)
    zipf = torch.arange(2, HEAD + 1, device=device) ** -uniform(1.1, 1.6)
    head = torch.cat([top, 0.9 * (1 - top) * zipf / zipf.sum(1, keepdim=True)], dim=1)
    log_total = bulk.logsumexp(1, keepdim=True) - (0.1 * (1 - top)).log()
    return bulk.scatter_(1, head_ids, head.log() + log_total)
