"""`Operation`: one row of the table of ops, and what the rows share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mkldnn_py.values.dtypes import Array, Shape

MOST_AXES = 8  # of the values that native code takes
_ZEROS = bytes(16)
F32, INT64, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(bool)


class Operation(NamedTuple):
    """What an op means. Both functions take its inputs by position, None for an absent one, and its attributes by name.

    They return an array, or a sequence of them. A bad argument raises one of `MISTAKES`.
    """

    meaning: Callable[..., Any]
    # Gives phantoms of the results, from phantoms. An op that only makes views has none: its meaning serves.
    form: Callable[..., Any] | None
    shaping: tuple[int, ...] = ()  # the inputs whose values decide the shapes, and so are no phantoms
    measured: tuple[int, ...] = ()  # the inputs of which only the shape and type matter
    passed_on: tuple[str, ...] = ()  # the attributes that `meaning` takes as **keywords


MISTAKES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def phantom(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Return an array that has a shape and a type, and takes no memory."""
    return np.ndarray(shape, dtype, _ZEROS, 0, (0,) * len(shape))


def same_form(x: Array, *others: Any, **attributes: Any) -> Array:
    """The form of an op whose result is like its first input."""
    return phantom(x.shape, x.dtype)


def require(condition: object, need: str) -> None:
    """Raise unless the op has what it needs."""
    if not condition:
        raise ValueError(f"it needs {need}")


def common_type(*arrays: Array | None) -> np.dtype[Any]:
    """Return the type that all the given inputs must have."""
    first, *others = [array.dtype for array in arrays if array is not None]
    require(all(other == first for other in others), "inputs of one type")
    return first


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that `shapes` broadcast to."""
    return shapes[0] if shapes.count(shapes[0]) == len(shapes) else np.broadcast_shapes(*shapes)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether a type that networks have is a floating-point one."""
    return dtype.kind not in "biu"


def widened(x: Array) -> Array:
    """Return 16-bit floats as float32, in which their arithmetic is done."""
    return x.astype(F32) if x.itemsize < 4 and is_float(x.dtype) else x


def integers_of(values: Array) -> list[int]:
    """Return a list of sizes or axes."""
    require(values.dtype.kind in "iu" and values.ndim <= 1 and values.size <= 1 << 16, "a short list of integers")
    return list(values.reshape(-1).tolist())


def axes_of(axes: Sequence[int], rank: int) -> Shape:
    """Return different axes, counted from the front."""
    found = tuple([normalize_axis_index(axis, rank) for axis in axes])
    require(len(set(found)) == len(found), f"different axes, not {list(axes)}")
    return found


def axis_of(axis: int, rank: int) -> int:
    """Return an axis counted from the front."""
    return normalize_axis_index(axis, rank)


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return `shape` with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def per_channel(values: Array, rank: int) -> Array:
    """Shape one value for each channel so that it broadcasts against (batch, channels, ...)."""
    return values.reshape(values.size, *[1] * (rank - 2))
