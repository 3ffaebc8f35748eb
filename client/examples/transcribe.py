"""Transcribes up to 30 seconds of speech with Whisper, with tokendraw choosing the tokens.

python client/examples/transcribe.py speech.wav
"""

from __future__ import annotations

import argparse
import wave
from typing import Any, NamedTuple

import numpy as np
import tokendraw
import torch
import transformers
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
WINDOW_SECONDS = 30


class Transcript(NamedTuple):
    text: str
    token_ids: list[int]
    # Whisper decodes again at a higher temperature when this is below -1.
    average_logprob: float


def read_wav(path: str) -> NDArray[np.float32]:
    """Mono samples at Whisper's rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise ValueError("its samples are not 16-bit")
        if not 0 < file.getnframes() <= WINDOW_SECONDS * file.getframerate():
            raise ValueError(f"it is empty or longer than {WINDOW_SECONDS} seconds")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        samples = frames.reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        length = round(len(samples) * SAMPLE_RATE / file.getframerate())
    resampled = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    return np.asarray(resampled, np.float32)


def transcribe(
    sampler: tokendraw.Sampler,
    model: Any,
    processor: Any,
    audio: NDArray[np.float32],
    language: str = "en",
    temperature: float = 0.0,
    seed: int | None = None,
) -> Transcript:
    config = model.generation_config
    prompt = [
        config.decoder_start_token_id,
        config.lang_to_id[f"<|{language}|>"],
        config.task_to_id["transcribe"],
        config.no_timestamps_token_id,
    ]
    features = processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    inputs, cache = torch.tensor([prompt]), None
    tokens: list[int] = []
    logprobs: list[float] = []
    with torch.inference_mode():
        encoded = model.get_encoder()(features)
        for step in range(model.config.max_target_positions - len(prompt)):
            output = model(encoder_outputs=encoded, decoder_input_ids=inputs, past_key_values=cache)
            # A transcript may not begin with a blank or its own end.
            suppressed = config.suppress_tokens + (config.begin_suppress_tokens * (step == 0))
            result = sampler.sample(
                output.logits[:, -1],
                temperature=temperature,
                banned_token_ids=suppressed,
                logprobs="adjusted",  # after suppression and before temperature, as Whisper scores
                seed=seed,
                offset=step,
            )
            assert result.logprobs is not None
            logprobs.append(result.logprobs.sampled.item())
            if result.token_ids.item() == config.eos_token_id:
                break
            tokens.append(result.token_ids.item())
            inputs, cache = result.token_ids[:, None], output.past_key_values
    text = processor.decode(tokens, skip_special_tokens=True).strip()
    return Transcript(text, tokens, sum(logprobs) / (len(tokens) + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", help="a 16-bit PCM file")
    parser.add_argument("--server", default="localhost:50051")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en", help="a code such as en or de")
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()
    try:
        audio = read_wav(args.wav)
    except (OSError, EOFError, ValueError, wave.Error) as error:
        parser.error(f"cannot use {args.wav}: {error}")
    processor = transformers.WhisperProcessor.from_pretrained(args.model)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(args.model)
    if f"<|{args.language}|>" not in getattr(model.generation_config, "lang_to_id", {}):
        parser.error(f"{args.model} has no language token for {args.language!r}")
    try:
        with tokendraw.Client(args.server) as client:
            transcript = transcribe(
                client, model, processor, audio, args.language, args.temperature, args.seed
            )
    except tokendraw.Error as error:
        parser.exit(1, f"{error}\n")
    print(transcript.text)
    print(f"average log-probability: {transcript.average_logprob:.4f}")


if __name__ == "__main__":
    main()
