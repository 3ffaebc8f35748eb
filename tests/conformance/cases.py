"""Requests that between them use every part of the contract. Each is built on first use."""

import functools
import itertools

import numpy as np
from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.wire import encode, request_of

INF, NAN = np.inf, np.nan
DTYPES = {"f32": pb.DTYPE_F32, "f16": pb.DTYPE_F16, "bf16": pb.DTYPE_BF16}
ORDERS = {name[13:].lower(): number for name, number in pb.FilterOrder.items()}
KINDS = {name[13:].lower(): number for name, number in pb.LogprobKind.items()}
FILTERS = [
    {},
    {"temperature": 0},
    {"temperature": 0.3, "top_k": 40},
    {"temperature": 1.7, "top_p": 0.8},
    {"temperature": 0.7, "min_p": 0.02},
    {"temperature": 1.5, "top_k": 200, "top_p": 0.9, "min_p": 0.01},
]
# The race is left unnamed, as most callers leave it.
DRAWS = {"race": pb.DRAW_UNSPECIFIED, "cumulative": pb.DRAW_CUMULATIVE}
MORE_FILTERS = [
    {"top_n_sigma": 1.5},
    {"typical_p": 0.5},
    {"typical_p": 0.2, "temperature": 1.6, "min_keep": 20},
    {"epsilon_cutoff": 0.003, "temperature": 0.8},
    {"eta_cutoff": 0.002, "temperature": 1.3},
    {"xtc_threshold": 0.02, "xtc_probability": 1},
    {"xtc_threshold": 0.02, "xtc_probability": 0.5, "top_k": 8, "min_keep": 6},
    {"top_p": 0.1, "min_p": 0.5, "top_k": 2, "min_keep": 7},
]
CASES = {}


def case(**variants):
    """Registers a builder, once for each draw and each combination of the named choices."""

    def register(build):
        for choice in itertools.product(*(options.items() for options in variants.values())):
            name = "-".join([build.__name__, *(label for label, _ in choice)])
            arguments = dict(zip(variants, (value for _, value in choice), strict=True))
            for label, draw in DRAWS.items():
                CASES[f"{name}-{label}"] = functools.partial(_built, build, arguments, draw)

    return register


def _built(build, arguments, draw):
    request = build(**arguments)
    for params in request.params:
        params.draw = draw
    return request


def named(*values):
    return {str(value): value for value in values}


def normal(rows, vocab, spread=2.5):
    return np.random.default_rng(vocab).standard_normal((rows, vocab), np.float32) * spread


def seeded(settings, **common):
    return [{"seed": 1000 + i, "offset": i, **common, **own} for i, own in enumerate(settings)]


def crossed(rows, settings, **fields):
    """Every row under every setting."""
    indices = [row for row in range(len(rows)) for _ in settings]
    return request_of(rows, *seeded(settings * len(rows)), indices=indices, **fields)


def logprobs(kind, top_n=5, token_ids=(0, 2, 1, 2)):
    return {"logprobs": {"kind": kind, "top_n": top_n, "token_ids": token_ids}}


def random_mask(rows, words):
    return np.random.default_rng(words).bytes(4 * rows * words)


