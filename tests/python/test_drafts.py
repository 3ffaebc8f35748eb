"""Drafts in each of their forms, on every sampler. tests/conformance judges the tokens."""

from unittest import mock

import numpy as np
import pytest
import tokendraw

from tests.python.support import LIBRARY, assert_same_result, open_sampler, random_logits

SEQUENCES, K, VOCAB = 6, 3, 5
LOGITS = random_logits(SEQUENCES * (K + 1), VOCAB).reshape(SEQUENCES, K + 1, VOCAB)
ROWS = LOGITS.reshape(-1, VOCAB)
OPTIONS = dict(
    seed=3, offset=10, stream=4, frequency_penalty=0.7, output_token_ids=[], temperature=2
)
# How many of each sequence's draft tokens are right.
RIGHT = [3, 0, 1, 2, 3, 1]


@pytest.fixture(scope="module")
def plain(cpu_sampler):
    """The tokens of decoding one position at a time."""
    tokens = np.empty((SEQUENCES, 0), np.int64)
    for depth in range(K + 1):
        step = OPTIONS | {"offset": OPTIONS["offset"] + depth, "output_token_ids": tokens}
        tokens = np.column_stack([tokens, cpu_sampler.sample(LOGITS[:, depth], **step).token_ids])
    return tokens


@pytest.fixture(scope="module")
def drafts(plain):
    return (plain[:, :K] + (np.arange(K) == np.array(RIGHT)[:, None])) % VOCAB


@pytest.fixture(scope="module")
def expected(plain):
    return np.where(np.arange(K + 1) <= np.array(RIGHT)[:, None], plain, -1)


def test_every_transport_gives_plain_decodings_tokens(sample, drafts, expected):
    with mock.patch("tokendraw._remote.encode.MIN_PART_BYTES", 1):
        assert sample(LOGITS, drafts=drafts, **OPTIONS).token_ids.tolist() == expected.tolist()


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, list, np.asfortranarray, np.uint8])
def test_forms_of_drafts_and_logits(sampler, drafts, expected, form):
    for logits, parents in ((LOGITS, None), (ROWS, [-1, 0, 1]), (LOGITS, np.arange(-1, 2))):
        result = sampler.sample(logits, drafts=form(drafts), draft_parents=parents, **OPTIONS)
        np.testing.assert_equal(result.token_ids, expected.reshape(logits.shape[:-1]), strict=True)


def test_tensors(sampler, drafts, expected):
    torch = pytest.importorskip("torch")
    longer = torch.from_numpy(np.concatenate([LOGITS, LOGITS], axis=1))
    result = sampler.sample(longer[:, -K - 1 :], drafts=torch.from_numpy(drafts), **OPTIONS)
    assert torch.equal(result.token_ids, torch.from_numpy(expected))


def test_lists_of_different_lengths(sampler, plain, expected):
    lists = [plain[s, :right].tolist() or None for s, right in enumerate(RIGHT)]
    parents = [[-1, 0, 1], None, [], None, None, [-1]]
    options = dict(drafts=lists, draft_parents=parents, **OPTIONS)
    assert sampler.sample(LOGITS, **options).token_ids.tolist() == expected.tolist()
    packed = sampler.sample(LOGITS[expected >= 0], **options)
    assert packed.token_ids.tolist() == expected[expected >= 0].tolist()


def test_a_flat_list_is_one_sequence(sampler, drafts, expected):
    for draft in (drafts[0], drafts[0].tolist()):
        for logits in (LOGITS[0], LOGITS[:1]):
            result = sampler.sample(logits, drafts=draft, **OPTIONS)
            assert result.token_ids.ravel().tolist() == expected[0].tolist()


@pytest.mark.parametrize("nothing", [[[]] * SEQUENCES, np.empty((SEQUENCES, 0), int)])
def test_no_draft_tokens_is_a_plain_step(sampler, plain, nothing):
    result = sampler.sample(LOGITS[:, :1], drafts=nothing, **OPTIONS)
    assert result.token_ids.tolist() == plain[:, :1].tolist()


def test_an_id_past_32_bits_matches_nothing(sampler, plain):
    for form in (np.asarray, np.ndarray.tolist):
        result = sampler.sample(LOGITS, drafts=form(plain[:, :K] + 2**32), **OPTIONS)
        assert (result.token_ids[:, 1:] == -1).all()


def test_slots_and_histories_are_per_sequence(sampler, client, drafts):
    slots, counts = [7, 0, 3, 3, 1, 5], np.arange(8 * VOCAB, dtype=np.int32).reshape(8, VOCAB) % 3
    by_slot = dict(seed=np.arange(8), temperature=np.linspace(0, 2, 8), output_token_counts=counts)
    common = dict(drafts=drafts, offset=0, frequency_penalty=0.4, logprobs="adjusted")
    assert_same_result(
        sampler.sample(LOGITS, slots=slots, **by_slot, **common),
        client.sample(LOGITS, **{name: value[slots] for name, value in by_slot.items()}, **common),
    )


