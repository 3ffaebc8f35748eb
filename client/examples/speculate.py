"""Decodes GPT-2 with distilgpt2 as its drafter. The text is that of decoding without one.

python client/examples/speculate.py "The village lies at the foot of" --drafts 3
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

import tokendraw
import torch
import transformers


class Model:
    """A causal language model whose cache follows the text as that grows and is cut back."""

    def __init__(self, name: str) -> None:
        self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)
        self._cache: Any = transformers.DynamicCache()
        self._cached: list[int] = []
        self.max_length: int = self._model.config.max_position_embeddings

    @torch.inference_mode()
    def logits(self, tokens: list[int], count: int) -> torch.Tensor:
        """The logits that follow each of the last `count` tokens."""
        valid = min(len(self._cached), len(tokens) - count)
        while self._cached[:valid] != tokens[:valid]:
            valid -= 1
        if valid < len(self._cached):
            self._cache.crop(valid - len(self._cached))
        self._cached = list(tokens)
        inputs = torch.tensor([tokens[valid:]])
        output = self._model(inputs, past_key_values=self._cache, logits_to_keep=count)
        logits: torch.Tensor = output.logits[0]
        return logits


def decode(
    sampler: tokendraw.Sampler,
    target: Model,
    drafter: Model,
    prompt: list[int],
    length: int,
    drafts: int,
    **options: Any,
) -> Iterator[list[int]]:
    """Yields the new tokens of each pass of the target, `length` in all. `options` needs a seed."""
    tokens = list(prompt)
    while (left := len(prompt) + length - len(tokens)) > 0:
        draft: list[int] = []
        for _ in range(min(drafts, left - 1)):
            # With the target's seed and offset, the drafter runs the very race that decides.
            logits = drafter.logits(tokens + draft, 1)
            guess = sampler.sample(logits, offset=len(tokens + draft), **options)
            draft += guess.token_ids.tolist()
        logits = target.logits(tokens + draft, len(draft) + 1)
        result = sampler.sample(logits, drafts=[draft], offset=len(tokens), **options)
        gained = [token for token in result.token_ids.tolist() if token != -1]
        tokens += gained
        yield gained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--drafts", type=int, default=3, help="0 is plain decoding")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--drafter", default="distilbert/distilgpt2")
    args = parser.parse_args()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(args.model)
    prompt = tokenizer.encode(args.prompt)
    if not prompt or args.tokens < 1 or args.drafts < 0:
        parser.error("give a prompt, at least 1 token and at least 0 drafts")
    target, drafter = Model(args.model), Model(args.drafter)
    if len(prompt) + args.tokens > (most := min(target.max_length, drafter.max_length)):
        parser.error(f"the prompt and the new tokens may be at most {most} together")
    options = {"seed": args.seed, "temperature": args.temperature}
    try:
        with tokendraw.CpuSampler() as sampler:
            passes = list(
                decode(sampler, target, drafter, prompt, args.tokens, args.drafts, **options)
            )
    except tokendraw.Error as error:
        parser.exit(1, f"{error}\n")
    print(tokenizer.decode([*prompt, *(token for gained in passes for token in gained)]))
    print("tokens gained in each pass:", *map(len, passes))
    print(f"{args.tokens / len(passes):.2f} tokens a pass")


if __name__ == "__main__":
    main()