def all_controls(vocab, history, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "logit_bias": {int(token): rng.normal(0, 4) for token in rng.integers(0, vocab, 30)},
        "banned_token_ids": rng.integers(0, vocab, vocab // 10).tolist(),
        "prompt_token_ids": rng.integers(0, vocab, history).tolist(),
        "output_token_ids": ((rng.zipf(1.2, history) - 1) % vocab).tolist(),
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.01,
        "presence_penalty": 0.4,
    }


@case(dtype=DTYPES, vocab=named(1, 2, 33, 129, 1000, 51_865))
def filters(dtype, vocab):
    return request_of(normal(len(FILTERS), vocab), *seeded(FILTERS), dtype=dtype, num_samples=3)


@case(order=ORDERS)
def order(order):
    settings = [
        {"temperature": temperature, "top_k": k, "top_p": 0.7, "min_p": min_p}
        for temperature, k, min_p in itertools.product((0.5, 3), (0, 30), (0, 0.1))
    ]
    settings = [{**setting, "filter_order": order} for setting in settings]
    return crossed(normal(2, 2000, spread=1), settings, num_samples=2)


@case(dtype=DTYPES)
def shapes(dtype):
    row = normal(1, 9001)[0]
    sparse = np.where(np.arange(len(row)) % 500 == 499, row, -INF)
    rows = [row * 0, row / 1000, row * 8, row - 300, np.sort(row), np.round(row), sparse]
    return crossed(rows, FILTERS[1:], dtype=dtype, num_samples=2)


@case()
def largest_vocabulary():
    return crossed(normal(1, 1 << 20), FILTERS[3::2], dtype=pb.DTYPE_BF16, output={"max_kept": 99})


@case()
def extreme_parameters():
    settings = [{"top_p": 0}, {"top_p": 1}, {"top_p": 1 - 1e-9}, {"min_p": 1}, {"min_p": 1e-300}]
    settings += [{"top_k": k} for k in (-1, 1, 4, 5, 6, 2**63 - 1)]
    settings += [{"temperature": t, "top_p": 0.7} for t in (5e-324, 1e-30, 1e30, 1e308)]
    return crossed([[3, 2, 3, 1, 2], [-0.0, 0, -1, 0, -INF]], settings, num_samples=16)


@case()
def limits_met_exactly():
    settings = [{"top_p": 0.5}, {"top_p": 0.75}, {"min_p": 0.5}, {"min_p": 0.25}]
    return crossed(np.log([[0.125, 0.5, 0.125, 0.25]]), settings, num_samples=8)


@case(dtype=DTYPES, kind=named(pb.LOGPROB_KIND_RAW, pb.LOGPROB_KIND_DRAWN))
def special_rows(dtype, kind):
    rows = [[1, NAN, 0], [-INF] * 3, [INF, 9, INF], [INF, NAN, 0], [-INF, -6e4, -INF], [1, 2, 2]]
    settings = [{}, {"temperature": 0}, {"top_k": 1}, {"banned_token_ids": [1]}]
    return crossed(rows, settings, dtype=dtype, num_samples=4, output=logprobs(kind))


@case(stream=named(0, 2**32 - 3))
def one_params_entry(stream):
    params = {"seed": 2**64 - 1, "offset": 2**63 + 5, "stream": stream, "top_k": 100}
    return request_of(normal(7, 300), params, num_samples=4, output={"seed": True})


@case()
def indices_with_one_params_entry():
    return request_of(
        normal(6, 300), {"seed": 5, "offset": 0, "top_p": 0.9}, indices=[5, 0, 5, 2, 2, 4, 0]
    )


@case()
def most_samples():
    return request_of(normal(2, 500), {"seed": 9, "offset": 0, "top_p": 0.9}, num_samples=16_384)


@case(dtype=DTYPES, last_padding=named(0, 5))
def padded_rows(dtype, last_padding):
    rows = normal(6, 1006)
    rows[:, 1001:] = [NAN, INF, 99, NAN, INF]
    request = request_of(rows[:, :1001], *seeded(FILTERS), dtype=dtype)
    request.logits.row_stride = 1006
    request.logits.data = encode(rows.ravel()[: rows.size - 5 + last_padding], dtype)
    return request


@case(dtype=DTYPES)
def each_control(dtype):
    """Outputs of one row, so that a control that leaked would spoil its neighbours."""
    history = {"prompt_token_ids": range(0, 70, 2), "output_token_ids": [3, 4, 4, 4, 69, 69]}
    settings = [
        {"logit_bias": {0: 6.5, 31: -2, 32: -INF, 69: 3}},
        {"allowed_token_ids": [69, 0, 33, 33]},
        {"banned_token_ids": range(1, 69)},
        {"allowed_token_ids": [1, 2], "banned_token_ids": [2], "logit_bias": {3: 100}},
        {"allowed_token_ids": [1], "banned_token_ids": [1]},
        {**history, "repetition_penalty": 1.8},
        {**history, "repetition_penalty": 0.6, "temperature": 0},
        {**history, "frequency_penalty": 0.7},
        {**history, "presence_penalty": -1.5},
        history,
        all_controls(70, 50),
        {},
    ]
    output = logprobs(pb.LOGPROB_KIND_ADJUSTED, 0, range(70))
    return crossed(normal(2, 70), settings, dtype=dtype, num_samples=2, output=output)


@case()
def controls_at_the_ends_of_float32():
    settings = [
        {"logit_bias": {0: 3e38}},
        {"logit_bias": {0: -INF, 1: -INF}},
        {"output_token_ids": [0, 1], "repetition_penalty": 1e-30},
        {"output_token_ids": [0, 0, 2], "frequency_penalty": 3e38},
    ]
    return crossed([[3e38, 1, -3e38], [INF, NAN, 0], [1e-45, 0, -1e-45]], settings)


@case()
def histories_of_128k_tokens():
    settings = [{**all_controls(128_256, 1 << 17, seed), **FILTERS[5 - seed]} for seed in range(3)]
    return request_of(normal(3, 128_256), *seeded(settings), dtype=pb.DTYPE_BF16)


@case(words=named(1, 20, 32, 64), rows={"default": 0, "shared": 1, "each": 6})
def mask(words, rows):
    """32 words fit the vocabulary, with bits to spare, and 64 are the most that it takes."""
    mask = {"data": random_mask(rows or 6, words), "rows": rows}
    return request_of(normal(6, 1001), *seeded(FILTERS), mask=mask, num_samples=2)


@case()
def masks_follow_outputs():
    mask = np.array([0b0011, 0b1100, 0, 0xFFFFFFF0, 0b0110], "<u4").tobytes()
    rows = [[0, 1, NAN, INF], [1, 1, 1, 1], [4, 3, 2, 1]]
    return request_of(rows, {"seed": 3, "offset": 0}, indices=[0, 2, 1, 1, 0], mask={"data": mask})


@case(cap=named(0, 1, 25, 2**32 - 1))
def kept_cap(cap):
    return request_of(normal(6, 5000), *seeded(FILTERS), output={"max_kept": cap})


@case(cap=named(1, 40, 700), dtype={"f32": pb.DTYPE_F32, "bf16": pb.DTYPE_BF16})
def kept_cap_among_ties_and_weightless_tokens(cap, dtype):
    """The logits decide what is listed, also where the probabilities are all 0."""
    row = normal(1, 3000)[0]
    settings = [{}, {"top_k": 900}, {"typical_p": 0.6}, all_controls(3000, 200)]
    rows = [np.round(row), row * 0, row * 40]
    return crossed(rows, settings, dtype=dtype, output={"max_kept": cap})


@case(kind=KINDS, dtype={"f32": pb.DTYPE_F32, "bf16": pb.DTYPE_BF16})
def logprobs_with_everything(kind, dtype):
    params = seeded(FILTERS, **all_controls(20_011, 2000))
    params[3]["filter_order"] = pb.FILTER_ORDER_TEMPERATURE_LAST
    output = logprobs(kind, 20, range(0, 20_011, 501))
    mask = {"data": random_mask(6, 626)}
    return request_of(
        normal(6, 20_011), *params, dtype=dtype, mask=mask, output=output, num_samples=3
    )


@case(kind=KINDS)
def logprobs_of_ties_and_unlikely_tokens(kind):
    rows = [[0, -100, -1e4, -1e30, -INF, -3e38], [1, 2, 2, 1, 2, 0]]
    return crossed(rows, FILTERS, output=logprobs(kind, 2**32 - 1, range(6)), num_samples=2)


@case(top_n=named(1, 700, 3000))
def logprobs_cut_among_ties(top_n):
    rows = np.round(normal(2, 3000))
    return request_of(rows, {"seed": 1, "offset": 0}, output=logprobs(pb.LOGPROB_KIND_RAW, top_n))


@case()
def logprobs_that_round_alike():
    """The greatest logits are listed, even if float32 gives others the same log-probability."""
    rows = [np.arange(2000) * 1e-8]
    return request_of(rows, {"seed": 1, "offset": 0}, output=logprobs(pb.LOGPROB_KIND_RAW, 8))


@case(dtype=DTYPES, kind=named(pb.LOGPROB_KIND_RAW, pb.LOGPROB_KIND_DRAWN))
def probabilities(dtype, kind):
    rows = np.exp(normal(2, 3001, spread=2)) * [[1e-3], [5]]
    rows[:, ::7] = 0
    settings = [{**setting, "temperature": 1} for setting in FILTERS] + [{"temperature": 0}]
    settings += [{"top_k": 30, "top_p": 0.6, "filter_order": order} for order in ORDERS.values()]
    settings += [{"allowed_token_ids": range(50), "banned_token_ids": [1, 2]}]
    mask = {"data": random_mask(1, 94), "rows": 1}
    return crossed(
        rows, settings, dtype=dtype, probabilities=True, mask=mask, output=logprobs(kind)
    )


@case()
def bad_probabilities():
    rows = [[0.5, -1e-9, 1], [1, INF, 0], [1, NAN, 0], [0, -0.0, 0], [1, -INF, 3], [0, 1e-45, 0]]
    settings = [{}, {"temperature": 0}, {"banned_token_ids": [1]}]
    return crossed(rows, settings, probabilities=True, output=logprobs(pb.LOGPROB_KIND_RAW))


@case()
def histories_with_ids_that_are_not_tokens():
    history = {
        "prompt_token_ids": [-200, 3, 70, 2**31 - 1],
        "output_token_ids": [-1, 4, 4, 70, -(2**31), 69],
    }
    params = {**all_controls(70, 0), **history, "seed": 1, "offset": 0}
    output = logprobs(pb.LOGPROB_KIND_ADJUSTED, 0, range(70))
    return request_of(normal(2, 70), params, output=output)


@case()
def controls_in_a_real_vocabulary():
    params = seeded(FILTERS[::2], **all_controls(128_256, 2000))
    mask = {"data": random_mask(3, 4008)}
    output = {"max_kept": 99}
    return request_of(normal(3, 128_256), *params, dtype=pb.DTYPE_BF16, mask=mask, output=output)


@case()
def special_rows_at_extreme_temperatures():
    rows = [[INF, 9, INF], [-INF, -6e4, -INF], [2, 2, 2], [1, NAN, 0], [-INF] * 3, [3e38, 3e38, 0]]
    settings = [{"temperature": t} for t in (1, 0, 1e-30, 1e30)]
    return crossed(rows, settings, num_samples=6)


@case()
def more_filters_on_probabilities():
    rows = np.exp(normal(1, 700, spread=2))
    rows[:, ::7] = 0
    settings = [{**setting, "temperature": 1} for setting in [{}, *MORE_FILTERS]]
    return crossed(rows, settings, probabilities=True, num_samples=3)


@case(dtype={"f32": pb.DTYPE_F32, "bf16": pb.DTYPE_BF16}, vocab=named(33, 1000))
def more_filters(dtype, vocab):
    params = seeded(MORE_FILTERS)
    output = logprobs(pb.LOGPROB_KIND_DRAWN)
    return request_of(normal(len(params), vocab), *params, dtype=dtype, output=output)


@case()
def more_filters_with_controls_in_a_real_vocabulary():
    params = seeded(MORE_FILTERS, **all_controls(50_257, 500))
    return request_of(normal(len(params), 50_257), *params, output={"max_kept": 99})


@case(order=ORDERS)
def whole_chain(order):
    chain = {"top_n_sigma": 3, "top_k": 150, "top_p": 0.95, "min_p": 0.01, "typical_p": 0.8}
    chain |= {"epsilon_cutoff": 0.004, "eta_cutoff": 0.02, "filter_order": order}
    chain |= {"xtc_threshold": 0.04, "xtc_probability": 0.7}
    settings = [{**chain, "temperature": t, "min_keep": k} for t in (0, 0.6, 2) for k in (0, 25)]
    return crossed(normal(2, 2000, spread=1.5), settings, num_samples=2)


@case()
def more_filters_on_special_rows():
    row = normal(1, 40)[0]
    only = np.where(np.arange(40) == 17, -6e4, -INF)
    rows = [row * 0, only, np.where(row > 0, row, -INF), np.round(row), row - 300, row * 40]
    rows += [row * 0 - INF, np.where(row > 3, INF, row), np.where(row > 3, NAN, row)]
    limits = [{"typical_p": 0}, {"epsilon_cutoff": 1}, {"eta_cutoff": 1}, {"top_n_sigma": 1e-9}]
    limits += [{"top_n_sigma": -1}, {"top_k": 1, "min_keep": 2**32 - 1}]
    return crossed(rows, MORE_FILTERS + limits)


@case(kind=KINDS)
def scores(kind):
    rows = normal(2, 3000)
    rows[1] = np.where(rows[1] > -1, np.round(rows[1]), -INF)
    settings = [{**setting, **all_controls(3000, 50)} for setting in FILTERS + MORE_FILTERS[:2]]
    targets = [*np.argsort(-rows[0])[:5], -100, 3000, 2999, *np.argsort(-rows[1])[::400]]
    output = {"logprobs": {"kind": kind, "target_ids": targets, "entropy": True}}
    return crossed(rows, settings, output=output)


@case(dtype=DTYPES)
def scores_of_special_rows(dtype):
    rows = [[2, 2, 2], [-INF, 5, -INF], [INF, 9, INF], [1, NAN, 0], [-INF] * 3, [0, -6e4, -90]]
    output = {"logprobs": {"target_ids": [0, 1, -(2**31)] * len(rows), "entropy": True}}
    return crossed(rows, [{"temperature": 0}] * 3, dtype=dtype, output=output)


@case(shape=named("chain", "tree"), entries=named("one", "each"))
def drafts(shape, entries):
    """So few tokens are allowed that random drafts are often right, and often repeat a token."""
    rng = np.random.default_rng(3)
    sequences = []
    for length in rng.integers(0, 9, 60):
        tokens = rng.choice([0, 1, -1, 9], length, p=[0.47, 0.47, 0.03, 0.03])
        parents = [rng.integers(-1, j) for j in range(length)] if shape == "tree" else []
        sequences.append({"token_ids": tokens, "parents": parents})
    outputs = sum(1 + len(draft["token_ids"]) for draft in sequences)
    common = {"allowed_token_ids": [0, 1], "output_token_ids": [1]}
    common |= {"repetition_penalty": 1.2, "frequency_penalty": 0.2, "presence_penalty": 0.1}
    params = [{**common, "seed": 5, "offset": 2**64 - 2, "stream": 2**32 - 20}]
    if entries == "each":
        params = seeded((FILTERS + MORE_FILTERS + FILTERS) * 3, **common)
    output = logprobs(pb.LOGPROB_KIND_ADJUSTED, 2)
    output["logprobs"] |= {"target_ids": rng.integers(0, 4, outputs), "entropy": True}
    return request_of(normal(outputs, 9, spread=0.5), *params, drafts=sequences, output=output)


@case()
def drafts_in_a_real_vocabulary():
    tokens = np.random.default_rng(4).integers(0, 50_257, (3, 5))
    rows = normal(15, 50_257)
    rows[np.arange(15), tokens.ravel()] = 16
    params = seeded(FILTERS[::2], frequency_penalty=0.3, output_token_ids=tokens[0])
    sequences = [{"token_ids": draft} for draft in tokens[:, :4]]
    output = {"max_kept": 9}
    return request_of(rows, *params, dtype=pb.DTYPE_BF16, drafts=sequences, output=output)


@case(indices={"all_rows": [], "indices": [0, 1, 2, 0, 0, 1, 1, 0, 0, 0, 3, 0]})
def drafts_with_masks_and_failed_rows(indices):
    """A failure on the path ends it, and one off the path is not reported."""
    first, broken, second = [9, -9, -9], [0, NAN, 0], [-9, 9, -9]
    rows = [first, broken, second, first, first, broken, broken, first, first, first, second, first]
    sequences = [{"token_ids": draft} for draft in ([0, 0], [0, 2], [-1, 0], [2, 1])]
    mask = np.array([7] * 9 + [4, 7, 0], "<u4").tobytes()
    return request_of(
        rows, {"seed": 2, "offset": 0}, drafts=sequences, indices=indices, mask={"data": mask}
    )


@case()
def longest_draft():
    rows = np.tile([[5, 0], [0, 5]], (513, 1))[:1025]
    params = {"seed": 1, "offset": 0, "top_k": 1, "frequency_penalty": 0.5}
    return request_of(rows, params, drafts=[{"token_ids": [0, 1] * 512}])
