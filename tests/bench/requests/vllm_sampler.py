"""vLLM's kernels for a request, in the order in which its engine runs them for seeded requests.

Its bookkeeping is left out, and so is all that it does when a request arrives or a token is added:
its counts of output tokens and its bits of prompt tokens are made beforehand.
"""

import importlib
from types import SimpleNamespace

import torch
import triton

from tests.bench.peers.routes import provide_module
from tests.bench.requests.inputs import count_ids, pack_ids

# This also stands in for the parts of the engine that the draw and the filters import.
importlib.import_module("tests.bench.peers.routes.vllm")
provide_module("vllm.sampling_params", MAX_LOGPROB_TOKEN_IDS=None, SamplingParams=object)
provide_module("vllm.utils.torch_utils", PIN_MEMORY=None, async_tensor_h2d=None)
provide_module("vllm.v1.outputs", LogprobsTensors=SimpleNamespace)
provide_module("vllm.v1.worker.gpu.buffer_utils", StagedWriteTensor=None, UvaBackedTensor=None)
provide_module(
    "vllm.v1.worker.gpu.sample.logits_processor.interface",
    **dict.fromkeys(["LogitsContext", "LogitsProcessor", "LogitsProcRequestState"], object),
)

_argmax, _gumbel, _logprob, _penalties = (
    importlib.import_module(f"vllm.v1.worker.gpu.sample.{name}")
    for name in ("greedy_argmax", "gumbel", "logprob", "penalties")
)
_grammar = importlib.import_module("vllm.v1.worker.gpu.structured_outputs")
_filters = importlib.import_module("vllm.v1.sample.ops.topk_topp_triton")

PENALTIES_OFF = {"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}


class VllmSampler:
    """Serves calls that share `options`. As in vLLM, a mask overwrites the caller's logits."""

    def __init__(self, options, vocab):
        self._seeds, self._positions = options["seed"], options["offset"]
        self._mask = options.get("mask")
        self._temperature = options["temperature"].float()
        self._top_logprobs = options.get("top_logprobs", 0 if "logprobs" in options else None)
        self._processed_logprobs = options.get("logprobs") == "drawn"
        rows, device = len(self._seeds), self._seeds.device
        self._row_bounds = torch.arange(rows + 1, dtype=torch.int32, device=device)
        self._rows = self._row_bounds[:-1]
        self._zeros = torch.zeros_like(self._rows)

        def parameter(name, off):
            return options.get(name, torch.full((rows,), off, device=device))

        # vLLM leaves out each kernel that no request of the batch needs.
        top_k, top_p = parameter("top_k", 0), parameter("top_p", 1.0)
        self._top_k = top_k.where(top_k > 0, vocab).int() if top_k.any() else None
        self._top_p = top_p.float() if (top_p < 1).any() else None
        self._has_top_p_alone = bool(((top_k == 0) & (top_p < 1)).any())
        self._greedy = not self._temperature.any()
        self._tempers = bool(((self._temperature != 0) & (self._temperature != 1)).any())
        self._penalties = None
        if PENALTIES_OFF.keys() & options:
            factors = (parameter(name, off).float() for name, off in PENALTIES_OFF.items())
            self._penalties = (*factors, *_dense_history(options, rows, vocab, device))

    def __call__(self, logits):
        """The tokens, and their log-probabilities or None."""
        if self._mask is not None:
            self._apply_mask(logits)
        processed = self._process(logits)
        tokens = self._draw(processed)
        if self._top_logprobs is None:
            return tokens, None
        scored = processed if self._processed_logprobs else logits
        return tokens, _logprob.compute_topk_scores(scored, self._top_logprobs, tokens)

    def _apply_mask(self, logits):
        rows, vocab = logits.shape

        def grid(meta):
            return rows, triton.cdiv(vocab, meta["BLOCK_SIZE"])

        _grammar._apply_grammar_bitmask_kernel[grid](
            logits,
            logits.stride(0),
            self._rows,
            self._row_bounds,
            self._mask,
            self._mask.stride(0),
            vocab,
            MASK_STRIDE=1,
        )

    def _process(self, logits):
        filters = self._top_k is not None or self._top_p is not None
        if not (self._penalties or self._tempers or filters):
            return logits
        logits = logits.to(torch.float32, copy=True)
        if self._penalties:
            # The zeros say that no row follows a draft token.
            _penalties.apply_penalties(
                logits, self._rows, self._zeros, self._zeros, *self._penalties
            )
        if self._tempers:
            _gumbel.apply_temperature(logits, self._rows, self._temperature)
        return _filters.apply_top_k_top_p_triton(
            logits, self._top_k, self._top_p, has_topp_only_rows=self._has_top_p_alone
        )

    def _draw(self, logits):
        # Its sampler would take the Gumbel kernel here too, but it has this kernel for the job.
        if self._greedy:
            return _argmax.greedy_argmax(logits)
        return _gumbel.gumbel_sample(
            logits,
            self._rows,
            self._temperature,
            self._seeds,
            self._positions,
            apply_temperature=False,
            is_drafting=False,
        )


def _dense_history(options, rows, vocab, device):
    if "output_token_counts" in options:
        return options["prompt_mask"], options["output_token_counts"]
    prompt = options.get("prompt_token_ids", torch.empty(rows, 0, dtype=torch.int64, device=device))
    return pack_ids(prompt, vocab), count_ids(options["output_token_ids"], vocab)
