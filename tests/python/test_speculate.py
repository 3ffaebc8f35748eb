"""The example of speculative decoding, with the real models."""

import runpy
import sys

import pytest

from tests.python.support import LIBRARY
from tests.support.gpt2_logits import MODEL
from tests.support.server import ROOT

EXAMPLE = ROOT / "client/examples/speculate.py"
PROMPT, LENGTH, SEED = "The village lies at the foot of", 24, 1


def plain_text(sampler):
    """Shares nothing with the example: no drafts, and a cache that only grows."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = tokenizer.encode(PROMPT)
    inputs, cache = torch.tensor([tokens]), None
    with torch.inference_mode():
        for _ in range(LENGTH):
            output = model(inputs, past_key_values=cache)
            drawn = sampler.sample(output.logits[:, -1], seed=SEED, offset=len(tokens))
            tokens += drawn.token_ids.tolist()
            inputs, cache = drawn.token_ids[:, None], output.past_key_values
    return tokenizer.decode(tokens)


def test_the_text_is_plain_decodings_in_fewer_passes(cpu_sampler, monkeypatch, capsys):
    expected = plain_text(cpu_sampler)
    monkeypatch.setenv("TOKENDRAW_LIBRARY", str(LIBRARY))
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, PROMPT, f"--tokens={LENGTH}", f"--seed={SEED}"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    text, _, report = capsys.readouterr().out.rpartition("\ntokens gained in each pass: ")
    gains = [int(gain) for gain in report.splitlines()[0].split()]
    assert text == expected
    assert sum(gains) == LENGTH and len(gains) <= LENGTH / 1.5
    assert min(gains[:-1]) < 4, "no draft was ever wrong, so the caches were never cut back"
