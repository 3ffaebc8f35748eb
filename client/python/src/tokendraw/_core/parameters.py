"""The numeric parameters. Options names them, and the proto says what type each one has."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from tokendraw._core.options import Options
from tokendraw.v1 import sampler_pb2 as pb


class Parameter(NamedTuple):
    convert: Callable[[Any], Any]
    # The NumPy dtype that holds every converted value.
    dtype: str
    default: int = 0


def real(value: Any) -> float:
    if isinstance(value, (str, bytes)):
        raise TypeError(f"{value!r} is not a number")
    return float(value)


def integer(low: int, end: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if not low <= (number := operator.index(value)) < end:
            raise ValueError(f"{number} is outside [{low}, {end - 1}]")
        return number

    return convert


def choice(enum: Any, *, by_number: bool = False) -> Callable[[Any], int]:
    """Takes the names of a proto enum's values, in lower case and without their common prefix."""
    prefix = os.path.commonprefix(list(enum.values_by_name)).rpartition("_")[0] + "_"
    numbers = {value.name.removeprefix(prefix).lower(): value.number for value in enum.values}
    numbers.pop("unspecified", None)

    def convert(value: Any) -> int:
        if by_number and type(value) is int and value in enum.values_by_number:
            return value
        if value not in numbers:
            raise ValueError(f"{value!r} is not one of {', '.join(map(repr, numbers))}")
        return int(numbers[value])

    return convert


_INTEGERS = {
    FieldDescriptor.CPPTYPE_INT32: Parameter(integer(-(2**31), 2**31), "int32"),
    FieldDescriptor.CPPTYPE_INT64: Parameter(integer(-(2**63), 2**63), "int64"),
    FieldDescriptor.CPPTYPE_UINT32: Parameter(integer(0, 2**32), "uint32"),
    FieldDescriptor.CPPTYPE_UINT64: Parameter(integer(0, 2**64), "uint64"),
}


def _parameter(field: Any) -> Parameter:
    if field.enum_type is not None:
        return Parameter(choice(field.enum_type, by_number=True), "int32")
    if field.cpp_type in _INTEGERS:
        return _INTEGERS[field.cpp_type]
    # The proto marks a real field `optional` when its default is 1 instead of 0.
    return Parameter(real, "float64", default=int(field.containing_oneof is not None))


PARAMETERS = {
    field.name: _parameter(field)
    for field in pb.Params.DESCRIPTOR.fields
    if field.name in Options.__annotations__
    and isinstance(getattr(pb.Params(), field.name), int | float)
}
