import contextlib
import runpy
import sys
from pathlib import Path

import pytest
import tokendraw

from tests.python.support import restarting
from tests.support.server import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from tokendraw.transformers import generate  # noqa: E402

PROMPTS = [
    "The capital of France is",
    "Once upon a time",
    "def fibonacci(n):",
    "In 1969, astronauts",
    "Water boils at",
    "Dear hiring manager,",
    "The recipe calls for two",
    "Scientists have found that",
    "1, 2, 3, 4,",
    "She opened the door and",
    "Breaking news:",
    "The best way to learn is",
    "Q: What is a GPU? A:",
    "Stocks fell on Monday",
    "My dog",
    "Der Zug nach Berlin",
    "It was raining, so",
    "The match ended",
    "To install it, run",
    "A",
]
SPEECH = Path(__file__).with_name("speech.wav")  # synthesised with espeak-ng
EXAMPLE = ROOT / "client/examples/transcribe.py"


class Streamer:
    def __init__(self, on_step=lambda count: None):
        self.chunks, self.ended, self.on_step = [], False, on_step

    def put(self, tokens):
        self.chunks.append(tokens)
        self.on_step(len(self.chunks))

    def end(self):
        self.ended = True


@pytest.fixture(scope="module")
def gpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def encode():
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "openai-community/gpt2", padding_side="left", pad_token="<|endoftext|>"
    )
    return lambda prompts: tokenizer(prompts, return_tensors="pt", padding=True)


@pytest.fixture(scope="module")
def tiny():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=300, n_embd=32, n_layer=1, n_head=2, initializer_range=0.3
    )
    config.bos_token_id = config.eos_token_id = config.pad_token_id = 0
    return transformers.GPT2LMHeadModel(config).eval()


def test_greedy_gpt2_text_equals_transformers_own(own_server, gpt2, encode):
    arguments = dict(encode(PROMPTS), max_new_tokens=16, do_sample=False)
    with tokendraw.Client(own_server.address) as client:
        assert generate(client, gpt2, **arguments).tolist() == gpt2.generate(**arguments).tolist()
    assert own_server.metric("tokendraw_logits_bytes_total") == 16 * 20 * 50_257 * 4


def test_seeded_text_survives_a_restart_midway(own_server, gpt2, encode):
    arguments = dict(encode(PROMPTS[:2]), max_new_tokens=12, do_sample=True, seed=[1, 2])
    with tokendraw.Client(own_server.address) as client, contextlib.ExitStack() as stack:
        expected = generate(client, gpt2, **arguments)
        streamer = Streamer(
            lambda count: count == 6 and stack.enter_context(restarting(own_server))
        )
        assert generate(client, gpt2, streamer=streamer, **arguments).tolist() == expected.tolist()
    assert 0 < own_server.metric("tokendraw_calls_total", code="OK") < 12
    assert streamer.ended
    assert torch.column_stack(streamer.chunks).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "config",
    [
        {},  # transformers' default top_k is 50
        {"do_sample": False, "repetition_penalty": 1.5},
        {"temperature": 0.7, "top_k": 0, "top_p": 0.8, "suppress_tokens": [5, 6]},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.95, "min_p": 0.1, "renormalize_logits": True},
        {"temperature": 0.7, "typical_p": 0.5, "no_repeat_ngram_size": 1},
    ],
)
def test_the_generation_config_gives_transformers_own_distribution(client, tiny, config):
    settings = dict(do_sample=True, max_new_tokens=1, pad_token_id=0) | config
    arguments = dict(
        inputs=torch.arange(1, 61).view(20, 3),
        generation_config=transformers.GenerationConfig(
            return_dict_in_generate=True, output_scores=True, **settings
        ),
    )
    ours, theirs = generate(client, tiny, seed=1, **arguments), tiny.generate(**arguments)
    torch.testing.assert_close(ours.scores, theirs.scores)
    assert theirs.scores[0].gather(1, ours.sequences[:, -1:]).isfinite().all()


def test_a_sequences_seed_decides_its_text_in_any_batch(client, tiny):
    def texts(prompts, seed, **options):
        output = generate(
            client, tiny, torch.tensor(prompts), seed=seed, do_sample=True, max_length=9, **options
        )
        return output.tolist()

    first, second = texts([[1, 2], [1, 2]], [5, 6])
    assert first != second
    assert texts([[3, 4], [1, 2]], [9, 5])[1] == first
    several = texts([[1, 2], [1, 2]], [5, 6], num_return_sequences=2)
    assert several[::2] == [first, second]
    assert len(set(map(tuple, several))) == 4
    with pytest.raises(ValueError, match="3 entries for 1 prompts"):
        texts([[1, 2]], [1, 2, 3])


def test_beam_search_is_refused(client, tiny):
    with pytest.raises(tokendraw.InvalidArgumentError, match="beam_search"):
        generate(client, tiny, torch.tensor([[1]]), num_beams=2, max_length=4)


def test_the_greedy_whisper_transcript_equals_its_own(server, client, monkeypatch, capsys):
    example = runpy.run_path(str(EXAMPLE))
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    audio = example["read_wav"](str(SPEECH))
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    own = model.generate(
        features, language="en", task="transcribe", return_dict_in_generate=True, output_scores=True
    )
    tokens = own.sequences[0, -len(own.scores) :]
    logprobs = torch.cat(own.scores).log_softmax(-1).gather(1, tokens[:, None])

    transcript = example["transcribe"](client, model, processor, audio)

    assert [*transcript.token_ids, model.generation_config.eos_token_id] == tokens.tolist()
    assert "we will walk to the river" in transcript.text
    assert transcript.average_logprob == pytest.approx(logprobs.mean().item(), abs=1e-4)
    plugged = generate(client, model, features, language="en", task="transcribe")
    assert plugged[0].tolist() == transcript.token_ids
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(SPEECH), "--server", server.address])
    example["main"]()
    assert capsys.readouterr().out.startswith(f"{transcript.text}\naverage log-probability: -")
