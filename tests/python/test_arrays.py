import pickle

import numpy as np
import pytest
import tokendraw

from tests.python.support import open_sampler, random_logits

BASE = random_logits(6, 1001)
VIEWS = {
    "whole": lambda x: x,
    "one row": lambda x: x[2],
    "one column as a row": lambda x: x[:, 3],
    "padding cut": lambda x: x[:, :997],
    "misaligned start": lambda x: x[1:, 1:],
    "every other row": lambda x: x[::2],
    "every other column": lambda x: x[:, ::2],
    "transposed": lambda x: x.T,
    "last position": lambda x: x.reshape(2, 3, -1)[:, -1],
}


@pytest.fixture(scope="module", params=["blocking-unary", "blocking-shared"])
def sample(request, server):
    with open_sampler(request.param, server) as function:
        yield function


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def expected_tokens(client, values):
    return client.sample(
        np.ascontiguousarray(values, np.float32), seed=1, offset=0
    ).token_ids.tolist()


@pytest.mark.parametrize("dtype", ["<f4", "<f2", ">f4", ">f2"])
def test_numpy_views(sample, client, dtype):
    extra = [lambda x: x[::-1, ::-1], lambda x: np.broadcast_to(x[0], x.shape)]
    for view in [*VIEWS.values(), *extra]:
        logits = view(BASE.astype(dtype))
        tokens = sample(logits, seed=1, offset=0).token_ids
        assert tokens.dtype == np.int64
        assert tokens.tolist() == expected_tokens(client, logits)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_views(sample, client, torch, dtype):
    for view in [*VIEWS.values(), lambda x: x[0].expand(3, -1)]:
        logits = view(torch.tensor(BASE, dtype=getattr(torch, dtype), requires_grad=True))
        tokens = sample(logits, seed=1, offset=0).token_ids
        assert tokens.dtype == torch.int64
        assert tokens.tolist() == expected_tokens(client, logits.detach().float().numpy())


def test_options_may_be_tensors(client, torch):
    options = dict(
        temperature=[0.5, 2.0], seed=3, offset=0, indices=[4, 1], prompt_token_ids=[[1, 2], [3, 4]]
    )
    tensors = {name: torch.tensor(value) for name, value in options.items()}
    tensors["temperature"] = tensors["temperature"].bfloat16()
    mask = torch.full((2, 3), -1, dtype=torch.int32)
    assert (
        client.sample(BASE, mask=mask, **tensors).token_ids.tolist()
        == client.sample(BASE[:, :96], **options).token_ids.tolist()
    )


def test_masked_entries_are_never_drawn(client):
    logits = np.ma.array([9, 1, 0], np.float32, mask=[True, False, False])
    assert client.sample(logits, temperature=0).token_ids.tolist() == [1]


@pytest.mark.parametrize(
    ("logits", "options", "message"),
    [
        (BASE.astype(np.float64), {}, r"float64.*astype\(numpy.float32\)"),
        (BASE.astype(np.int32), {}, "not int32"),
        ([1.0, 2.0], {}, "not list"),
        (BASE[None], {}, r"logits\[:, -1\]"),
        (BASE[:, :0], {}, "vocab above 0"),
        (BASE, {"allowed_token_ids": []}, "allowed_token_ids: an empty list.*pass None"),
        (BASE[:2], {"allowed_token_ids": [[1], []]}, "entry 1: an empty list"),
        (BASE, {"allowed_token_ids": np.empty(0, int)}, "an empty list"),
        (BASE, {"banned_token_ids": [1001]}, r"1001 is outside \[0, 1000\]"),
        (BASE, {"banned_token_ids": [2**32]}, "outside"),
        (BASE, {"banned_token_ids": [1.5]}, "integers"),
        (BASE, {"banned_token_ids": 3}, "list of integers"),
        (BASE, {"logit_bias": {"three": 1.0}}, "logit_bias: .*'three'"),
        (BASE, {"logit_bias": BASE[0]}, "logit_bias"),
        (BASE, {"temperature": [1, 1]}, "2 entries for 6 outputs"),
        (BASE, {"temperature": "1"}, "not a number"),
        (BASE, {"top_k": 0.9}, "top_k"),
        (BASE, {"seed": -1}, "seed: -1 is outside"),
        (BASE, {"filter_order": "vllm"}, "'min_p_first'"),
        (BASE, {"logprobs": True}, "'raw'"),
        (BASE, {"indices": [6]}, r"indices: 6 is outside \[0, 5\]"),
        (BASE, {"seed": 1}, "pass the step as `offset`"),
        (BASE, {"mask": BASE > 0}, "mask: .*32-bit words"),
        (BASE, {"mask": np.ones((2, 32), np.int32)}, r"\[6, words\]"),
        (BASE, {"num_samples": 0}, "num_samples"),
        (BASE, {"topk": 5}, "topk: no such option; try top_k"),
        (BASE, {"timeout": 0}, "timeout must be a positive"),
    ],
)
def test_bad_arguments_are_explained_without_a_server(logits, options, message):
    with pytest.raises(tokendraw.InvalidArgumentError, match=message):
        tokendraw.Client("127.0.0.1:1").sample(logits, **options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "http://localhost:50051"}, "HOST:PORT"),
        ({"connections": 0}, "at least 1"),
        ({"timeout": None}, "timeout"),
        ({"cuda_ipc": True}, "needs shared_socket"),
        ({"tls": True}, "tokendraw.Tls"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(ValueError, match=message):
        tokendraw.Client(**settings)


@pytest.mark.parametrize("logits", [np.full(3, np.nan, np.float32), np.zeros(3)])
def test_errors_survive_a_trip_between_processes(client, logits):
    with pytest.raises(tokendraw.Error) as caught:
        client.sample(logits)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.code) == (caught.type, str(caught.value), caught.value.code)
