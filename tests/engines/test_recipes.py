"""The recipes of docs/engines.md, as printed there, against llama.cpp's own samplers."""

import ctypes as c
import re
from types import SimpleNamespace

import numpy as np
import pytest
import transformers

from tests.engines import gguf_model, llama
from tests.support.server import ROOT

ROWS = np.random.default_rng(0).standard_normal((40, 3000), np.float32) * 3


@pytest.fixture(scope="module")
def recipes():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/engines.md").read_text(), re.S):
        if "def " in block:
            exec(block, names)
    return SimpleNamespace(**names)


def probabilities(result):
    return np.bincount(result.kept[0].token_ids, result.kept[0].probs, ROWS.shape[1])


def test_dry_is_a_bias(recipes, cpu_sampler):
    tokenizer = transformers.AutoTokenizer.from_pretrained(gguf_model.MODEL)
    a, b, newline = (tokenizer.encode(text)[0] for text in "ab\n")
    vocab = llama.call("load_vocab", bytes(gguf_model.smollm2()))
    breakers = (c.c_char_p * 1)(b"\n")
    dry = llama.theirs("dry", vocab, 8192, 0.8, 1.75, 2, -1, breakers, c.c_size_t(1))
    theirs = llama.chain(dry, llama.theirs("dist", 1))
    history = np.random.default_rng(0).choice([a, b, newline], 80, p=[0.45, 0.45, 0.1]).tolist()
    row = np.full(ROWS.shape[1], -np.inf, np.float32)
    row[[a, b, newline]] = 0
    biased = 0
    for length, token in enumerate(history, 1):
        llama.call("llama_sampler_accept", theirs, token)
        bias = recipes.dry_bias(history[:length], {newline})
        ours = probabilities(cpu_sampler.sample(row, logit_bias=bias, kept=True))
        np.testing.assert_allclose(ours, llama.probabilities(theirs, row), rtol=1e-4, atol=1e-9)
        biased += bool(bias)
    assert biased > 20


@pytest.mark.parametrize("target", [0.1, 5.0])
def test_mirostat_2_is_an_epsilon_cutoff(recipes, cpu_sampler, target):
    theirs, mu = llama.theirs("mirostat_v2", 1, target, 0.1), 2 * target
    for row in ROWS:
        left, token = llama.apply(theirs, row)
        options = recipes.mirostat_options(mu)
        ours = cpu_sampler.sample(row, kept=True, logprob_token_ids=[token], **options)
        expected = np.bincount(left["id"], left["p"], len(row))
        np.testing.assert_allclose(probabilities(ours), expected, rtol=1e-4)
        mu = recipes.next_mu(mu, float(ours.logprobs.requested[0, 0]), target)


@pytest.mark.parametrize("top_k", [1, 40])
def test_dynamic_temperature_follows_from_the_entropy(recipes, cpu_sampler, top_k):
    theirs = llama.chain(
        llama.theirs("top_k", top_k),
        llama.theirs("min_p", 0.01, c.c_size_t(0)),
        llama.theirs("temp_ext", 1.0, 0.5, 2.0),
        llama.theirs("dist", 1),
    )
    filters = dict(top_k=top_k, min_p=0.01)
    for row in ROWS:
        temperature = recipes.dynamic_temperature(cpu_sampler, row, 0.5, 1.5, 2.0, **filters)
        ours = cpu_sampler.sample(
            row, filter_order="temperature_last", temperature=temperature, kept=True, **filters
        )
        np.testing.assert_allclose(probabilities(ours), llama.probabilities(theirs, row), rtol=1e-3)
