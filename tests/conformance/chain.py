"""The whole chain of filters in float64, one filter after another on the survivors."""

import numpy as np
from tokendraw.v1 import sampler_pb2 as pb

SLACK = 1 - 2.0**-20
_TAIL = ("epsilon", "eta", "xtc")
ORDERS = {
    pb.FILTER_ORDER_TOP_K_FIRST: ("sigma", "top_k", "top_p", "min_p", "typical", *_TAIL),
    pb.FILTER_ORDER_JOINT: ("sigma", "top_p", "top_k", "min_p", "typical", *_TAIL),
    pb.FILTER_ORDER_MIN_P_FIRST: ("sigma", "min_p", "top_k", "top_p", "typical", *_TAIL),
    pb.FILTER_ORDER_TEMPERATURE_LAST: ("sigma", "top_k", "typical", "top_p", "min_p", *_TAIL),
}
_FIELDS = {"top_n_sigma", "typical_p", "epsilon_cutoff", "eta_cutoff", "xtc_threshold", "min_keep"}


def is_used(params):
    return any(field.name in _FIELDS for field, _ in params.ListFields())


def _ahead(cost, amounts):
    """For each token, the sum of `amounts` over those with a strictly lower cost."""
    order = np.argsort(cost)
    return np.append(0, np.cumsum(amounts[order]))[np.searchsorted(cost[order], cost)]


def _passes(name, z, p, surprise, params, leeway):
    """Who passes, and the cost by which min_keep chooses. None if the filter is off."""
    entropy = (p * surprise)[p > 0].sum()
    floor, ceiling = SLACK * (1 - leeway), SLACK * (1 + leeway)
    if name == "sigma" and params.top_n_sigma > 0:
        return (z.max() - z) * floor <= params.top_n_sigma * z.std(), -z
    if name == "top_k" and params.top_k > 0:
        return _ahead(-z, np.ones(len(z))) < params.top_k, -z
    if name == "top_p" and params.HasField("top_p") and params.top_p < 1:
        return _ahead(-z, p) < params.top_p * ceiling, -z
    if name == "min_p":
        return p >= params.min_p * p.max() * floor, -z
    if name == "typical" and params.HasField("typical_p") and params.typical_p < 1:
        distance = np.abs(surprise - entropy)
        return _ahead(distance, p) < params.typical_p * ceiling, distance
    if name == "epsilon":
        return p >= params.epsilon_cutoff * floor, -z
    if name == "eta":
        eta = params.eta_cutoff
        return p >= min(eta, np.sqrt(eta) * np.exp(-entropy)) * floor, -z
    return None


def kept(logits, params, temperature, xtc_word, leeway):
    """Ascending ids, with every limit moved by `leeway` in favour of keeping more."""
    order = params.filter_order or pb.FILTER_ORDER_TOP_K_FIRST
    if order == pb.FILTER_ORDER_TEMPERATURE_LAST:
        temperature = 1
    least = max(params.min_keep, 1)
    ids = np.flatnonzero(logits > -np.inf)
    for name in ORDERS[order]:
        z = logits[ids]
        below = (z.max() - z) / temperature
        surprise = below + np.log(np.exp(-below).sum())
        p = np.exp(-surprise)
        if name == "xtc" and params.xtc_threshold and xtc_word < params.xtc_probability * 2**32:
            likely = z[p >= params.xtc_threshold * SLACK * (1 + leeway)]
            left = ids[z <= likely.min(initial=np.inf)]
            ids = left if len(left) >= least else ids
        elif verdict := _passes(name, z, p, surprise, params, leeway):
            passes, cost = verdict
            ids = ids[passes | (_ahead(cost, np.ones(len(z))) < least)]
    return ids
