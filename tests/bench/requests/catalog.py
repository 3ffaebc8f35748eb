"""The requests that are timed, as options of sample().

A parameter's number goes to every sequence, and the numbers of a tuple go to them in turn. A
function makes its option from an Inputs. `drafts` and `slots` say how many there are.
"""

from tests.bench.peers.cells import Cell

BATCHES = (1, 64, 256)
DTYPE, VOCAB = "bf16", 128_256

# What the model cards of Llama 3 and Qwen 3 recommend.
LLAMA = {"temperature": 0.6, "top_p": 0.9}
QWEN = {"temperature": 0.7, "top_p": 0.8, "top_k": 20}
ANSWER = {"output_token_ids": lambda inputs: inputs.answer}
PRESENCE = QWEN | ANSWER | {"presence_penalty": 1.5}
# Inside a JSON string, a grammar allows much of the vocabulary.
WIDE_MASK = {"mask": lambda inputs: inputs.half_of_the_bits()}
DENSE_HISTORY = {
    "output_token_counts": lambda inputs: inputs.counts(inputs.answer),
    "prompt_mask": lambda inputs: inputs.bits(inputs.text(4000)),
}
MIXED = {
    "temperature": (0.7, 0.0, 1.0, 0.6),
    "top_p": (0.8, 1.0, 1.0, 0.9),
    "top_k": (20, 0, 0, 0),
    "presence_penalty": (1.5, 0.0, 0.0, 0.0),
    "repetition_penalty": (1.05, 1.0, 1.0, 1.0),
}

MAIN = {
    "greedy": {"temperature": 0.0},
    "api_default": {"temperature": 1.0},
    "llama_card": LLAMA,
    "qwen_card": QWEN,
    "presence_2k": PRESENCE,
    "json_mask": {"temperature": 0.7, "top_p": 0.9} | WIDE_MASK,
    "rollout": {"temperature": 1.0, "logprobs": "raw"},
    "rollout_top_p": {"temperature": 1.0, "top_p": 0.95, "logprobs": "drawn"},
    "greedy_top_20": {"temperature": 0.0, "top_logprobs": 20},
    "everything": PRESENCE | WIDE_MASK | {"top_logprobs": 5},
    "mixed_dense": MIXED | DENSE_HISTORY | {"top_logprobs": 5},
    "repetition_32k": {
        **QWEN,
        **ANSWER,
        "repetition_penalty": 1.05,
        "prompt_token_ids": lambda inputs: inputs.text(32_000),
    },
}

BIASES = {"logit_bias": lambda inputs: inputs.biases(5)}
NARROW_MASK = {"mask": lambda inputs: inputs.bits(inputs.distinct_ids(20))}
TARGETS = {"target_ids": lambda inputs: inputs.text(1)[:, 0]}
OTHERS = {
    "biases": LLAMA | BIASES,
    "biases_top_k": QWEN | BIASES,
    "narrow_mask": LLAMA | NARROW_MASK,
    "narrow_mask_top_k": QWEN | NARROW_MASK,
    "allow_100": LLAMA | {"allowed_token_ids": lambda inputs: inputs.distinct_ids(100)},
    "ban_100": LLAMA | {"banned_token_ids": lambda inputs: inputs.distinct_ids(100)},
    "min_p": {"temperature": 1.0, "min_p": 0.05},
    "hot": {"temperature": 1.5},
    "hot_top_p": {"temperature": 1.5, "top_p": 0.95},
    "top_k_200": {"temperature": 1.0, "top_k": 200},
    "frequency_2k": QWEN | ANSWER | {"frequency_penalty": 0.5},
    "presence_top_p": LLAMA | ANSWER | {"presence_penalty": 1.5},
    "frequency_alone": ANSWER | {"temperature": 1.0, "frequency_penalty": 0.5},
    "entropy": {"temperature": 1.0, "entropy": True},
    "scores": TARGETS | {"temperature": 0.0, "entropy": True},
    "tempered": LLAMA | {"logprobs": "tempered", "top_logprobs": 5},
    "slots": QWEN | {"slots": 256},
    "slots_dense": MIXED | DENSE_HISTORY | {"slots": 256},
    "samples_4": LLAMA | {"num_samples": 4},
    "samples_4_top_k": QWEN | {"num_samples": 4},
    "drafts_4": LLAMA | {"drafts": 4},
    "drafts_4_top_k": QWEN | {"drafts": 4},
}
OTHER_SHAPES = (
    *((dtype, VOCAB) for dtype in ("fp32", "fp16")),
    *((DTYPE, vocab) for vocab in (32_000, 50_257, 151_936, 262_144)),
)
IN_OTHER_SHAPES = ("greedy", "api_default", "llama_card", "qwen_card", "everything")

REQUESTS = MAIN | OTHERS


def _cells(names, dtype=DTYPE, vocab=VOCAB):
    return [Cell(name, dtype, vocab, "smollm2", batch) for batch in BATCHES for name in names]


SETS = {
    "main": _cells(MAIN),
    "others": _cells(OTHERS)
    + [cell for shape in OTHER_SHAPES for cell in _cells(IN_OTHER_SHAPES, *shape)],
}
