"""The native binding, which lies in the same folder as libtokendraw.so."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from grpc import StatusCode

from tokendraw._core.errors import STATUS_BY_NUMBER, Error, error_for
from tokendraw.v1 import sampler_pb2 as pb

# The flags of a batch, as in tokendraw.h.
PROBABILITIES = 1
TIDY_RESULTS = 32
REST_FLAGS: dict[int, int] = {0: 0, pb.REST_IMPOSSIBLE: 64, pb.REST_LOWER: 128}
RANKS_COUNT_TIES = 256

_LIBRARY = "libtokendraw.so"
_MODULE = "tokendraw_binding"
_SUFFIX = ".abi3.so" if sys.version_info >= (3, 12) else ".py310.abi3.so"


def load_binding(library: str | os.PathLike[str] | None) -> Any:
    library = os.fspath(library or os.environ.get("TOKENDRAW_LIBRARY") or _installed())
    try:
        path = Path(library) if os.sep in library else _found_by_loader(library)
        return _import(path.resolve(strict=True).with_name(_MODULE + _SUFFIX))
    except (ImportError, OSError) as error:
        advice = (
            "an older libstdc++ was loaded first: set LD_PRELOAD to the bundle's libstdc++.so.6"
            if "GLIBCXX" in str(error)
            else "install tokendraw-native with pip, or name the library in a bundle's lib folder "
            "by the `library` argument or TOKENDRAW_LIBRARY"
        )
        message = f"cannot load {_LIBRARY} and its Python binding ({error}); {advice}"
        raise Error(message, StatusCode.FAILED_PRECONDITION) from None


def error_of(failure: Exception) -> Error:
    """Ours for the binding's Failure."""
    number, message = failure.args
    return error_for(STATUS_BY_NUMBER.get(number, StatusCode.UNKNOWN), message)


def _installed() -> Path | str:
    """The wheel's library, or that of the bundle whose server is on PATH, or else just its name."""
    wheel = importlib.util.find_spec("tokendraw_native")
    roots = [Path(root) for root in (wheel and wheel.submodule_search_locations) or ()]
    if server := shutil.which("tokendraw-server"):
        roots.append(Path(server).resolve().parents[1])
    return next((path for root in roots for path in root.glob(f"lib/{_LIBRARY}*")), _LIBRARY)


def _found_by_loader(name: str) -> Path:
    # dladdr() fills four pointers, of which the first is the path of the symbol's library.
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.CDLL(name).tokendraw_create, found)
    return Path(os.fsdecode(found[0] or name))


@functools.cache
def _import(path: Path) -> Any:
    spec: Any = importlib.util.spec_from_file_location(_MODULE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
