"""Continues a text with distilgpt2, whose tokens a running tokendraw server draws."""

import tokendraw
import torch
import transformers

model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
tokens = tokenizer.encode("The village lies at the foot of")
with tokendraw.Client("localhost:50051") as client, torch.inference_mode():
    for step in range(20):
        logits = model(torch.tensor([tokens])).logits[0, -1]
        result = client.sample(logits, top_k=50, top_p=0.9, seed=7, offset=step)
        tokens += result.token_ids.tolist()
print(tokenizer.decode(tokens))
