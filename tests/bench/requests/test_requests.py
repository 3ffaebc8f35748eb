"""The benchmark makes the requests that it names, and reports what it measured."""

import pytest
import tokendraw
import torch

from tests.bench.peers.cells import BUNDLE
from tests.bench.requests import check, results, rows
from tests.bench.requests.catalog import REQUESTS
from tests.bench.requests.inputs import count_ids, make_calls, outputs_of, pack_ids, pick_batches
from tests.bench.requests.results import Row

BATCH, VOCAB = 4, 1001


@pytest.fixture(scope="module")
def sampler():
    with tokendraw.CpuSampler(library=BUNDLE / "lib" / "libtokendraw.so") as sampler:
        yield sampler


def call_of(name):
    logits = 3 * torch.randn(16, VOCAB, generator=torch.Generator().manual_seed(0))
    batches = pick_batches(logits, outputs_of(REQUESTS[name], BATCH), 1)
    return make_calls(REQUESTS[name], BATCH, batches)[0]


@pytest.mark.parametrize("name", REQUESTS)
def test_each_request_is_answered_and_only_its_tokens_pass(sampler, name):
    call = call_of(name)
    tokens = sampler.sample(call.logits, **call.options).token_ids
    assert not check.differ(sampler, call, tokens).any()
    assert check.differ(sampler, call, tokens + 1).all()


def test_another_samplers_tokens_must_be_kept_ones(sampler):
    call = call_of("qwen_card")
    assert not check.not_kept(sampler, call, call.logits.argmax(1)).any()
    for wrong in (call.logits.argmin(1), torch.full((BATCH,), VOCAB)):
        assert check.not_kept(sampler, call, wrong).all()


def test_ids_become_counts_and_bits():
    ids = torch.tensor([[0, 31, 31, 33]])
    assert count_ids(ids, 34).tolist() == [[1, *[0] * 30, 2, 0, 1]]
    assert pack_ids(ids, 34).tolist() == [[1 - 2**31, 2]]


def test_a_wider_row_gains_only_unlikely_tokens():
    narrow = torch.randn(3, 100)
    wide = rows.resize(narrow, 250)
    assert wide.shape == (3, 250) and torch.equal(wide[:, :100], narrow)
    assert (wide[:, 100:].amax(1) <= narrow.median(1).values).all()


def test_a_failed_cell_is_shown_and_not_averaged(tmp_path):
    run = [
        Row("greedy", "bf16", 9, 1, 4.0, 2.0, 12.0),
        Row("rollout", "bf16", 9, 1, 16.0, 2.0, 1.0, vllm_error="wrong, tokens"),
        Row("hot", "bf16", 9, 1, 1.0, 2.0, 50.0, error="wrong"),
    ]
    with (tmp_path / "run.csv").open("w", newline="") as file:
        results.write(file, run)
    assert results.read(tmp_path / "run.csv") == run
    text = "\n".join(results.table(run))
    assert "| rollout | **16.0** / failed |\n| hot | **failed** / 50.0 |" in text
    assert "logits: 4.00 as the geometric mean of 2 cells" in text
    assert "vLLM: 3.00 as the geometric mean of 1 cells" in text


def test_slower_means_beyond_both_allowances():
    def run(*times):
        return [Row("hot", "bf16", 9, batch, us, 2.0) for batch, us in enumerate(times)]

    lines = list(results.table(run(22.9, 23.1), earlier=run(20.0, 20.0)))
    assert lines[-2].endswith("slower: 1.")
    assert lines[-1] == "- hot bf16 9 batch 1: 23.1 us, against 20.0"
