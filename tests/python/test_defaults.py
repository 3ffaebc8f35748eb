"""What a call means when it leaves something out, and what it may not leave out."""

import numpy as np
import pytest
import tokendraw

from tests.python.support import assert_same_result, random_logits

LOGITS = random_logits(3, 70)


def test_the_default_draw_is_the_race(sampler):
    def tokens(**options):
        return sampler.sample(
            LOGITS, seed=1, offset=0, num_samples=16, **options
        ).token_ids.tolist()

    assert tokens() == tokens(draw="race") != tokens(draw="cumulative")


@pytest.mark.parametrize(
    "options",
    [
        dict(seed=0),
        dict(seed=np.arange(3), temperature=0.5),
        dict(seed=1, temperature=[0, None, 0]),
        dict(seed=1, temperature=np.array([0, 0, 1e-9])),
        dict(seed=[None, 1, None]),
        dict(seed=1, offset=[0, None, 0]),
        dict(seed=[1, None, 1], offset=[0, 0, None]),
        dict(seed=1, slots=[1, 1, 0], temperature=[1, 0]),
    ],
)
def test_a_seed_without_an_offset_is_refused(sample, cpu_sampler, options):
    for through in (sample, cpu_sampler.sample):
        with pytest.raises(tokendraw.InvalidArgumentError, match="pass the step as `offset`"):
            through(LOGITS, **options)


@pytest.mark.parametrize(
    "options",
    [
        dict(),
        dict(seed=[None] * 3),
        dict(seed=1, temperature=0),
        dict(seed=1, temperature=np.zeros(3, np.float16)),
        dict(seed=[1, None, None], temperature=[0, 1, 1]),
        dict(seed=[None, 1, 1], offset=[None, 0, None], temperature=[1, 1, 0]),
        dict(seed=1, slots=[1, 1, 1], temperature=[1, 0]),
    ],
)
def test_only_a_seed_that_draws_needs_an_offset(sampler, options):
    result = sampler.sample(LOGITS, num_samples=16, **options)
    spelled_out = options | dict(seed=result.seed, offset=0)
    assert_same_result(sampler.sample(LOGITS, num_samples=16, **spelled_out), result)


@pytest.mark.parametrize("name", ["repetition_penalty", "frequency_penalty", "presence_penalty"])
def test_a_penalty_needs_a_history(sampler, name):
    def tokens(**options):
        return sampler.sample(LOGITS, temperature=0, **options).token_ids.tolist()

    off = int(name == "repetition_penalty")
    for on in (1.5, [off, None, 1.5], np.float32([1.5, off, off])):
        with pytest.raises(tokendraw.InvalidArgumentError, match=f"{name}: without a history"):
            tokens(**{name: on, "output_token_ids": None})
    allowed = [
        {name: off},
        {name: [None, off, off]},
        {name: [off, 1.5], "slots": [0] * 3},
        {name: 1.5, "output_token_ids": []},
        {name: 1.5, "prompt_token_ids": np.empty((3, 0), int)},
        {name: 1.5, "prompt_mask": np.zeros((3, 3), np.int32)},
        {name: 1.5, "output_token_counts": np.zeros((3, 70), np.int32)},
    ]
    assert [tokens(**options) for options in allowed] == [LOGITS.argmax(1).tolist()] * len(allowed)


@pytest.mark.parametrize("options", [dict(temperature=[], seed=1), dict(indices=[], mask=None)])
def test_no_outputs_give_an_empty_result(sample, cpu_sampler, options):
    logits = LOGITS if "indices" in options else LOGITS[:0]
    reports = dict(num_samples=2, kept=True, kept_mask=True, top_logprobs=4, target_ids=[])
    for through in (sample, cpu_sampler.sample):
        assert through(logits, **options).token_ids.shape == (0,)
        result = through(logits, **options, **reports)
        assert (result.token_ids.dtype, result.kept, result.errors) == (np.int64, [], {})
        arrays = result.token_ids, result.kept_mask, result.logprobs.top, result.logprobs.target
        assert [array.shape for array in arrays] == [(0, 2), (0, 3), (0, 4), (0,)]
