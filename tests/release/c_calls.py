"""Sends cases to c_user.c, field by field in the order of its reads, and reads its answers."""

from __future__ import annotations

import io
import math
import struct
import subprocess
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tests.release.answers import answer_of, refusal
from tests.release.cases import DTYPES, LOGPROB_KINDS, ORDERS

PROBABILITIES, DEVICE_PARAMS, DEVICE_INDICES, INT64_INDICES, STREAM_WORKSPACE = 1, 2, 4, 8, 16
REASONS = ("nan_logits", "no_candidates", "invalid_probability", "invalid_index", "invalid_params")
PARAMS = {
    "temperature": 1,
    "top_p": 1,
    "min_p": 0,
    "top_k": 0,
    "seed": 0,
    "offset": 0,
    "stream": 0,
    "filter_order": ORDERS[0],
}
ID_LISTS = ("allowed_token_ids", "banned_token_ids", "prompt_token_ids", "output_token_ids")
PENALTIES = {"repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}
CONTROLS = {"logit_bias": {}, **{name: [] for name in ID_LISTS}, **PENALTIES}


@dataclass
class Style:
    """A way to make the same calls, which changes no answer."""

    flags: int = 0
    argmax: bool = False
    row_padding: int = 0
    brings_workspace: bool = False
    missing_struct_bytes: int = 0


def encode(*fields):
    def one(field):
        if isinstance(field, np.ndarray):
            return struct.pack("<Q", field.nbytes) + field.tobytes()
        if isinstance(field, float):
            return struct.pack("<d", field)
        return struct.pack("<Q", field % 2**64)

    return b"".join(map(one, fields))


def entries(options, defaults):
    """A struct's values for each output, or for all if no option differs between outputs."""

    def per_output(name, value):
        return isinstance(value[0], list) if name in ID_LISTS else isinstance(value, list)

    given = {name: options[name] for name in defaults if name in options}
    columns = {name: value for name, value in given.items() if per_output(name, value)}
    rows = zip(*columns.values(), strict=True) if columns else [()] * bool(given)
    return [defaults | given | dict(zip(columns, row, strict=True)) for row in rows]


def params_fields(params):
    *reals, top_k, seed, offset, stream, order = params.values()
    return [*map(float, reals), top_k, seed, offset, stream, ORDERS.index(order) + 1]


def controls_fields(controls):
    bias = controls["logit_bias"]
    return [
        np.array(list(bias), np.int32),
        np.array(list(bias.values()), np.float32),
        *(np.array(controls[name], np.int32) for name in ID_LISTS),
        *(float(controls[name]) for name in PENALTIES),
    ]


def blank_results(case):
    """Filled as Python shows a failed output, of which the library writes only the first three."""
    options, (rows, vocab) = case.options, case.shape
    outputs, samples = len(options.get("indices", range(rows))), options["num_samples"]
    kept, scored = "kept" in options, "logprobs" in options
    max_kept, top_n = options.get("max_kept", vocab) * kept, options.get("top_logprobs", 0)

    def blank(width, fill):
        return np.full((outputs, width), fill, np.float32 if math.isnan(fill) else np.int32)

    return SimpleNamespace(
        tokens=blank(samples, -7),
        reasons=blank(1, -7),
        probs=blank(vocab * kept, math.nan),
        kept_counts=blank(int(kept), 0),
        kept_cutoffs=blank(int(kept), math.nan),
        kept_ids=blank(max_kept, -7),
        kept_probs=blank(max_kept, math.nan),
        sampled_logprobs=blank(samples * scored, math.nan),
        ranks=blank(samples * scored, 0),
        top_ids=blank(top_n, -1),
        top_logprobs=blank(top_n, math.nan),
        requested_logprobs=blank(len(options.get("logprob_token_ids", [])), math.nan),
    )


def encode_call(case, style, results):
    options = case.options
    # All ones is a NaN in every type, so a read of the padding fails its row.
    logits = np.pad(case.bits(), [(0, 0), (0, style.row_padding)], constant_values=-1)
    index_type = np.int64 if style.flags & INT64_INDICES else np.int32
    indices = np.array(options.get("indices", []), index_type)
    params = [] if style.argmax else entries(options, PARAMS)
    controls = entries(options, CONTROLS)
    mask = np.atleast_2d(options["mask"]) if "mask" in options else np.empty((0, 0))
    requested = np.array(options.get("logprob_token_ids", []), np.int32)
    return encode(
        style.argmax,
        style.missing_struct_bytes,
        style.flags | PROBABILITIES * ("probabilities" in options),
        DTYPES.index(case.dtype) + 1,
        *(logits, *case.shape, logits.shape[1] if style.row_padding else 0),
        *(indices, len(indices)),
        *(len(params), *(field for each in params for field in params_fields(each))),
        *(len(controls), *(field for each in controls for field in controls_fields(each))),
        *(mask, *mask.shape),
        options["num_samples"],
        results.kept_ids.shape[1],
        (None, *LOGPROB_KINDS).index(options.get("logprobs")),
        results.top_ids.shape[1],
        *(requested, len(requested)),
        *vars(results).values(),
    )


def kept_sets(results):
    for output, (count,) in enumerate(results.kept_counts.tolist()):
        ids, probs = results.kept_ids[output, :count], results.kept_probs[output, :count]
        dense = results.probs[output]
        assert dense[ids].tolist() == probs.tolist() and np.count_nonzero(dense) <= count
        cutoff = results.kept_cutoffs[output, 0]
        yield SimpleNamespace(count=count, cutoff=cutoff, token_ids=ids, probs=probs)


def logprobs(results):
    """The library leaves the top in no order, and only marks its unused places by their id."""
    unused = (results.top_ids < 0) & (results.reasons == 0)
    top = np.where(unused, np.float32(-math.inf), results.top_logprobs)
    order = np.lexsort((results.top_ids, -top))
    return SimpleNamespace(
        sampled=results.sampled_logprobs,
        ranks=results.ranks,
        top_token_ids=np.take_along_axis(results.top_ids, order, 1),
        top=np.take_along_axis(top, order, 1),
        requested=results.requested_logprobs,
    )


def read_answer(stream, results):
    def read_array():
        return stream.read(int.from_bytes(stream.read(8), "little"))

    status, error = int.from_bytes(read_array(), "little"), read_array()
    for array in vars(results).values():
        array[:] = np.frombuffer(read_array(), array.dtype).reshape(array.shape)
    if status:
        assert error, "tokendraw_last_error() is empty"
        return refusal(status)
    reasons = enumerate(results.reasons.ravel().tolist())
    result = SimpleNamespace(
        token_ids=results.tokens,
        errors={output: REASONS[reason - 1] for output, reason in reasons if reason},
        kept=list(kept_sets(results)) if results.kept_counts.size else [],
        logprobs=logprobs(results) if results.ranks.size else None,
    )
    return answer_of(result)


def room_for_controls(case):
    """What the release's header says is enough, and no more."""
    controls = entries(case.options, CONTROLS)
    ids = sum(len(each[name]) for each in controls for name in ("logit_bias", *ID_LISTS))
    return math.ceil(0.375 * case.shape[1]) * len(controls) + 8 * ids


def ask_c_program(program, device, cases, style):
    results = {name: blank_results(case) for name, case in cases.items()}
    sampler = encode(
        device,
        max(len(each.tokens) for each in results.values()),
        max(map(room_for_controls, cases.values())),
        style.brings_workspace or bool(style.flags & STREAM_WORKSPACE),
        style.brings_workspace,
        len(cases),
    )
    calls = b"".join(encode_call(case, style, results[name]) for name, case in cases.items())
    stream = io.BytesIO(subprocess.check_output([program], input=sampler + calls))
    return {name: read_answer(stream, results[name]) for name in cases}
