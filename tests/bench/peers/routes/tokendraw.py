"""Our production kernels, through libtokendraw.so, with each row's parameters on the device."""

import ctypes
import functools
import struct
from ctypes import c_int32, c_int64, c_size_t, c_uint32, c_void_p

import torch

from tests.bench.peers.cells import BATCHES, BUNDLE, MODES
from tests.bench.peers.routes import OFFSET, SEED

DTYPE_NUMBERS = {torch.float32: 1, torch.bfloat16: 3}
TOP_K_FIRST, JOINT = 1, 2
DEVICE_PARAMS = 2
PARAMS = struct.Struct("=dddqQQIi")


def _fields(kind, names):
    return [(name, kind) for name in names.split()]


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_fields(c_int32, "device form"),
        ("max_outputs", c_int64),
        ("max_control_bytes", c_size_t),
        ("no_workspace", c_int32),
    )


class Batch(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("flags", c_uint32),
        ("dtype", c_int32),
        ("logits", c_void_p),
        *_fields(c_int64, "rows vocab row_stride"),
        ("indices", c_void_p),
        ("num_indices", c_int64),
        ("params", c_void_p),
        ("num_params", c_int64),
        ("controls", c_void_p),
        ("num_controls", c_int64),
        ("mask", c_void_p),
        *_fields(c_int64, "mask_rows mask_words num_samples"),
        *_fields(c_void_p, "tokens reasons probs kept_counts kept_cutoffs kept_ids kept_probs"),
        *_fields(c_int64, "max_kept logprob_kind"),
        *_fields(c_void_p, "sampled_logprobs ranks top_ids top_logprobs"),
        ("top_n", c_int64),
        *_fields(c_void_p, "requested_ids requested_logprobs"),
        ("num_requested", c_int64),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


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
    packed = bytearray().join(PARAMS.pack(*shared, row, order) for row in range(rows))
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
