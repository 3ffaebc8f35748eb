"""score() on every sampler, against float64."""

import asyncio
from unittest import mock

import numpy as np
import pytest
import tokendraw

from tests.python.support import LIBRARY, SHARED_FLAG, lease_socket, on_host, random_logits
from tests.support.server import Server

VOCAB = 300
LOGITS = random_logits(2 * 3 * 7, VOCAB).reshape(2, 3, 7, VOCAB)
IDS = np.random.default_rng(0).choice([-100, VOCAB, 2**32, *range(20)], LOGITS.shape[:-1])


def assert_exact(scores, logits, ids):
    logits, ids = np.float64(logits), np.asarray(ids)
    exact = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    known = (ids >= 0) & (ids < logits.shape[-1])
    own = np.take_along_axis(exact, (ids * known)[..., None], -1)
    logprobs, ranks, entropy = map(on_host, scores)
    assert logprobs.shape == ranks.shape == entropy.shape == ids.shape
    np.testing.assert_allclose(logprobs, own[..., 0] * known, rtol=1e-5, atol=1e-5)
    np.testing.assert_equal(ranks, (1 + (exact > own).sum(-1)) * known)
    np.testing.assert_allclose(entropy, -(np.exp(exact) * exact).sum(-1), rtol=0, atol=1e-5)


@pytest.mark.parametrize("where", [(), (1,), (1, 2), (1, 2, 3)])
def test_any_number_of_dimensions(sampler, where):
    for ids in (IDS[where], IDS[where].tolist()):
        assert_exact(sampler.score(LOGITS[where], ids), LOGITS[where], ids)


@pytest.mark.parametrize("worth_a_call", [1, 1 << 20])
def test_shifted_tensors_give_the_models_loss(sampler, worth_a_call):
    torch = pytest.importorskip("torch")
    logits = torch.tensor(LOGITS[0], dtype=torch.bfloat16, requires_grad=True)[:, :-1]
    labels = torch.tensor(np.where(IDS[0] < VOCAB, IDS[0], -100))[:, 1:]
    with mock.patch("tokendraw._core.scores._WORTH_A_CALL", worth_a_call):
        scores = sampler.score(logits, labels)
    assert_exact(scores, logits.detach().float().numpy(), labels.numpy())
    loss = torch.nn.functional.cross_entropy(logits.float().mT, labels, reduction="none")
    torch.testing.assert_close(scores.logprobs, -loss.detach())


def test_a_failed_row_is_counted_across_calls(sampler):
    logits = np.asfortranarray(LOGITS[0])
    logits[2, 1, 5] = np.nan
    ids = IDS[0] % VOCAB
    with mock.patch("tokendraw._core.scores._WORTH_A_CALL", 1):
        with pytest.raises(tokendraw.RowError, match="row 15 failed with nan_logits"):
            sampler.score(logits, ids)
        scores = sampler.score(logits, ids, check=False)
    assert np.argwhere(np.isnan(scores.logprobs)).tolist() == [[2, 1]]
    assert scores.ranks[2, 1] == 0 and np.isnan(scores.entropy[2, 1])


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("filler", [np.nan, -np.inf])
@pytest.mark.parametrize("label", [-100, 2])
def test_an_ignored_label_scores_0_whatever_its_row_holds(sampler, label, filler, check):
    scores = sampler.score(np.float32([[[filler] * 2, [0, 0]]]), [[label, 1]], check=check)
    np.testing.assert_allclose(scores, [[[0, -np.log(2)]], [[0, 1]], [[0, np.log(2)]]], rtol=1e-6)
    assert [array.dtype for array in scores] == [np.float32, np.int64, np.float32]


def test_only_a_row_with_a_label_fails(sampler):
    with pytest.raises(tokendraw.RowError) as caught:
        sampler.score(np.full((3, 2), np.nan, np.float32), [-100, 1, -100])
    assert caught.value.result.errors == {1: "nan_logits"}


def test_a_prompt_of_one_token_has_no_scores(sampler):
    torch = pytest.importorskip("torch")
    for logits in (LOGITS[0, :, :1], torch.tensor(LOGITS[0, :, :1])):
        for ids in (IDS[0, :, :1][:, 1:], [[]] * 3):
            for array in sampler.score(logits[:, :-1], ids):
                assert (type(array), tuple(array.shape)) == (type(logits), (3, 0))


@pytest.mark.parametrize(
    ("logits", "ids", "phrase"),
    [
        (LOGITS, IDS[0], "token_ids"),
        (LOGITS, IDS.ravel(), "token_ids"),
        (LOGITS[0, :, :2], [[1, 2], [1], [1, 2]], "token_ids"),
        (LOGITS, IDS + 0.5, "integers"),
        (LOGITS[..., :0], IDS, "logits"),
        (LOGITS.tolist(), IDS, "logits"),
        (np.float64(LOGITS), IDS, "float64"),
    ],
)
def test_malformed_arguments_are_refused(sampler, logits, ids, phrase):
    with pytest.raises(tokendraw.InvalidArgumentError, match=phrase):
        sampler.score(logits, ids)


def test_more_rows_than_one_call_may_have(sampler):
    rows = 2**16 + 1 if isinstance(sampler, tokendraw.Client) else 2**20 + 1
    logits, ids = random_logits(rows, 2), np.arange(rows) % 3
    assert_exact(sampler.score(logits, ids), logits, ids)


@pytest.mark.parametrize("limit", ["--max_request_bytes=65536", "--max_reply_bytes=65536"])
def test_a_batch_past_the_servers_limits_is_cut(limit):
    logits = random_logits(2000, 30).reshape(2, 1000, 30)
    ids = np.where(logits[..., 0] > -3, -100, 7)  # negative ids are the longest on the wire

    async def score_with_asyncio(address):
        async with tokendraw.AsyncClient(address) as client:
            return await client.score(logits, ids)

    with Server(SHARED_FLAG, limit) as server:
        for path in (None, lease_socket(server)):
            with tokendraw.Client(server.address, shared_socket=path) as client:
                with pytest.raises(tokendraw.Error) as caught:
                    client.sample(logits.reshape(-1, 30), target_ids=ids.ravel())
                assert caught.value.code.name == "RESOURCE_EXHAUSTED"
                assert_exact(client.score(logits, ids), logits, ids)
        assert_exact(asyncio.run(score_with_asyncio(server.address)), logits, ids)


@pytest.mark.parametrize("check", [True, False])
def test_under_torch_compile(backend, check):
    torch = pytest.importorskip("torch")
    kind = tokendraw.CudaSampler if backend == "cuda" else tokendraw.CpuSampler
    logits, ids = torch.tensor(LOGITS, device=backend), torch.tensor(IDS, device=backend)
    torch.compiler.reset()
    with kind(library=LIBRARY) as sampler:
        compiled = torch.compile(
            lambda logits, ids: sampler.score(logits, ids, check=check),
            fullgraph=True,
            backend="aot_eager",
        )
        assert_exact(compiled(logits, ids), LOGITS, IDS)
        assert not compiled(logits * torch.nan, ids * 0 - 100).logprobs.any()
        if check:
            with pytest.raises(tokendraw.RowError, match="nan_logits"):
                compiled(logits * torch.nan, ids)
