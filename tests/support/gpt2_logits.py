"""Real next-token logits from GPT-2, cached so that a machine without the model can use them.

`python -m tests.support.gpt2_logits` fills the cache.
"""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import numpy.typing as npt

MODEL = "openai-community/gpt2"
VOCAB = 50257
CACHE = Path(__file__).resolve().parents[2] / "out" / "data" / "gpt2.npy"

# From nearly certain continuations to wide open ones.
PROMPTS = (
    "The largest city in the United States of",
    "She opened the door and saw",
    "One, two, three, four,",
    "The",
    "import numpy as np\nimport matplotlib.pyplot as",
    "Preheat the oven to 350 degrees and",
    "After three days of talks, the two governments agreed to",
    "My favourite thing about winter is",
    "Thank you very much for your",
    "The patient was admitted with a fever and a",
    "for (int i = 0; i < n;",
    "Q: Which planet is closest to the sun?\nA:",
    "It was late, the last train had gone, and nobody",
    "Shares of the company fell 4 percent on",
    "The band's second album, titled",
    "To install the package, run the following",
    "In the final minute of the match, the goalkeeper",
    "Water boils at a temperature of",
    '"I never asked for this," he',
    "Le matin, je prends un",
    "The court held that the defendant had",
    "Monday, Tuesday, Wednesday,",
    "A neural network learns by",
    "Dear Sir or Madam,\n\nI am writing to",
    "The village lies at the foot of",
    "Her name was",
    "On the other",
    "The war ended in the year",
    "Tomorrow will be cloudy, with a chance of",
    "Ten things to pack for a long hike:\n1.",
    "The results of the experiment suggest that",
    "lol i cant believe you",
)


def gpt2_logits(rows: int = len(PROMPTS)) -> npt.NDArray[np.float32]:
    """Returns [rows, VOCAB] logits, one row for each of the first `rows` prompts."""
    if not 1 <= rows <= len(PROMPTS):
        raise ValueError(f"rows is {rows}; it must be from 1 to {len(PROMPTS)}")
    if not CACHE.exists():
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        # Parallel test processes must never see half a file.
        partial = CACHE.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, _run_model())
        partial.replace(CACHE)
    logits: npt.NDArray[np.float32] = np.load(CACHE)
    return logits[:rows]


def _run_model() -> npt.NDArray[np.float32]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with torch.inference_mode():
        rows = [model(**tokenizer(text, return_tensors="pt")).logits[0, -1] for text in PROMPTS]
    return torch.stack(rows).numpy()


if __name__ == "__main__":
    print(f"{CACHE}: {gpt2_logits().shape}")
