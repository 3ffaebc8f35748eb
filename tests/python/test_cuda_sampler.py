"""CudaSampler with options that stay on the GPU: tokens, errors, streams, graphs and memory."""

import contextlib
import math

import numpy as np
import pytest
import tokendraw

from tests.python.support import (
    CASES,
    LIBRARY,
    ROWS,
    VOCAB,
    as_arrays,
    assert_same_result,
    random_logits,
    without_kept,
)

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.gpu
LOGITS = random_logits()
BUSY_CYCLES = 400_000_000  # about 0.2 s
# Log-probabilities are summed in another order than on the CPU.
TOLERANCE = 2e-5


def on_gpu(values):
    return torch.tensor(values, device="cuda")


def without_waits(case):
    """The case's options as tensors on the GPU, less those that make a call wait."""
    return as_arrays(without_kept(CASES[case]), on_gpu) | {"check": False}


@pytest.fixture(scope="module")
def sampler():
    with tokendraw.CudaSampler(LIBRARY) as opened:
        yield opened


@pytest.fixture(scope="module")
def logits():
    return on_gpu(LOGITS)


@pytest.fixture(params=["torch", "cupy", "jax"])
def to_gpu(request):
    library = pytest.importorskip(request.param)
    if request.param != "jax":
        yield on_gpu if library is torch else library.asarray
    elif library.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plug-in")
    else:
        with library.enable_x64(True):
            yield library.numpy.asarray


@pytest.mark.parametrize("case", CASES)
def test_host_and_device_options_give_the_cpus_results(sampler, cpu_sampler, to_gpu, case):
    logits, options = to_gpu(LOGITS), CASES[case]
    expected = cpu_sampler.sample(LOGITS, **options)
    on_device = as_arrays(options, to_gpu)
    mixed = [options | {name: value} for name, value in on_device.items()]
    for variant in (options, as_arrays(options, np.asarray), on_device, *mixed):
        result = sampler.sample(logits, **variant)
        assert type(result.token_ids) is type(logits)
        assert_same_result(result, expected, TOLERANCE)


def test_views_and_narrow_dtypes(sampler, cpu_sampler, to_gpu):
    def sample(through, convert):
        return through.sample(
            convert(LOGITS[:, :900].astype(np.float16)).T[1:8],
            seed=1,
            offset=0,
            top_k=convert(np.arange(2 * ROWS, dtype=np.int16))[::2],
            temperature=convert(np.linspace(0, 2, 2 * ROWS, dtype=np.float16))[::2],
            banned_token_ids=convert(np.arange(3 * ROWS).reshape(3, ROWS) % 5).T,
            num_samples=8,
        )

    assert_same_result(sample(sampler, to_gpu), sample(cpu_sampler, np.asarray))


@pytest.mark.parametrize(
    ("name", "good", "bad", "reason"),
    [
        ("temperature", 1.0, math.nan, "invalid_params"),
        ("top_k", 5, -2, "invalid_params"),
        ("top_p", 0.5, 1.5, "invalid_params"),
        ("min_p", 0.5, -0.5, "invalid_params"),
        ("filter_order", 2, 99, "invalid_params"),
        ("stream", 1, 2**32, "invalid_params"),
        ("repetition_penalty", 1.5, 0.0, "invalid_params"),
        ("frequency_penalty", 0.5, math.inf, "invalid_params"),
        ("allowed_token_ids", [3], [VOCAB], "invalid_params"),
        ("banned_token_ids", [3], [-2], "invalid_params"),
        ("indices", 1, ROWS, "invalid_index"),
        ("slots", 1, ROWS, "invalid_index"),
    ],
)
def test_a_bad_value_on_the_device_fails_its_own_row(sampler, logits, name, good, bad, reason):
    options = dict(seed=on_gpu(range(ROWS)), offset=0, top_logprobs=2, check=False)
    expected = sampler.sample(logits, **options, **{name: on_gpu([good] * ROWS)}).token_ids.tolist()
    result = sampler.sample(logits, **options, **{name: on_gpu([good, bad, *[good] * (ROWS - 2)])})
    expected[1] = -1
    assert (result.token_ids.tolist(), result.errors) == (expected, {1: reason})
    assert result.logprobs.top_token_ids[1].tolist() == [-1, -1]


@pytest.mark.parametrize(("token", "bias"), [(VOCAB, 1.0), (3, math.nan)])
def test_a_bad_bias_on_the_device_fails_its_own_row(sampler, logits, token, bias):
    biases = on_gpu([[3], [token]]), on_gpu([[100.0], [bias]])
    result = sampler.sample(logits[:2], logit_bias=biases, check=False)
    assert (result.token_ids.tolist(), result.errors) == ([3, -1], {1: "invalid_params"})


