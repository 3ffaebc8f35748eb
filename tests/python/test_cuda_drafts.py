"""Verification and scores on a GPU: from the host or the device, without waits, and in graphs."""

import numpy as np
import pytest
import tokendraw

from tests.python.support import LIBRARY, assert_same_result, random_logits

torch = pytest.importorskip("torch")
from tests.python.test_cuda_sampler import TOLERANCE, on_gpu, refusing_waits  # noqa: E402
from tests.python.test_scores import assert_exact  # noqa: E402

pytestmark = pytest.mark.gpu
SEQUENCES, K, VOCAB = 9, 4, 50_257
PARENTS = {"chain": None, "tree": np.tile([-1, -1, 0, 1], (SEQUENCES, 1))}


def step_inputs(step):
    """Two tokens hold most of the probability, so paths of every length occur."""
    logits = random_logits(SEQUENCES * (K + 1), VOCAB, step).reshape(SEQUENCES, K + 1, VOCAB)
    logits[..., [7, 40_000]] = 18, 16.5
    drafts = np.random.default_rng(step).choice([7, 7, 7, 7, 40_000, -1], (SEQUENCES, K))
    return logits, dict(
        drafts=drafts,
        seed=np.arange(SEQUENCES),
        offset=np.full(SEQUENCES, 100 * step),
        temperature=np.linspace(0, 1.2, SEQUENCES),
        top_k=np.arange(SEQUENCES) % 2 * 50,
        output_token_ids=drafts[::-1].copy(),
    )


@pytest.fixture(scope="module")
def sampler():
    with tokendraw.CudaSampler(LIBRARY) as opened:
        yield opened


@pytest.fixture(params=["cumulative", "race"])
def common(request):
    return dict(
        draw=request.param, frequency_penalty=0.2, top_logprobs=2, kept_mask=True, check=False
    )


@pytest.mark.parametrize("shape", PARENTS)
def test_host_and_device_inputs_give_the_cpus_tokens(sampler, cpu_sampler, common, shape):
    logits, options = step_inputs(0)
    if PARENTS[shape] is not None:
        options["draft_parents"] = PARENTS[shape]
    expected = cpu_sampler.sample(logits, **options, **common)
    assert len(set((expected.token_ids >= 0).sum(axis=1))) > 1
    on_device = {name: on_gpu(value) for name, value in options.items()}
    as_lists = {name: value.tolist() for name, value in options.items()}
    mixed = [options | {name: value} for name, value in on_device.items()]
    for variant in (options, as_lists, on_device, *mixed):
        assert_same_result(sampler.sample(on_gpu(logits), **variant, **common), expected, TOLERANCE)


@pytest.mark.parametrize("shape", PARENTS)
def test_verification_does_not_wait_and_replays_in_a_graph(sampler, cpu_sampler, common, shape):
    logits, options = step_inputs(0)
    held_logits, held = on_gpu(logits), {name: on_gpu(value) for name, value in options.items()}
    parents = PARENTS[shape]
    held["draft_parents"] = None if parents is None else on_gpu(parents)
    sampler.sample(held_logits, **held, **common)
    with refusing_waits():
        sampler.sample(held_logits, **held, **common)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = sampler.sample(held_logits, **held, **common)
    for step in range(1, 4):
        logits, options = step_inputs(step)
        held_logits.copy_(on_gpu(logits))
        for name, value in options.items():
            held[name].copy_(on_gpu(value))
        graph.replay()
        expected = cpu_sampler.sample(logits, draft_parents=parents, **options, **common)
        assert_same_result(captured, expected, TOLERANCE)


@pytest.mark.parametrize("parent", [-2, 2, 2**40])
def test_a_bad_parent_on_the_device_fails_its_own_sequence(sampler, parent):
    logits, options = step_inputs(0)
    logits, parents = on_gpu(logits), on_gpu(PARENTS["tree"])
    expected = sampler.sample(logits, draft_parents=parents, **options).token_ids
    parents[1, 2], expected[1] = parent, -1
    result = sampler.sample(logits, draft_parents=parents, check=False, **options)
    assert result.token_ids.tolist() == expected.tolist()
    assert result.errors == {K + 1: "invalid_params"}


def test_scores_do_not_wait_and_replay_in_a_graph(sampler):
    logits, options = step_inputs(0)
    held_logits, held_ids = on_gpu(logits), on_gpu(options["drafts"])
    for ids in (options["drafts"], held_ids):
        assert_exact(sampler.score(held_logits[:, :-1], ids), logits[:, :-1], options["drafts"])
    with refusing_waits():
        sampler.score(held_logits[:, :-1], held_ids, check=False)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = sampler.score(held_logits[:, :-1], held_ids, check=False)
    logits, options = step_inputs(1)
    held_logits.copy_(on_gpu(logits))
    held_ids.copy_(on_gpu(options["drafts"]))
    graph.replay()
    assert_exact(captured, logits[:, :-1], options["drafts"])
