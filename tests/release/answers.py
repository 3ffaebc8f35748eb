"""A call's answer as plain lists, the same from Python and from C."""

import numpy as np

LOGPROB_FIELDS = ("sampled", "ranks", "top_token_ids", "top", "requested")


def plain(values):
    """A float32 becomes the shortest decimal that tells it from every other."""
    array = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()


def answer_of(result):
    answer = {"tokens": plain(result.token_ids)}
    if result.errors:
        answer["errors"] = [list(error) for error in result.errors.items()]
    if result.kept:
        answer["kept"] = [
            [kept.count, plain(np.float32(kept.cutoff)), plain(kept.token_ids), plain(kept.probs)]
            for kept in result.kept
        ]
    if result.logprobs:
        answer |= {field: plain(getattr(result.logprobs, field)) for field in LOGPROB_FIELDS}
    return answer


def refusal(status_code):
    return {"refused": status_code}
