"""Our production kernels, through libtokendraw.so, with each row's parameters on the device."""

import ctypes
import functools
from ctypes import c_void_p

import torch

from tests.bench.peers.cells import BATCHES, BUNDLE, MODES
from tests.bench.peers.released_abi import Batch, Options, Params
from tests.bench.peers.routes import OFFSET, SEED

DTYPE_NUMBERS = {torch.float32: 1, torch.bfloat16: 3}
TOP_K_FIRST, JOINT = 1, 2
DEVICE_PARAMS = 2

_library = ctypes.CDLL(str(BUNDLE / "lib" / "libtokendraw.so"))
_library.tokendraw_last_error.restype = ctypes.c_char_p


def _check(status):
    if status:
        raise RuntimeError(_library.tokendraw_last_error().decode())


@functools.cache
def _sampler():
    options = Options(struct_size=ctypes.sizeof(Options), max_outputs=max(BATCHES))
    sampler = c_void_p()
    _check(_library.tokendraw_create(ctypes.byref(options), ctypes.byref(sampler)))
    return sampler


@functools.cache
def _device_params(mode, rows):
    """Row i draws from stream i."""
    shared = (mode.temperature, mode.top_p, mode.min_p, mode.top_k, SEED, OFFSET)
    order = JOINT if mode.joint else TOP_K_FIRST
    packed = bytearray().join(bytes(Params(*shared, row, order)) for row in range(rows))
    return torch.frombuffer(packed, dtype=torch.uint8).cuda()


def sample(logits, mode, probs=None):
    rows, vocab = logits.shape
    tokens = logits.new_empty(rows, dtype=torch.int32)
    batch = Batch(
        struct_size=ctypes.sizeof(Batch),
        dtype=DTYPE_NUMBERS[logits.dtype],
        logits=logits.data_ptr(),
        rows=rows,
        vocab=vocab,
        tokens=tokens.data_ptr(),
        probs=None if probs is None else probs.data_ptr(),
    )
    enqueue = _library.tokendraw_argmax
    if mode.temperature:
        enqueue = _library.tokendraw_sample
        batch.flags = DEVICE_PARAMS
        batch.params = _device_params(mode, rows).data_ptr()
        batch.num_params = rows
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    _check(enqueue(_sampler(), ctypes.byref(batch), stream))
    return tokens


def kept(logits, mode):
    probs = torch.full_like(logits, torch.nan, dtype=torch.float32)
    sample(logits, mode, probs)
    # Not `> 0`: an entry that was never written must count as a difference.
    return probs != 0


ROUTES = {mode: {"libtokendraw": sample} for mode in MODES}
