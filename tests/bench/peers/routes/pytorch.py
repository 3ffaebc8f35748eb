"""Plain PyTorch operations."""

import torch


def _draw(weights):
    """What torch.multinomial does for one sample, less its checks of the input."""
    return weights.div_(torch.empty_like(weights).exponential_()).argmax(-1)


def _softmax(logits):
    return torch.softmax(logits, -1, dtype=torch.float32)


def _draw_from_nucleus(descending_probs, ids, top_p):
    if top_p < 1:
        descending_probs *= descending_probs.cumsum(-1) - descending_probs < top_p
    return ids.gather(1, _draw(descending_probs)[:, None])[:, 0]


def argmax(logits, mode):
    return logits.argmax(-1)


def temperature(logits, mode):
    return _draw(_softmax(logits.float() / mode.temperature))


def min_p(logits, mode):
    probs = _softmax(logits)
    return _draw(probs.masked_fill_(probs < mode.min_p * probs.amax(-1, keepdim=True), 0))


def top_k(logits, mode):
    values, ids = logits.topk(mode.top_k, sorted=mode.top_p < 1)
    return _draw_from_nucleus(_softmax(values), ids, mode.top_p)


def joint(logits, mode):
    return _draw_from_nucleus(*_softmax(logits).topk(mode.top_k), mode.top_p)


def sort(logits, mode):
    values, ids = logits.sort(descending=True)
    return _draw_from_nucleus(_softmax(values), ids, mode.top_p)


ROUTES = {
    "greedy": {"argmax": argmax},
    "temperature": {"softmax": temperature},
    "min_p": {"softmax": min_p},
    "top_k": {"topk": top_k},
    "top_p": {"sort": sort},
    "top_k_first": {"topk": top_k},
    "joint": {"topk": joint},
}
