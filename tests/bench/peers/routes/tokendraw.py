"""Our production kernels, through libtokendraw.so, with each row's parameters on the device."""

import ctypes
import functools
import os
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import torch

from tests.bench.peers.cells import BATCHES, BUNDLE, CUMULATIVE, DRAFT_LENGTH, MODES, RACE
from tests.bench.peers.released_abi import Batch, Options, Params
from tests.bench.peers.routes import OFFSET, SEED

DTYPE_NUMBERS = {torch.float32: 1, torch.bfloat16: 3}
TOP_K_FIRST, JOINT = 1, 2
DEVICE_PARAMS = 2
DRAW_RACE = 2
DTYPE_I32, COLUMN_DEVICE = 5, 1
CPU = -1
MAX_OUTPUTS = max(BATCHES) * (DRAFT_LENGTH + 1)

_library = ctypes.CDLL(str(BUNDLE / "lib" / "libtokendraw.so"))
_library.tokendraw_last_error.restype = c_char_p


class Column(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("flags", c_uint32),
        ("entries", c_int64),
        ("width", c_int64),
        ("stride", c_int64),
    )


class BatchWithColumns(Batch):
    _fields_ = (("columns", ctypes.POINTER(Column)), ("num_columns", c_size_t))


def _check(status):
    if status:
        raise RuntimeError(_library.tokendraw_last_error().decode())


@functools.cache
def _sampler(device, early_start):
    # An early start overlaps a call with the one before it, which the peers' launches do not.
    os.environ["TOKENDRAW_EARLY_START"] = "1" if early_start else "0"
    index = CPU if device.type == "cpu" else device.index
    options = Options(struct_size=ctypes.sizeof(Options), device=index, max_outputs=MAX_OUTPUTS)
    sampler = c_void_p()
    _check(_library.tokendraw_create(ctypes.byref(options), ctypes.byref(sampler)))
    return sampler


@functools.cache
def _device_params(mode, rows, device):
    """Row i draws from stream i."""
    shared = (mode.temperature, mode.top_p, mode.min_p, mode.top_k, SEED, OFFSET)
    order = JOINT if mode.joint else TOP_K_FIRST
    packed = bytearray().join(bytes(Params(*shared, row, order)) for row in range(rows))
    return torch.frombuffer(packed, dtype=torch.uint8).to(device)


@functools.cache
def _device_races(rows, device):
    return torch.full((rows,), DRAW_RACE, dtype=torch.int32, device=device)


def sample(logits, mode, probs=None, *, race=False, early_start=False, drafts=None):
    (rows, vocab), device = logits.shape, logits.device
    sequences = rows if drafts is None else len(drafts)
    tokens = logits.new_empty(rows, dtype=torch.int32)
    columns = []
    if race:
        draws = _device_races(sequences, device).data_ptr()
        columns.append(Column(b"draw", draws, DTYPE_I32, COLUMN_DEVICE, sequences))
    if drafts is not None:
        columns.append(
            Column(b"drafts", drafts.data_ptr(), DTYPE_I32, COLUMN_DEVICE, *drafts.shape)
        )
    # The cumulative draw keeps to the released struct, so that the release can be timed too.
    struct = BatchWithColumns if columns else Batch
    batch = struct(
        struct_size=ctypes.sizeof(struct),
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
        batch.params = _device_params(mode, sequences, device).data_ptr()
        batch.num_params = sequences
        if columns:
            batch.columns = (Column * len(columns))(*columns)
            batch.num_columns = len(columns)
    stream = c_void_p(torch.cuda.current_stream().cuda_stream if logits.is_cuda else None)
    _check(enqueue(_sampler(device, early_start), ctypes.byref(batch), stream))
    return tokens


def kept(logits, mode):
    probs = torch.full_like(logits, torch.nan, dtype=torch.float32)
    sample(logits, mode, probs)
    # Not `> 0`: an entry that was never written must count as a difference.
    return probs != 0


def verify(logits, mode, drafts):
    return sample(logits, mode, race=True, drafts=drafts.ids).view(len(drafts.ids), -1)


VERIFIERS = {RACE: verify}
_DRAWS = {RACE: functools.partial(sample, race=True), CUMULATIVE: sample}
ROUTES = {name: _DRAWS if mode.temperature else {"argmax": sample} for name, mode in MODES.items()}
