"""The two reports of the kept set: lists, and a mask."""

import numpy as np

from tests.python.support import assert_same_result, random_logits

LOGITS = random_logits(4, 70)


def test_max_kept_lists_the_likeliest_by_ascending_id(sampler):
    (kept,) = sampler.sample(np.float32([0, 2, 1, 2, 3, 2]), max_kept=3).kept
    assert (kept.count, kept.token_ids.tolist()) == (6, [1, 3, 4])


def test_the_mask_has_a_bit_for_each_kept_token(sampler):
    logits = LOGITS.copy()
    logits[2, 5] = np.nan
    result = sampler.sample(logits, top_k=[3, 0, 3, 40], kept=True, kept_mask=True, check=False)
    assert (result.kept_mask.dtype, result.kept_mask.shape) == (np.int32, (4, 3))
    bits = np.unpackbits(result.kept_mask.view(np.uint8), axis=1, bitorder="little")
    assert bits.sum(axis=1).tolist() == [3, 70, 0, 40]
    for row, kept in zip(bits, result.kept, strict=True):
        assert np.flatnonzero(row).tolist() == kept.token_ids.tolist()
    assert sampler.sample(LOGITS).kept_mask is None


def test_the_mask_replays_the_filters(sampler):
    common = dict(seed=1, offset=0, num_samples=8, kept_mask=True, logprobs="drawn")
    filtered = sampler.sample(LOGITS, top_p=0.8, **common)
    assert_same_result(sampler.sample(LOGITS, mask=filtered.kept_mask, **common), filtered)
