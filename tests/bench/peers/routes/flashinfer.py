"""FlashInfer, from the modules that `prepare` compiled. Its batch-invariant class needs sm_100."""

import functools
import itertools

import torch
import tvm_ffi
from flashinfer import cake_sampling, sampling, topk
from flashinfer.jit import cake_sampling as cake_jit
from flashinfer.jit.env import FLASHINFER_AOT_DIR

from tests.bench.peers.routes import SEED, per_row
from tests.bench.peers.timing import time_calls

# Its scan stops at the drawn token, so a graph whose calls shared one draw would time that luck.
_offsets = itertools.count(step=1 << 20)


def _draw(deterministic=False):
    """A fresh draw's arguments. The scan is faster when it need not be deterministic."""
    return {"seed": SEED, "offset": next(_offsets), "deterministic": deterministic}


@functools.cache
def _load_cake_sampling():
    """Its own loader names the module by a hash of sources that out/peers does not hold."""
    path = FLASHINFER_AOT_DIR / "cake_sampling" / "cake_sampling.so"
    cake_jit._LOADED["module"] = tvm_ffi.load_module(str(path))


def _torch_softmax(logits):
    return torch.softmax(logits, -1, dtype=torch.float32)


@functools.cache
def _faster_softmax(shape, dtype):
    batches = [torch.randn(shape, dtype=dtype, device="cuda") for _ in range(8)]

    def time(softmax):
        softmax(batches[0])
        return time_calls(lambda logits: softmax(logits).numel(), batches)[0]

    return min((sampling.softmax, _torch_softmax), key=time)


def _softmax(logits):
    return _faster_softmax(logits.shape, logits.dtype)(logits)


def gumbel(logits, mode):
    # With a tensor, one kernel both widens and scales.
    scale = 1 / mode.temperature
    scaled = logits * (scale if logits.dtype == torch.float32 else per_row(scale, 1))
    return sampling.sampling_from_logits(scaled, **_draw())


def inverse_cdf(logits, mode):
    return sampling.sampling_from_probs(sampling.softmax(logits, mode.temperature), **_draw())


def min_p(logits, mode):
    return sampling.min_p_sampling_from_probs(_softmax(logits), mode.min_p, **_draw())


def reject_by_top_k(logits, mode):
    return sampling.top_k_sampling_from_probs(_softmax(logits), mode.top_k, **_draw())


def reject_by_top_p(logits, mode):
    return sampling.top_p_sampling_from_probs(_softmax(logits), mode.top_p, **_draw())


def reject_by_both(logits, mode):
    return sampling.top_k_top_p_sampling_from_probs(
        _softmax(logits), mode.top_k, mode.top_p, filter_apply_order="joint", **_draw()
    )


def renormalize(logits, mode):
    probs = sampling.top_p_renorm_probs(_softmax(logits), mode.top_p)
    return sampling.sampling_from_probs(probs, **_draw())


def from_logits(logits, mode):
    # Here the deterministic form is the faster: it sorts inside the selecting kernel.
    return sampling.top_k_top_p_sampling_from_logits(
        logits, mode.top_k, mode.top_p, **_draw(deterministic=True)
    )


def unsorted_top_k(logits, mode):
    values, ids = topk.top_k(logits, mode.top_k)
    probs = _torch_softmax(values)
    if mode.top_p < 1:
        picks = sampling.top_p_sampling_from_probs(probs, mode.top_p, **_draw())
    else:
        picks = sampling.sampling_from_probs(probs, **_draw())
    return ids.gather(1, picks[:, None])[:, 0]


def cake(logits, mode):
    _load_cake_sampling()
    return cake_sampling.top_k_top_p_sampling_from_probs(
        _softmax(logits), mode.top_k, mode.top_p, philox_seed=SEED, philox_offset=next(_offsets)
    )


def kept(logits, mode):
    """The kept sets, by the operations that keep ties."""
    logits = logits.float()
    masked = sampling.top_k_mask_logits(logits, mode.top_k) if mode.top_k else logits
    members = masked > -torch.inf
    if mode.top_p < 1:
        probs = _torch_softmax(logits if mode.joint else masked)
        members &= sampling.top_p_renorm_probs(probs, mode.top_p, is_deterministic=True) > 0
    return members


@functools.cache
def _counters(sequences):
    """Without these to add to, a call would spend two launches on zeroing its own."""
    return [torch.zeros(sequences, dtype=torch.int32, device="cuda") for _ in range(2)]


def _chain(probs, drafts):
    sequences, length = drafts.ids.shape
    probs = probs.view(sequences, length + 1, -1)
    return sampling.chain_speculative_sampling(
        drafts.probs, drafts.ids, probs, *_counters(sequences), **_draw()
    )[0]


def verify_renormalized(logits, mode, drafts):
    probs = sampling.top_k_renorm_probs(_softmax(logits), mode.top_k)
    return _chain(sampling.top_p_renorm_probs(probs, mode.top_p), drafts)


def verify_masked(logits, mode, drafts):
    probs = _softmax(sampling.top_k_mask_logits(logits, mode.top_k))
    return _chain(sampling.top_p_renorm_probs(probs, mode.top_p), drafts)


def verify_scattered(logits, mode, drafts, deterministic=False):
    values, ids = topk.top_k(logits, mode.top_k, deterministic=deterministic)
    probs = sampling.top_p_renorm_probs(_torch_softmax(values), mode.top_p)
    return _chain(probs.new_zeros(logits.shape).scatter_(1, ids, probs), drafts)


VERIFIERS = {
    "softmax, top-k, top-p, chain": verify_renormalized,
    "top-k mask, softmax, top-p, chain": verify_masked,
    "top_k, softmax, top-p, scatter, chain": verify_scattered,
    # In a graph, this flag also chooses the radix selection over CUB's.
    "the same with a deterministic top_k": functools.partial(verify_scattered, deterministic=True),
}
_TOP_K = {"cake_sampling": cake, "from logits": from_logits, "unsorted top_k": unsorted_top_k}
ROUTES = {
    "temperature": {"Gumbel": gumbel, "inverse CDF": inverse_cdf},
    "min_p": {"from probabilities": min_p},
    "top_k": {**_TOP_K, "rejection": reject_by_top_k},
    "top_p": {"rejection": reject_by_top_p, "renormalize": renormalize},
    "top_k_first": _TOP_K,
    "joint": {"rejection": reject_by_both},
}
