"""The work done on the GPU, as steps for the supervisor of tests.bench.peers."""

import functools
import os

import tokendraw
import torch

from tests.bench.peers.cells import BUNDLE
from tests.bench.peers.routes import floor
from tests.bench.peers.steps import FLOOR, OURS, Outcome, Step
from tests.bench.peers.timing import time_calls
from tests.bench.requests import check, rows
from tests.bench.requests.catalog import REQUESTS
from tests.bench.requests.inputs import make_calls, outputs_of, pick_batches

VLLM = "vllm"
LIBRARY = os.environ.get("TOKENDRAW_LIBRARY") or BUNDLE / "lib" / "libtokendraw.so"
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Calls are checked until they hold this many sequences.
CHECKED_SEQUENCES = 32
# vLLM cuts ties and sums in fp32, so a few of its tokens may lie just past our top-p limit.
VLLM_SLACK = 0.04


def steps(contender, cells, draw=None):
    take = {FLOOR: _time_floor, OURS: functools.partial(_time_ours, draw), VLLM: _time_vllm}
    for cell in cells:
        yield Step(contender, "", cell), functools.partial(take[contender], cell)


def compile_vllm(cell):
    call = _calls(cell)[0]
    _vllm_sampler(call)(call.logits.clone())


@functools.lru_cache(1)
def _rows(dtype, vocab):
    return rows.resize(rows.load().cuda(), vocab).to(DTYPES[dtype])


def _shape(cell):
    return cell.dtype, cell.vocab, outputs_of(REQUESTS[cell.mode], cell.batch)


@functools.lru_cache(1)
def _batches(dtype, vocab, outputs):
    # More calls of one row, to average over as many rows and to hide the graph's own launch.
    return pick_batches(_rows(dtype, vocab), outputs, 32 if outputs < 32 else 8)


def _calls(cell):
    return make_calls(REQUESTS[cell.mode], cell.batch, _batches(*_shape(cell)))


@functools.cache
def _sampler():
    # An early start would overlap each call with the one before it.
    os.environ["TOKENDRAW_EARLY_START"] = "0"
    return tokendraw.CudaSampler(library=LIBRARY)


@functools.cache
def _reference():
    return tokendraw.CpuSampler(library=LIBRARY)


def _time(function, arguments):
    function(arguments[0])
    torch.cuda.synchronize()
    return time_calls(function, arguments)


@functools.cache
def _floor_us(*shape):
    reads = (functools.partial(read, mode=None) for read in floor.ROUTES["greedy"].values())
    return min(_time(read, _batches(*shape))[0] for read in reads)


def _time_floor(cell):
    return Outcome(_floor_us(*_shape(cell)))


def _time_ours(draw, cell):
    def sample(call):
        return _sampler().sample(call.logits, check=False, **call.options).token_ids

    named = {"draw": draw} if draw else {}
    calls = [call._replace(options=call.options | named) for call in _calls(cell)]
    us, tokens = _time(sample, calls)
    wrong = _check(check.differ, cell, calls, tokens)
    return _outcome(us, wrong, 0, "differ from the CPU backend's")


def _vllm_sampler(call):
    from tests.bench.requests.vllm_sampler import VllmSampler

    return VllmSampler(call.options, call.logits.shape[1])


def _time_vllm(cell):
    calls = _calls(cell)
    sampler = _vllm_sampler(calls[0])
    # Copies, since it masks in place. Masking them again at each replay costs the same.
    us, tokens = _time(lambda logits: sampler(logits)[0], [call.logits.clone() for call in calls])
    wrong = _check(check.not_kept, cell, calls, tokens)
    return _outcome(us, wrong, VLLM_SLACK, "are outside the kept set")


def _check(find_wrong, cell, calls, tokens):
    count = max(1, CHECKED_SEQUENCES // cell.batch)
    pairs = zip(calls[:count], tokens[:count], strict=True)
    return torch.cat([find_wrong(_reference(), *pair).flatten() for pair in pairs])


def _outcome(us, wrong, slack, complaint):
    count = int(wrong.sum())
    error = f"{count} of {len(wrong)} tokens {complaint}" if count > slack * len(wrong) else ""
    return Outcome(us, len(wrong), count, error=error)
