"""The contract in float64 NumPy, as a judge of replies.

It shares no arithmetic with the server, so where a mass or a random number is within ROUNDING of
a boundary it accepts either side.
"""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from tokendraw.v1 import sampler_pb2 as pb

from tests.conformance import chain
from tests.conformance.chain import SLACK
from tests.conformance.philox import arrival_times, draw_words, random_words

ROUNDING = 2e-6
LOGPROB_ERROR = 1e-5
LEAST_FLOAT32 = float(np.finfo(np.float32).min)


def rows_of(logits):
    if logits.dtype == pb.DTYPE_BF16:
        flat = (np.frombuffer(logits.data, "<u2").astype("<u4") << 16).view("<f4")
    else:
        flat = np.frombuffer(logits.data, "<f2" if logits.dtype == pb.DTYPE_F16 else "<f4")
    starts = np.arange(logits.rows) * (logits.row_stride or logits.vocab)
    return np.array([flat[start : start + logits.vocab] for start in starts], np.float32)


def mask_of(ids, vocab):
    """A row of TokenMask that allows those ids."""
    bits = np.isin(np.arange(-(-vocab // 32) * 32), ids)
    return np.packbits(bits, bitorder="little").tobytes()


def _optional(params, name):
    return getattr(params, name) if params.HasField(name) else 1.0


def _ids(field):
    return np.array(field, np.int64)


def _with_penalties(row, params):
    """In float32, as the contract demands."""
    row = row.copy()
    row[_ids(list(params.logit_bias))] += np.array(list(params.logit_bias.values()), np.float32)
    prompt, output = _ids(params.prompt_token_ids), _ids(params.output_token_ids)
    counts = np.bincount(output[(output >= 0) & (output < len(row))], minlength=len(row))
    seen = np.union1d(prompt[(prompt >= 0) & (prompt < len(row))], np.flatnonzero(counts))
    penalty = np.float32(_optional(params, "repetition_penalty"))
    row[seen] = np.where(row[seen] > 0, row[seen] / penalty, row[seen] * penalty)
    row -= np.float32(params.frequency_penalty) * counts.astype(np.float32)
    row -= np.float32(params.presence_penalty) * (counts > 0)
    return row


def _allowed(vocab, params, mask):
    allowed = np.full(vocab, not params.allowed_token_ids)
    allowed[_ids(params.allowed_token_ids)] = True
    allowed[_ids(params.banned_token_ids)] = False
    allowed[_ids([token for token, bias in params.logit_bias.items() if bias == -np.inf])] = False
    if mask is not None:
        allowed &= np.unpackbits(mask, count=vocab, bitorder="little").astype(bool)
    return allowed


def _log_softmax(logits, temperature=1.0):
    top = logits.max()
    below = np.where(logits == top, 0, (logits - top) / temperature)
    return below - np.log(np.exp(below).sum())


class Output:
    """What the contract makes of one output of a request."""

    def __init__(self, request, rows, index, params):
        given = rows[request.indices[index] if request.indices else index]
        self.index, self.params = index, params
        self.counter = params.seed, params.offset, params.stream
        self.temperature = _optional(params, "temperature")
        mask = None
        if request.HasField("mask"):
            count = request.mask.rows or len(request.indices) or len(rows)
            mask = np.frombuffer(request.mask.data, np.uint8).reshape(count, -1)[index % count]
        allowed = _allowed(len(given), params, mask)
        self.values = np.where(allowed, _with_penalties(given, params), -np.inf)

        # Probabilities are their logarithms from here on, which keeps their order and ties.
        as_logits = np.log if request.logits.probabilities else np.asarray
        self.raw = as_logits(given.astype(np.float64))
        self.raw[np.isnan(self.raw) | (request.logits.probabilities & np.isinf(given))] = -np.inf
        self.logits = np.where(allowed, as_logits(self.values.astype(np.float64)), -np.inf)
        live = self.values[allowed]
        self.reason = None
        if np.isnan(live).any():
            self.reason = pb.REASON_NAN_LOGITS
        elif request.logits.probabilities and ((live < 0) | np.isinf(live)).any():
            self.reason = pb.REASON_INVALID_PROBABILITY
        elif np.isneginf(self.logits).all():
            self.reason = pb.REASON_NO_CANDIDATES

    def kept(self, leeway):
        """Ascending ids, with every limit moved by `leeway` in favour of keeping more."""
        logits, params, order = self.logits, self.params, self.params.filter_order
        if self.temperature == 0:
            return np.array([logits.argmax()])
        if logits.max() == np.inf:
            return np.flatnonzero(logits == np.inf)
        if chain.is_used(params):
            xtc_word = draw_words(*self.counter, 0)[2]
            return chain.kept(logits, params, self.temperature, xtc_word, leeway)
        ranked = -np.sort(-logits[logits > -np.inf])
        greater = np.searchsorted(-ranked, -ranked, side="left")
        temperature = 1.0 if order == pb.FILTER_ORDER_TEMPERATURE_LAST else self.temperature
        weights = np.exp((ranked - ranked[0]) / temperature)

        passes = by_top_k = greater < (params.top_k if params.top_k > 0 else len(ranked))
        passes = passes & (weights >= params.min_p * SLACK * (1 - leeway))
        if (top_p := _optional(params, "top_p")) < 1:
            counted = {pb.FILTER_ORDER_JOINT: True, pb.FILTER_ORDER_MIN_P_FIRST: passes}
            mass = weights.sum(where=counted.get(order, by_top_k))
            mass_above = np.concatenate([[0], np.cumsum(weights)])[greater]
            passes = passes & (mass_above < top_p * SLACK * (1 + leeway) * mass)
        return np.flatnonzero(logits >= ranked[passes | (greater == 0)].min())

    def check(self, tokens, details, wanted):
        kept = self._check_cutoff(details.kept)
        only_kept = np.full_like(self.logits, -np.inf)
        only_kept[kept] = self.logits[kept]
        probs = np.exp(_log_softmax(only_kept, self.temperature or 1))
        likeliest = kept[np.argsort(-self.values[kept], kind="stable")]
        listed = np.sort(likeliest[: wanted.max_kept if wanted.HasField("max_kept") else None])
        assert_array_equal(_ids(details.kept.token_ids), listed)
        assert_allclose(np.array(details.kept.probs), probs[listed], rtol=1e-5, atol=2.0**-39)
        assert details.kept_mask == (mask_of(kept, len(probs)) if wanted.kept_mask else b"")

        assert np.isin(tokens, kept).all()
        if self.params.draw != pb.DRAW_CUMULATIVE:
            assert_array_equal(tokens, self._winners(kept, len(tokens)))
        else:
            draws = random_words(*self.counter, np.arange(len(tokens))) / 2.0**64
            ends = np.cumsum(probs)[tokens]
            assert (probs[tokens] >= 2.0**-41 * probs.max()).all()
            assert ((ends - probs[tokens] - ROUNDING <= draws) & (draws <= ends + ROUNDING)).all()

        if wanted.seed:
            assert (details.seed, details.stream) == (self.params.seed, self.params.stream)
        assert details.HasField("logprobs") == wanted.HasField("logprobs")
        if wanted.HasField("logprobs"):
            self._check_logprobs(tokens, only_kept, details.logprobs, wanted.logprobs)

    def _winners(self, kept, samples):
        """Float64 rounding could decide a race only once in some 10^15."""
        times = arrival_times(*self.counter, np.arange(samples), kept)
        scores = np.longdouble(self.logits[kept]) - np.longdouble(self.temperature) * np.log(times)
        # The sort is stable, so the lowest id wins what is still tied.
        return kept[np.lexsort([times, -scores.astype(np.float64)])[:, 0]]

    def _check_cutoff(self, reported):
        fewest, most = self.kept(-ROUNDING), self.kept(ROUNDING)
        # In a chain, what one filter spares can make a later one stricter.
        fewest, most = sorted([fewest, most], key=len)
        assert len(fewest) <= reported.count <= len(most)
        kept = most[self.values[most] >= reported.cutoff]
        assert (len(kept), self.values[kept].min()) == (reported.count, reported.cutoff)
        return kept

    def _check_logprobs(self, tokens, only_kept, reported, wanted):
        logits, temperature = {
            pb.LOGPROB_KIND_ADJUSTED: (self.logits, 1),
            pb.LOGPROB_KIND_TEMPERED: (self.logits, self.temperature or 1),
            pb.LOGPROB_KIND_DRAWN: (only_kept, self.temperature or 1),
        }.get(wanted.kind, (self.raw, 1))
        exact = _log_softmax(logits, temperature)
        exact = np.where(np.isfinite(exact), np.maximum(exact, LEAST_FLOAT32), exact)

        def assert_scores(scores, ids):
            scale = np.where(np.isfinite(exact[ids]), np.maximum(1, -exact[ids]), 1)
            assert_allclose(np.array(scores) / scale, exact[ids] / scale, 0, LOGPROB_ERROR)

        assert_scores(reported.sampled, tokens)
        assert_scores(reported.requested, _ids(wanted.token_ids))
        # A rank also counts the tokens that the filters dropped.
        ranked = self.logits if wanted.kind == pb.LOGPROB_KIND_DRAWN else logits
        assert list(reported.ranks) == [1 + (ranked > ranked[token]).sum() for token in tokens]
        target = wanted.target_ids[self.index] if wanted.target_ids else -1
        if 0 <= target < len(logits):
            assert_scores([reported.target], [target])
            assert reported.target_rank == 1 + (ranked > ranked[target]).sum()
        else:
            assert (reported.target, reported.target_rank) == (0, 0)
        entropy = -(np.exp(exact) * exact)[np.isfinite(exact)].sum()
        assert_allclose(reported.entropy, entropy * wanted.entropy, 0, LOGPROB_ERROR)
        likeliest = np.argsort(-logits, kind="stable")[: wanted.top_n]
        likeliest = likeliest[np.isfinite(exact[likeliest])]
        listed = _ids(reported.top_token_ids)
        assert_array_equal(np.sort(listed), np.sort(likeliest))
        assert_scores(reported.top, listed)
        assert_array_equal(np.lexsort([listed, -np.array(reported.top)]), np.arange(len(listed)))


@np.errstate(all="ignore")
def check(request, response):
    """The request must have seeds and offsets, and ask for the kept set."""
    rows = rows_of(request.logits)
    count = len(request.indices) or len(rows)
    tokens = _ids(response.token_ids).reshape(count, request.num_samples or 1)
    assert len(response.details) == count
    failures, on_path = [], np.zeros(count, bool)
    for index, params in _path(request, tokens[:, 0]):
        on_path[index] = True
        output = Output(request, rows, index, params)
        if output.reason is None:
            output.check(tokens[index], response.details[index], request.output)
        else:
            failures.append((index, output.reason))
            assert (tokens[index] == -1).all() and not response.details[index].kept_mask
    assert [(error.row, error.reason) for error in response.errors] == failures
    for index in np.flatnonzero(~on_path):
        details = response.details[index]
        assert (tokens[index, 0], details.kept.count, details.logprobs.sampled) == (-1, 0, [])
        assert not details.kept_mask


def _path(request, drawn):
    """The outputs that have a draw, each with the parameters of the plain draw that it equals."""
    root = 0
    for sequence, draft in enumerate(request.drafts or [pb.Draft()] * len(drawn)):
        params = pb.Params()
        params.CopyFrom(request.params[sequence % len(request.params)])
        if len(request.params) == 1:
            params.stream = (params.stream + sequence) % 2**32
        parents = draft.parents or range(-1, len(draft.token_ids) - 1)
        edges = list(zip(parents, draft.token_ids, strict=True))
        last = -1
        while True:
            yield root + last + 1, params
            token = drawn[root + last + 1]
            if token < 0 or (last, token) not in edges:
                break
            last = edges.index((last, token))
            params.offset = (params.offset + 1) % 2**64
            params.output_token_ids.append(token)
        root += 1 + len(edges)