def test_masks_targets_and_results_take_the_shape_of_the_logits(sampler, client, drafts):
    mask = 31 ^ 1 << np.arange(len(ROWS), dtype=np.int32).reshape(SEQUENCES, K + 1, 1) % VOCAB
    targets = LOGITS.argmin(-1)
    common = dict(drafts=drafts, top_logprobs=2, entropy=True, **OPTIONS)
    flat = client.sample(ROWS, mask=mask.reshape(-1, 1), target_ids=targets.ravel(), **common)
    for form in (np.asarray, np.ndarray.tolist, np.ravel):
        result = sampler.sample(LOGITS, mask=mask, target_ids=form(targets), **common)
        for name, values in vars(flat.logprobs).items():
            folded = values.reshape(SEQUENCES, K + 1, *values.shape[1:])
            np.testing.assert_equal(getattr(result.logprobs, name), folded, strict=True)
    off_path = result.token_ids < 0
    assert off_path.any() and np.array_equal(np.isnan(result.logprobs.entropy), off_path)


def test_only_outputs_on_the_path_have_a_kept_mask(sampler, drafts, expected):
    result = sampler.sample(LOGITS, drafts=drafts, kept_mask=True, **OPTIONS)
    every_token = np.where(expected >= 0, 2**VOCAB - 1, 0).astype(np.int32)[..., None]
    np.testing.assert_equal(result.kept_mask, every_token, strict=True)


def test_only_a_failure_on_the_path_is_an_error(sampler, drafts, expected):
    logits = LOGITS.copy()
    logits[:2, 2, 0] = np.nan
    with pytest.raises(tokendraw.RowError) as caught:
        sampler.sample(logits, drafts=drafts, **OPTIONS)
    assert caught.value.result.errors == {2: "nan_logits"}
    tokens = caught.value.result.token_ids.tolist()
    assert tokens == [[*expected[0, :2], -1, -1], *expected[1:].tolist()]


@pytest.mark.parametrize("own_seeds", [False, True])
@pytest.mark.parametrize(("lengths", "calls"), [([4, 0, 5, 1, 3, 5], 3), ([22, 0], 2), ([23], 1)])
def test_a_split_keeps_each_sequence_together(server, cpu_sampler, lengths, calls, own_seeds):
    options = dict(
        drafts=[[1] * length for length in lengths],
        logit_bias={1: 4},
        seed=list(range(len(lengths))) if own_seeds else 5,
        offset=0,
        stream=2**32 - 2,
        target_ids=np.arange(len(ROWS)) % VOCAB,
        kept_mask=True,
    )
    before = server.metric("tokendraw_calls_total", code="OK")
    tiny_parts = mock.patch("tokendraw._remote.encode.MIN_PART_BYTES", 1)
    with open_sampler("split", server) as sample, tiny_parts:
        assert_same_result(sample(ROWS, **options), cpu_sampler.sample(ROWS, **options))
    assert server.metric("tokendraw_calls_total", code="OK") == before + calls


CHAINS = np.zeros((SEQUENCES, K), int)


@pytest.mark.parametrize(
    ("logits", "options", "phrase"),
    [
        (LOGITS, dict(drafts=None), "the last position"),
        (LOGITS, dict(drafts=CHAINS.reshape(K, SEQUENCES)), "drafts"),
        (LOGITS, dict(drafts=[[0] * 4, *CHAINS[1:]]), "drafts"),
        (LOGITS, dict(indices=range(len(ROWS))), "indices"),
        (LOGITS, dict(mask=np.ones((K + 1, SEQUENCES, 1), np.int32)), "mask"),
        (LOGITS, dict(target_ids=np.ones((K + 1, SEQUENCES), int)), "target_ids"),
        (LOGITS, dict(drafts=CHAINS.tolist(), draft_parents=[[-1]] * SEQUENCES), "parents"),
        (ROWS, dict(drafts=CHAINS[1:]), "draft"),
        (ROWS, dict(drafts=CHAINS[:, :0]), "draft"),
        (ROWS, dict(drafts=CHAINS + 0.5), "drafts"),
        (ROWS, dict(drafts=None, draft_parents=[-1]), "draft_parents"),
        (ROWS, dict(drafts=None, draft_parents=np.array([-1])), "draft_parents"),
        (ROWS, dict(draft_parents=[[-1, 0, 1]]), "draft_parents"),
        (ROWS, dict(draft_parents=[-1, 0]), "parents"),
        (ROWS, dict(draft_parents=[-1, 1, 0]), "parents"),
        (ROWS, dict(draft_parents=np.array([-1, 0, -2])), "parents"),
        (ROWS, dict(draft_parents=[-1, 0, 2**32]), "parents"),
        (ROWS, dict(temperature=[1] * len(ROWS)), "temperature"),
        (ROWS, dict(slots=[0] * len(ROWS)), "slots"),
        (ROWS, dict(num_samples=2), "num_samples"),
    ],
)
def test_malformed_drafts_are_refused(sampler, logits, options, phrase):
    with pytest.raises(tokendraw.InvalidArgumentError, match=phrase):
        sampler.sample(logits, **{"drafts": CHAINS} | options)


@pytest.mark.parametrize("as_tensor", [False, True])
def test_under_torch_compile(backend, drafts, expected, as_tensor):
    torch = pytest.importorskip("torch")
    kind = tokendraw.CudaSampler if backend == "cuda" else tokendraw.CpuSampler
    logits = torch.tensor(LOGITS, device=backend)
    given = torch.tensor(drafts, device=backend) if as_tensor else drafts.tolist()
    torch.compiler.reset()
    with kind(library=LIBRARY) as sampler:

        def verify(logits, drafts):
            return sampler.sample(
                logits, drafts=drafts, entropy=True, kept_mask=True, check=False, **OPTIONS
            )

        result = torch.compile(verify, fullgraph=True, backend="aot_eager")(logits, given)
        assert result.token_ids.tolist() == expected.tolist()
        assert_same_result(result, verify(logits, given))
