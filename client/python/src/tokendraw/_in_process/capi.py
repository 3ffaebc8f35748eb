"""tokendraw.h for ctypes."""

from __future__ import annotations

import ctypes
import os
import shutil
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from grpc import StatusCode

from tokendraw._core.errors import STATUS_BY_NUMBER, Error, error_for

PROBABILITIES = 1
_LIBRARY = "libtokendraw.so"


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Params(ctypes.Structure):
    _fields_ = (
        *_fields(c_double, "temperature top_p min_p"),
        ("top_k", c_int64),
        *_fields(c_uint64, "seed offset"),
        ("stream", c_uint32),
        ("filter_order", c_int32),
    )


class Ids(ctypes.Structure):
    _fields_ = (("ids", c_void_p), ("count", c_size_t))


class Controls(ctypes.Structure):
    _fields_ = (
        ("biased", Ids),
        ("biases", c_void_p),
        *_fields(Ids, "allowed banned prompt output"),
        *_fields(c_float, "repetition_penalty frequency_penalty presence_penalty"),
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


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_fields(c_int32, "device form"),
        ("max_outputs", c_int64),
        ("max_control_bytes", c_size_t),
        ("no_workspace", c_int32),
    )


class Library:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        path = os.fspath(path or os.environ.get("TOKENDRAW_LIBRARY") or _installed())
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            advice = (
                "an older libstdc++ was loaded first: set LD_PRELOAD to the bundle's libstdc++.so.6"
                if "GLIBCXX" in str(error)
                else "it is in the bundle's lib folder: pass its path, or set TOKENDRAW_LIBRARY"
            )
            message = f"cannot load {_LIBRARY} ({error}); {advice}"
            raise Error(message, StatusCode.FAILED_PRECONDITION) from None
        self.create = library.tokendraw_create
        self.create.argtypes = [POINTER(Options), POINTER(c_void_p)]
        self.sample = library.tokendraw_sample
        self.sample.argtypes = [c_void_p, POINTER(Batch), c_void_p]
        self.destroy = library.tokendraw_destroy
        self.destroy.argtypes = [c_void_p]
        self.destroy.restype = None
        self._last_error = library.tokendraw_last_error
        self._last_error.restype = c_char_p

    def error(self, status: int) -> Error:
        code = STATUS_BY_NUMBER.get(status, StatusCode.UNKNOWN)
        return error_for(code, self._last_error().decode(errors="replace"))


def _installed() -> Path | str:
    """The library of the bundle whose server is on PATH, or else the loader's choice."""
    server = shutil.which("tokendraw-server")
    if server and (bundled := Path(server).resolve().parents[1] / "lib" / _LIBRARY).exists():
        return bundled
    return _LIBRARY
