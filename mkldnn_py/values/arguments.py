"""Check numbers, lists of numbers and JSON fields, with errors that name the argument."""

import math
import operator
import os
import reprlib
from typing import Any, TypeVar

import numpy as np

from mkldnn_py.errors import AllocationError, ArgumentError, ArgumentTypeError
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Shape

_T = TypeVar("_T")


def integer(value: Any, name: str, op: str, low: int = 0, high: int = limits.TENSOR_BYTES) -> int:
    """Return `value` as an int from `low` to `high`, or raise naming the argument."""
    if type(value) is not int:
        try:
            value = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
        except TypeError:
            raise ArgumentTypeError(f"{op}: {name} takes integers, not {reprlib.repr(value)}") from None
    if not low <= value <= high:
        bound = f"at least {low}" if value < low else f"at most {high}"
        raise ArgumentError(f"{op}: {name} must be {bound}, not {value if abs(value) < 2**99 else 'that large'}")
    return int(value)


def number(value: Any, name: str, op: str) -> float:
    """Return `value` as a float that is not NaN, or raise naming the argument."""
    try:
        result = float(None if isinstance(value, (str, bytes)) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        raise ArgumentTypeError(f"{op}: {name} must be a number, not {reprlib.repr(value)}") from None
    if math.isnan(result):
        raise ArgumentError(f"{op}: {name} must not be NaN")
    return result


def is_sequence(value: object) -> bool:
    """Tell whether `value` is a list of things, and not a scalar or text."""
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integers(values: Any, name: str, op: str, low: int = 0, high: int = limits.TENSOR_BYTES) -> Shape:
    """Return a sequence with one integer for each axis of a tensor as a tuple."""
    if not is_sequence(values):
        raise ArgumentTypeError(f"{op}: {name} must be a sequence of integers, not {reprlib.repr(values)}")
    if len(values) > limits.RANK:
        raise ArgumentError(f"{op}: {name} has {len(values)} axes, and oneDNN takes at most {limits.RANK}")
    return tuple([integer(value, name, op, low, high) for value in values])


def spread(value: Any, rank: int, name: str, op: str) -> list[Any]:
    """Return one item for each spatial axis, from a scalar, a one-element list or a full one."""
    if type(value) is int or not is_sequence(value):
        return [value] * rank
    if len(value) not in (1, rank):
        hint = "; uneven padding is nested, as in ((1, 2), (0, 0))" if name == "padding" else ""
        raise ArgumentError(f"{op}: {name} needs one value or one for each of {rank} axes, not {len(value)}{hint}")
    return list(value) * (rank // len(value))


def per_axis(value: Any, rank: int, name: str, op: str, low: int) -> Shape:
    """Return one integer for each of `rank` spatial axes."""
    return tuple([integer(item, name, op, low, limits.GEOMETRY) for item in spread(value, rank, name, op)])


def field(data: object, name: str, kind: type[_T]) -> _T:
    """Return the entry `name` of a JSON object, which must be a `kind`."""
    if not isinstance(data, dict) or name not in data:
        raise ArgumentError(f"the field {name!r} is missing")
    if not isinstance(value := data[name], kind):
        raise ArgumentTypeError(f"the field {name!r} must be a {kind.__name__}, not {reprlib.repr(value)}")
    return value


def require_memory(nbytes: int, what: str) -> None:
    """Refuse work that needs more memory than the machine has."""
    if nbytes > (physical := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise AllocationError(f"{what} would need {nbytes:,} bytes, and this machine has {physical:,}")