def test_a_seed_needs_an_offset_beside_any_temperature_on_the_device(sampler, client, logits):
    for through in (sampler, client):
        with pytest.raises(tokendraw.InvalidArgumentError, match="pass the step as `offset`"):
            through.sample(logits, seed=1, temperature=on_gpu([0.0] * ROWS))


@contextlib.contextmanager
def refusing_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_no_call_waits_for_a_busy_stream(sampler, logits):
    calls = [without_waits(case) for case in CASES]
    late = torch.zeros_like(logits)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        # The first time round allocates memory and loads kernels, which may wait for the GPU.
        expected = [sampler.sample(logits, **options) for options in calls]
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(logits)
        with refusing_waits():
            results = [sampler.sample(late, **options) for options in calls]
        assert not side.query()
        for result, wanted in zip(results, expected, strict=True):
            assert_same_result(result, wanted, TOLERANCE)


def test_cupy_calls_follow_the_current_stream(sampler):
    cupy = pytest.importorskip("cupy")
    side = torch.cuda.Stream()
    with cupy.cuda.ExternalStream(side.cuda_stream), torch.cuda.stream(side):
        logits, temperature = cupy.zeros((2, 1000), np.float32), cupy.zeros(2)
        for delay, winner in ((0, 3), (BUSY_CYCLES, 5)):
            torch.cuda._sleep(delay)
            logits[:, winner].fill(winner)
            tokens = sampler.sample(logits, temperature=temperature, check=False).token_ids
        assert not side.query()
        assert tokens.tolist() == [5, 5]


def test_jax_computes_on_the_tokens_of_logits_that_it_is_still_computing(sampler):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plug-in")
    base = jax.numpy.asarray(LOGITS, jax.numpy.bfloat16)
    for shift in range(5):
        tokens = sampler.sample(jax.numpy.roll(base, shift, 1), temperature=0).token_ids
        assert tokens.dtype == np.int32
        assert (tokens - shift).tolist() == base.argmax(1).tolist()


@pytest.mark.parametrize("case", CASES)
def test_a_replay_reads_the_offset_anew(sampler, logits, case):
    options = without_waits(case)
    sampler.sample(logits, **options)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = sampler.sample(logits, **options)
    for _ in range(3):
        options["offset"] += 1
        graph.replay()
        assert_same_result(captured, sampler.sample(logits, **options), TOLERANCE)


def test_a_samplers_first_call_can_be_captured(logits):
    with tokendraw.CudaSampler(LIBRARY) as sampler:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            tokens = sampler.sample(logits, temperature=0, check=False).token_ids
        graph.replay()
        assert tokens.tolist() == LOGITS.argmax(1).tolist()
        del graph


def test_compiled_code_runs_in_pytorchs_own_graphs(sampler, logits):
    options = without_waits("own controls")

    def step(logits, offset):
        return sampler.sample(logits * 2, **options | {"offset": offset + 1}).token_ids

    compiled = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    for offset in map(on_gpu, range(5)):
        assert compiled(logits, offset).tolist() == step(logits, offset).tolist()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (dict(offset=3), "CUDA graph.*offset is a constant"),
        (dict(offset=None), "pass the step as `offset`"),
        (dict(seed=None, offset=None), "CUDA graph.*offset is a constant"),
        (dict(offset=torch.tensor(3)), "CUDA graph.*offset is a constant"),
        (dict(seed=None), "CUDA graph.*fresh seed"),
        (dict(check=True), "CUDA graph.*check=False"),
        (dict(kept=True), "CUDA graph.*kept"),
        (dict(top_k=[1] * ROWS), "graph"),
    ],
)
def test_a_capture_that_could_not_be_replayed_is_refused(sampler, logits, change, reason):
    options = dict(seed=1, offset=on_gpu(0), check=False)
    sampler.sample(logits, **options)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        doubled = logits * 2
        with pytest.raises(tokendraw.Error, match=reason):
            sampler.sample(doubled, **options | change)


def test_steps_keep_no_memory(sampler, logits):
    history = torch.randint(VOCAB, (ROWS, 20_000), device="cuda")
    options = dict(frequency_penalty=on_gpu(0.5), top_logprobs=5, check=False)

    def used_after(lengths):
        for length in lengths:
            sampler.sample(logits, output_token_ids=history[:, :length], **options)
        torch.cuda.synchronize()
        return torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]

    assert used_after([20_000]) == used_after(range(0, 20_000, 40))
