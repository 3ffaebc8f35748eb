"""FreeToken's Triton sampler. Its greedy path is torch.argmax; it has no min-p or joint order."""

import torch
from freetoken.kernel.triton import sampling
from triton.runtime import Autotuner

from tests.bench.peers.routes import per_row
from tests.bench.peers.timing import median_us


def _time_briefly(launch, quantiles):
    launch()
    return [median_us(launch, 5)] * len(quantiles)


def _shorten_autotuning():
    """Triton's own timing of every configuration would take minutes over our shapes."""
    for kernel in vars(sampling).values():
        if isinstance(kernel, Autotuner):
            kernel.do_bench = _time_briefly
            kernel.cache_results = False
            # Stages only pipeline loops with a matrix product, which these kernels lack.
            kernel.configs = [config for config in kernel.configs if config.num_stages == 1]


def sample(logits, mode):
    probs = sampling.softmax(logits, mode.temperature)
    top_k = per_row(mode.top_k, len(logits), torch.int32)
    top_p = per_row(mode.top_p, len(logits))
    if mode.top_k and mode.top_p < 1:
        return sampling.top_k_top_p_sampling_from_probs(probs, top_k, top_p)
    if mode.top_k:
        return sampling.top_k_sampling_from_probs(probs, top_k)
    if mode.top_p < 1:
        return sampling.top_p_sampling_from_probs(probs, top_p)
    return sampling.sampling_from_probs(probs)


_shorten_autotuning()
ROUTES = {mode: {"triton": sample} for mode in ("temperature", "top_k", "top_p", "top_k_first")}
