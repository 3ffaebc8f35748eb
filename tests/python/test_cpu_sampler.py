"""CpuSampler gives the server's answers. It shares nearly all its Python with CudaSampler."""

import concurrent.futures
import functools
import gc
import multiprocessing
import pickle
import sys

import numpy as np
import pytest
import tokendraw

from tests.python.support import (
    CASES,
    LIBRARY,
    as_arrays,
    assert_same_result,
    on_host,
    random_logits,
)
from tests.python.test_arrays import BASE, VIEWS

LOGITS = random_logits()


@pytest.fixture(params=["numpy", "torch", "jax.numpy"])
def library(request):
    module = pytest.importorskip(request.param)
    if request.param != "jax.numpy":
        yield module
        return
    jax = sys.modules["jax"]
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield module


@pytest.mark.parametrize("case", CASES)
def test_results_equal_the_servers(cpu_sampler, client, library, case):
    logits, expected = library.asarray(LOGITS), client.sample(LOGITS, **CASES[case])
    for options in (CASES[case], as_arrays(CASES[case], library.asarray)):
        result = cpu_sampler.sample(logits, **options)
        assert type(result.token_ids) is type(logits)
        assert_same_result(result, expected)


@pytest.mark.parametrize("dtype", ["<f4", "<f2", ">f4"])
def test_numpy_views(cpu_sampler, client, dtype):
    def unaligned(values):
        return np.frombuffer(b"\0" + values.tobytes(), dtype, offset=1).reshape(values.shape)

    def masked(values):
        return np.ma.masked_greater(values, 0)

    others = [lambda x: x[::-1, ::-1], lambda x: np.broadcast_to(x[0], x.shape), unaligned, masked]
    for view in [*VIEWS.values(), *others]:
        logits = view(BASE.astype(dtype))
        assert_same_result(
            cpu_sampler.sample(logits, seed=1, offset=0), client.sample(logits, seed=1, offset=0)
        )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_views(cpu_sampler, client, dtype):
    torch = pytest.importorskip("torch")
    for view in [*VIEWS.values(), lambda x: x[0].expand(3, -1), lambda x: x[:, :1]]:
        logits = view(torch.tensor(BASE, dtype=getattr(torch, dtype), requires_grad=True))
        options = dict(
            seed=1, offset=0, temperature=logits.new_tensor(0.5), top_k=torch.tensor(9).short()
        )
        assert_same_result(cpu_sampler.sample(logits, **options), client.sample(logits, **options))


def test_jax_gets_int32_by_default_and_results_of_their_own(cpu_sampler):
    jax = pytest.importorskip("jax")
    rows = jax.device_put(BASE.astype(jax.numpy.bfloat16), jax.devices("cpu")[0])
    tokens = [cpu_sampler.sample(row, temperature=0).token_ids for row in rows]
    assert {each.dtype for each in tokens} == {np.dtype(np.int32)}
    assert jax.numpy.concatenate(tokens).tolist() == rows.argmax(1).tolist()
    on_numpy = cpu_sampler.sample(on_host(rows), temperature=0)
    assert on_numpy.token_ids.tolist() == rows.argmax(1).tolist()
    with pytest.raises(tokendraw.InvalidArgumentError, match=r"outside jax\.jit"):
        jax.jit(cpu_sampler.sample)(rows)


def test_no_jax_array_is_written_to(cpu_sampler, monkeypatch):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        # JAX may hand out one array for equal constants, since none can change.
        zeros = functools.cache(jax.numpy.zeros)
        monkeypatch.setattr(jax.numpy, "zeros", zeros)
        rows = jax.numpy.eye(3)
        results = [cpu_sampler.sample(row, temperature=0, top_logprobs=1) for row in rows]
    assert [result.token_ids.item() for result in results] == [0, 1, 2]
    assert [result.logprobs.top_token_ids.item() for result in results] == [0, 1, 2]


def test_a_failed_row_raises_an_error_that_pickles(cpu_sampler):
    logits = np.array([[0, 1], [0, np.nan]], np.float32)
    with pytest.raises(tokendraw.RowError, match="row 1 failed with nan_logits") as caught:
        cpu_sampler.sample(logits, top_k=1, seed=np.array([3, -1]), offset=0)
    copy = pickle.loads(pickle.dumps(caught.value)).result
    assert (copy.token_ids.tolist(), copy.seed) == ([1, -1], [3, 2**64 - 1])


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        ([1.0, 2.0], "not list"),
        (BASE.astype(np.float64), "float64"),
        (BASE[None], r"logits\[:, -1\]"),
        (BASE[:, :0], "vocab above 0"),
    ],
)
def test_bad_logits_are_explained(cpu_sampler, logits, message):
    with pytest.raises(tokendraw.InvalidArgumentError, match=message):
        cpu_sampler.sample(logits)


def test_tokens_do_not_depend_on_threads_on_either_side(client):
    expected = [client.sample(LOGITS, seed=1, offset=step).token_ids.tolist() for step in range(24)]
    for threads in (1, 3, None):
        sampler = tokendraw.CpuSampler(threads, library=LIBRARY)
        with sampler, concurrent.futures.ThreadPoolExecutor(4) as pool:
            steps = [pool.submit(sampler.sample, LOGITS, seed=1, offset=step) for step in range(24)]
            assert [step.result().token_ids.tolist() for step in steps] == expected
    with pytest.raises(tokendraw.InvalidArgumentError, match="threads"):
        tokendraw.CpuSampler(0, library=LIBRARY)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_and_close_its_parents_sampler():
    sampler = tokendraw.CpuSampler(3, library=LIBRARY)
    expected = sampler.sample(LOGITS, seed=1, offset=0)

    def in_child():
        assert_same_result(sampler.sample(LOGITS, seed=1, offset=0), expected)
        sampler.close()

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert_same_result(sampler.sample(LOGITS, seed=1, offset=0), expected)


def test_a_closed_sampler_says_so():
    with tokendraw.CpuSampler(library=LIBRARY) as sampler:
        sampler.sample(BASE)
    with pytest.raises(tokendraw.Error, match="closed"):
        sampler.sample(BASE)


def test_a_call_keeps_none_of_its_arrays(cpu_sampler):
    options = as_arrays(CASES["own controls"], np.array)
    inputs = [LOGITS, options["output_token_ids"], options["frequency_penalty"]]
    gc.disable()
    try:
        before = list(map(sys.getrefcount, inputs))
        tokens = cpu_sampler.sample(LOGITS, **options).token_ids
        assert list(map(sys.getrefcount, inputs)) == before
        only_ours = np.empty(1)
        assert sys.getrefcount(tokens) == sys.getrefcount(only_ours)
    finally:
        gc.enable()
