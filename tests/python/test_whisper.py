import copy
import runpy
import sys
from pathlib import Path

import pytest

from tests.python.support import Recording
from tests.support.server import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from tokendraw.transformers import generate  # noqa: E402

SPEECH = Path(__file__).with_name("speech.wav")  # synthesised with espeak-ng
EXAMPLE = ROOT / "client/examples/transcribe.py"


@pytest.fixture(scope="module")
def whisper():
    """Random weights, and windows of 20 frames."""
    torch.manual_seed(0)
    ids = dict(bos_token_id=90, eos_token_id=90, pad_token_id=90, decoder_start_token_id=91)
    sizes = dict(layers=1, attention_heads=2, ffn_dim=16)
    config = transformers.WhisperConfig(
        vocab_size=104,
        num_mel_bins=4,
        d_model=16,
        max_source_positions=10,
        init_std=0.3,
        begin_suppress_tokens=None,
        **{f"{half}_{name}": sizes[name] for half in ("encoder", "decoder") for name in sizes},
        **ids,
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        no_timestamps_token_id=92, max_initial_timestamp_index=1, max_new_tokens=6, **ids
    )
    return model


def clips(*frames):
    features = torch.randn(3, 4, 70, generator=torch.Generator().manual_seed(0))[-len(frames) :]
    mask = torch.arange(70) < torch.tensor(frames)[:, None]
    return dict(input_features=features, attention_mask=mask.long(), return_timestamps=True)


def test_greedy_long_form_whisper_equals_its_own(cpu_sampler, whisper):
    arguments = dict(clips(25, 45, 70), temperature=0.0, logprob_threshold=-3.0)
    assert generate(cpu_sampler, whisper, **arguments).equal(whisper.generate(**arguments))


@pytest.mark.parametrize(
    "extra", [{}, {"return_timestamps": True}, {"begin_suppress_tokens": [*range(85)]}]
)
def test_whisper_keeps_its_text_with_an_assistant(cpu_sampler, whisper, extra):
    features = clips(20)["input_features"][..., :20]
    arguments = dict(input_features=features, seed=1, temperature=0.8, **extra)
    assisted = generate(cpu_sampler, whisper, assistant_model=copy.deepcopy(whisper), **arguments)
    assert assisted.equal(generate(cpu_sampler, whisper, **arguments))


def test_long_form_whisper_falls_back_alike_with_an_assistant(cpu_sampler, whisper):
    arguments = dict(clips(70), seed=1, temperature=(0.0, 0.8), logprob_threshold=-1.5)
    assisted = generate(cpu_sampler, whisper, assistant_model=copy.deepcopy(whisper), **arguments)
    assert assisted.equal(generate(cpu_sampler, whisper, **arguments))


def test_whisper_uses_no_random_number_twice_whatever_a_clips_neighbours(cpu_sampler, whisper):
    sampler = Recording(cpu_sampler)
    arguments = dict(temperature=(0.0, 0.8, 1.0), logprob_threshold=-1.5, return_draws=True)
    together, draws = generate(sampler, whisper, seed=[1, 2, 3], **clips(25, 45, 70), **arguments)
    numbers = [
        number
        for call in sampler.calls
        if call.get("temperature") != 0
        for number in zip(call["seed"], call["stream"], call["offset"], strict=True)
    ]
    assert len(set(numbers)) == len(numbers) > 50
    assert len({tuple(each.sequences) for each in draws.passes}) > 3
    alone, _ = generate(cpu_sampler, whisper, seed=[3], **clips(70), **arguments)
    assert together[2][together[2] != 90].equal(alone[0])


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
