"""A case's answer as plain lists, the recorded answers, and what counts as the same answer."""

import hashlib
import json
from pathlib import Path

import numpy as np
import tokendraw
import torch

from tests.golden.cases import ScoreCase

TABLE = Path(__file__).with_name("answers.jsonl")
# The contract fixes these to within TOLERANCE, unless they are of the distribution drawn from.
ROUNDED = ("sampled", "top", "requested", "target", "entropy")
TOLERANCE = 1e-5


def recorded_answers():
    return dict(json.loads(line) for line in TABLE.read_text().splitlines())


def ask(sampler, case, device="cpu", place=lambda option: option):
    """The sampler's answer, with the logits on `device` and the options where `place` puts them."""
    logits = torch.from_numpy(case.bits()).view(getattr(torch, case.dtype)).to(device)
    options = {name: place(value) for name, value in case.options.items()}
    if isinstance(case, ScoreCase):
        ids = options["token_ids"]
        scores = sampler.score(logits.reshape(*ids.shape, -1), ids, check=False)
        return dict(zip(("target", "target_rank", "entropy"), map(_plain, scores), strict=True))
    try:
        return _answer_of(sampler.sample(logits, check=False, **options))
    except tokendraw.InvalidArgumentError as error:
        return {"refused": error.code.value[0]}


def differences(case, answer, recorded):
    """The fields in which the two differ, each with both its values."""
    exact = case.options.get("logprobs") == "drawn"
    return {
        field: (answer.get(field), recorded.get(field))
        for field in answer | recorded
        if not (field in answer and field in recorded)
        or not (_equal if exact or field not in ROUNDED else _close)(answer, recorded, field)
    } | _misordered_top(answer)


def _equal(answer, recorded, field):
    """As text, in which a NaN equals itself."""
    return json.dumps(_field(answer, field)) == json.dumps(_field(recorded, field))


def _close(answer, recorded, field):
    got, wanted = np.array(_field(answer, field)), np.array(_field(recorded, field))
    finite = np.isfinite(wanted)
    return (
        got.shape == wanted.shape
        and np.array_equal(got[~finite], wanted[~finite], equal_nan=True)
        and all(abs(got[finite] - wanted[finite]) <= TOLERANCE * abs(wanted[finite]).clip(1))
    )


def _field(answer, field):
    """The top N are compared by id, since their order follows the last bits of their scores."""
    if field not in ("top", "top_token_ids"):
        return answer[field]
    by_id = np.argsort(answer["top_token_ids"], axis=-1, kind="stable")
    return np.take_along_axis(np.array(answer[field]), by_id, axis=-1).tolist()


def _misordered_top(answer):
    for ids, scores in zip(answer.get("top_token_ids", ()), answer.get("top", ()), strict=True):
        listed = [(-score, token) for token, score in zip(ids, scores, strict=True) if token >= 0]
        if listed != sorted(listed) or -1 in ids[: len(listed)]:
            return {"the order of the top": (ids, scores)}
    return {}


def _answer_of(result):
    answer = {"tokens": _plain(result.token_ids)}
    if result.errors:
        answer["errors"] = [list(error) for error in result.errors.items()]
    if result.kept:
        answer["kept"] = [
            [kept.count, _plain(np.float32(kept.cutoff)), _digest(kept)] for kept in result.kept
        ]
    if result.logprobs:
        for field in (*ROUNDED, "ranks", "top_token_ids", "target_rank"):
            if (values := getattr(result.logprobs, field)) is not None:
                answer[field] = _plain(values)
    return answer


def _digest(kept):
    """Of all its ids and probabilities, which can be a million."""
    listed = kept.token_ids.astype("<i4").tobytes() + kept.probs.astype("<f4").tobytes()
    return hashlib.sha256(listed).hexdigest()[:16]


def _plain(values):
    """A float32 becomes the shortest decimal that tells it from every other."""
    array = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
