"""A real model's logits, at the positions of two answers that the model itself sampled."""

import numpy as np
import torch

from tests.bench.peers.cells import ROOT

FOLDER = ROOT / "out" / "requests"
FILE = FOLDER / "smollm2.npz"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = (
    "Tell a story about a lighthouse.",
    "Write a Python function that merges two sorted lists.",
)
ANSWER_TOKENS = 32


def record():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def answer(question):
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        generated = model.generate(
            **prompt,
            do_sample=True,
            temperature=0.8,
            min_new_tokens=ANSWER_TOKENS,
            max_new_tokens=ANSWER_TOKENS,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return torch.cat(generated.logits)

    torch.manual_seed(0)
    logits = torch.cat([answer(question) for question in QUESTIONS])
    FOLDER.mkdir(parents=True, exist_ok=True)
    # NumPy has no bfloat16.
    np.savez_compressed(FILE, bits=logits.bfloat16().view(torch.int16).numpy())


def load():
    with np.load(FILE) as arrays:
        return torch.from_numpy(arrays["bits"]).view(torch.bfloat16)


def resize(rows, vocab):
    """A vocabulary ends with its rare tokens, so a row grows by values from its own lower half."""
    count, width = rows.shape
    if vocab <= width:
        return rows[:, :vocab]
    generator = torch.Generator(rows.device).manual_seed(0)
    size = (count, vocab - width)
    ranks = torch.randint(width // 2, size, generator=generator, device=rows.device)
    return torch.cat([rows, rows.sort().values.gather(1, ranks)], dim=1)
