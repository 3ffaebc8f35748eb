"""One view of NumPy arrays and PyTorch tensors. PyTorch is used only if the caller imported it."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core.errors import InvalidArgumentError
from tokendraw.v1 import sampler_pb2 as pb

# An array of NumPy, PyTorch, CuPy or JAX. Naming them would make type checkers need them all.
Array = Any

_DTYPES = {"float32": pb.DTYPE_F32, "float16": pb.DTYPE_F16, "bfloat16": pb.DTYPE_BF16}


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# What torch.compiler.assume_constant_result does. Tracing sys.modules would copy it, which fails
# when that makes a lazy module import another.
vars(_has_torch)["_dynamo_marked_constant"] = True


def is_tensor(value: object) -> bool:
    if not _has_torch():
        return False
    import torch

    return isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller."""
    if not _has_torch():
        return False
    import torch

    compiler = getattr(torch, "compiler", None)
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def on_host(value: Any) -> NDArray[Any]:
    return np.asarray(value.detach().cpu().numpy() if is_tensor(value) else value)


# Cached, because spelling out a NumPy dtype's name takes microseconds.
@functools.cache
def dtype_name(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


@functools.cache
def wire_dtype(dtype: Any) -> pb.Dtype:
    name = dtype_name(dtype)
    if name == "float64":
        raise InvalidArgumentError(
            "float64 logits are refused, because rounding them could make unequal logits tie; "
            "if that is fine, pass logits.astype(numpy.float32) or logits.float()"
        )
    if name not in _DTYPES:
        raise InvalidArgumentError(f"logits must be float32, float16 or bfloat16, not {name}")
    return _DTYPES[name]


def as_matrix(logits: Array) -> tuple[Array, int, int]:
    """The logits as [rows, vocab], and those two sizes."""
    shape = logits.shape
    if len(shape) == 2 and shape[0] and shape[1]:
        return logits, shape[0], shape[1]
    if len(shape) == 1 and shape[0]:
        return logits[None], 1, shape[0]
    hint = "; the last position is logits[:, -1]" if len(shape) == 3 else ""
    raise InvalidArgumentError(
        f"logits must be [vocab] or [rows, vocab] and not empty, not {list(shape)}{hint}"
    )


class Logits:
    """The caller's logits as a checked matrix. Nothing is copied."""

    __slots__ = ("device", "dtype", "item_bytes", "matrix", "on_gpu", "row_bytes", "rows", "vocab")

    def __init__(self, logits: Array) -> None:
        # None for NumPy.
        self.device: Any = None
        self.on_gpu = False
        if is_tensor(logits):
            self.device, self.on_gpu = logits.device, logits.is_cuda
            if logits.requires_grad:
                logits = logits.detach()
        elif not isinstance(logits, np.ndarray):
            raise InvalidArgumentError(
                f"logits must be a NumPy array or a PyTorch tensor, not {type(logits).__name__}; "
                "numbers can be passed as numpy.array(values, numpy.float32)"
            )
        elif isinstance(logits, np.ma.MaskedArray):
            logits = logits.filled(-np.inf)
        self.dtype = wire_dtype(logits.dtype)
        self.matrix, self.rows, self.vocab = as_matrix(logits)
        self.item_bytes = 4 if self.dtype == pb.DTYPE_F32 else 2
        self.row_bytes: int = self.vocab * self.item_bytes

    def layout(self) -> tuple[int, int] | None:
        """The address and the row stride in elements, if those two describe the matrix."""
        matrix = self.matrix
        if self.device is not None:
            address = matrix.data_ptr()
            row_stride, column_stride = matrix.stride()
        elif matrix.flags.aligned and matrix.dtype.isnative:
            address = matrix.ctypes.data
            row_stride = matrix.strides[0] // self.item_bytes
            column_stride = matrix.strides[1] // self.item_bytes
        else:
            return None
        if self.rows == 1:
            row_stride = self.vocab
        return (address, row_stride) if column_stride == 1 and row_stride >= self.vocab else None

    def bits(self) -> NDArray[Any]:
        """The matrix in host memory as integers, since NumPy has no bfloat16."""
        matrix = self.matrix
        if self.device is None:
            return np.asarray(matrix).view(f"{matrix.dtype.byteorder}i{self.item_bytes}")
        torch = sys.modules["torch"]
        matrix = matrix.view(torch.int32 if self.item_bytes == 4 else torch.int16)
        if self.on_gpu:
            # PyTorch keeps pinned memory for reuse, and the GPU writes to it directly.
            pinned = torch.empty(matrix.shape, dtype=matrix.dtype, device="cpu", pin_memory=True)
            matrix = pinned.copy_(matrix)
        bits: NDArray[Any] = matrix.cpu().numpy()
        return bits

    def alike(self, values: NDArray[Any]) -> Array:
        """`values` as the kind of array that the logits are, on their device."""
        if self.device is None:
            return values
        tensor = sys.modules["torch"].from_numpy(values)
        # CUDA has read pageable memory by the time it returns, so there is nothing to wait for.
        return tensor if self.matrix.is_cpu else tensor.to(self.device, non_blocking=self.on_gpu)
