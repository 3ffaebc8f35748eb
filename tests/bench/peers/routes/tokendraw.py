"""Our production kernels, through libtokendraw.so, with each row's parameters on the device."""

import ctypes
import functools
import os
from ctypes import c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np
import torch

from tests.bench.peers.cells import BATCHES, BUNDLE, CUMULATIVE, DRAFT_LENGTH, MODES, RACE
from tests.bench.peers.routes import OFFSET, SEED

# The numbers and structs are those of tokendraw.h.
DTYPES = dict(float32=1, bfloat16=3, float64=4, int32=5, uint32=6, int64=7, uint64=8)
TOP_K_FIRST, JOINT = 1, 2
DRAW_CUMULATIVE = 1
COLUMN_DEVICE = 1
CPU = -1

MAX_OUTPUTS = max(BATCHES) * (DRAFT_LENGTH + 1)
PARAMETERS = {
    "temperature": "float64",
    "top_p": "float64",
    "min_p": "float64",
    "top_k": "int64",
    "seed": "uint64",
    "offset": "uint64",
    "stream": "uint32",
    "filter_order": "int32",
}


class Column(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("flags", c_uint32),
        ("entries", c_int64),
        ("width", c_int64),
        ("stride", c_int64),
        ("integer", c_int64),
        ("real", c_double),
    )


class Batch(ctypes.Structure):
    _fields_ = (
        ("logits", c_void_p),
        ("dtype", c_int32),
        ("flags", c_uint32),
        ("rows", c_int64),
        ("vocab", c_int64),
        ("row_stride", c_int64),
        ("columns", ctypes.POINTER(Column)),
        ("num_columns", c_size_t),
        ("logprob_kind", c_int64),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("allocate", c_void_p),
        ("allocate_context", c_void_p),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("device", c_int32),
        ("form", c_int32),
        ("max_outputs", c_int64),
        ("max_control_bytes", c_size_t),
        ("no_workspace", c_int32),
        ("threads", c_int64),
        ("grow", c_int64),
    )


_library = ctypes.CDLL(str(BUNDLE / "lib" / "libtokendraw.so"))
_library.tokendraw_last_error.restype = c_char_p


def _check(status):
    if status:
        raise RuntimeError(_library.tokendraw_last_error().decode())


@functools.cache
def _sampler(device, early_start):
    # An early start overlaps a call with the one before it, which the peers' launches do not.
    os.environ["TOKENDRAW_EARLY_START"] = "1" if early_start else "0"
    index = CPU if device.type == "cpu" else device.index
    options, sampler = Options(device=index, max_outputs=MAX_OUTPUTS), c_void_p()
    _check(_library.tokendraw_create(ctypes.byref(options), ctypes.byref(sampler)))
    return sampler


@functools.cache
def _parameters(mode, draw, sequences, device):
    """The columns of a table with a record for each sequence, and the table, to keep it alive."""
    values = mode._asdict() | {"seed": SEED, "offset": OFFSET, "stream": range(sequences)}
    values |= {"filter_order": JOINT if mode.joint else TOP_K_FIRST, "draw": DRAW_CUMULATIVE}
    fields = PARAMETERS | {"draw": "int32"} if draw == CUMULATIVE else PARAMETERS
    records = np.zeros(sequences, np.dtype(list(fields.items()), align=True))
    for name in fields:
        records[name] = values[name]
    table = torch.from_numpy(records.view(np.uint8)).to(device)
    layout = {"flags": COLUMN_DEVICE, "entries": sequences, "stride": records.itemsize}
    columns = [
        Column(name.encode(), table.data_ptr() + offset, DTYPES[dtype.name], **layout)
        for name, (dtype, offset) in records.dtype.fields.items()
    ]
    return columns, table


def _dtype(tensor):
    return DTYPES[str(tensor.dtype).removeprefix("torch.")]


def sample(logits, mode, probs=None, *, draw=RACE, early_start=False, drafts=None):
    (rows, vocab), device = logits.shape, logits.device
    tokens = logits.new_empty(rows, dtype=torch.int32)
    columns = [Column(b"tokens", tokens.data_ptr(), _dtype(tokens))]
    if probs is not None:
        columns.append(Column(b"probs", probs.data_ptr(), _dtype(probs)))
    if drafts is not None:
        columns.append(
            Column(b"drafts", drafts.data_ptr(), _dtype(drafts), COLUMN_DEVICE, *drafts.shape)
        )
    enqueue = _library.tokendraw_argmax
    if mode.temperature:
        enqueue = _library.tokendraw_sample
        columns += _parameters(mode, draw, rows if drafts is None else len(drafts), device)[0]
    batch = Batch(
        logits=logits.data_ptr(),
        dtype=_dtype(logits),
        rows=rows,
        vocab=vocab,
        columns=(Column * len(columns))(*columns),
        num_columns=len(columns),
    )
    stream = c_void_p(torch.cuda.current_stream().cuda_stream if logits.is_cuda else None)
    _check(enqueue(_sampler(device, early_start), ctypes.byref(batch), stream))
    return tokens


def kept(logits, mode):
    probs = torch.full_like(logits, torch.nan, dtype=torch.float32)
    sample(logits, mode, probs)
    # Not `> 0`: an entry that was never written must count as a difference.
    return probs != 0


def verify(logits, mode, drafts):
    return sample(logits, mode, drafts=drafts.ids).view(len(drafts.ids), -1)


VERIFIERS = {RACE: verify}
_DRAWS = {RACE: sample, CUMULATIVE: functools.partial(sample, draw=CUMULATIVE)}
ROUTES = {name: _DRAWS if mode.temperature else {"argmax": sample} for name, mode in MODES.items()}
