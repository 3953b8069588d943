"""`Operation`: one row of the table of ops, and what the rows share."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.sizes import Size, example_of, same

MOST_AXES = 8  # of the values that native code takes
HALVES = ("bfloat16", "float16")
F32, INT64, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(bool)


class Form:
    """The shape and the type of a value. Any of its sizes may be a `Size`."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        self.shape: Shape = tuple([size if isinstance(size, Size) else operator.index(size) for size in shape])
        self.dtype = dtype
        require(len(shape) <= 64 and all(size >= 0 for size in self.shape), "up to 64 sizes, none of them negative")
        spanned = math.prod([example_of(size) or 1 for size in self.shape])
        require(spanned * dtype.itemsize < 2**63, "a result within the limit of 2**63 bytes")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Symbolic(Form):
    """A small value whose `elements` follow from the sizes of a call. They are plain numbers, `Size` or `Real`."""

    __slots__ = ("elements",)

    def __init__(self, elements: Array, dtype: np.dtype[Any]) -> None:
        super().__init__(elements.shape, dtype)
        self.elements = elements

    def item(self) -> Any:
        """Return its one element."""
        return self.elements.item()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Return its value in the example, on the condition that every call has it."""
        plain = [(float if is_float(self.dtype) else int)(element) for element in self.elements.flat]
        return np.array(plain, self.dtype).reshape(self.shape).astype(dtype or self.dtype)


Formed: TypeAlias = Form | Array
Known: TypeAlias = Symbolic | Array
KNOWN = (Symbolic, np.ndarray)


class Operation(NamedTuple):
    """What an op means. Both functions take its inputs by position, None for an absent one, and its attributes by name.

    They return one result, or a sequence of them. A bad argument raises one of `MISTAKES`.
    """

    meaning: Callable[..., Any]
    # Gives a `Form` of each result, from those of the inputs. An op that has none runs between programs.
    form: Callable[..., Any] | None
    shaping: tuple[int, ...] = ()  # the inputs whose values decide the shapes, and which `form` gets as `Known`
    measured: tuple[int, ...] = ()  # the inputs of which only the shape and type matter
    passed_on: tuple[str, ...] = ()  # the attributes that `meaning` takes as **keywords


MISTAKES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def same_form(x: Formed, *others: Any, **attributes: Any) -> Form:
    """The form of an op whose result is like its first input."""
    return Form(x.shape, x.dtype)


def require(condition: object, need: str) -> None:
    """Raise unless the op has what it needs."""
    if not condition:
        raise ValueError(f"it needs {need}")


def common_type(*arrays: Formed | None) -> np.dtype[Any]:
    """Return the type that all the given inputs must have."""
    first, *others = [array.dtype for array in arrays if array is not None]
    require(all(other == first for other in others), "inputs of one type")
    return first


def layer_type(x: Formed, weight: Formed, bias: Formed | None) -> np.dtype[Any]:
    """Return the type of a layer's result. One on float32 may have its weight stored in 16 bits."""
    return common_type(x, None if x.dtype == F32 and weight.dtype.name in HALVES else weight, bias)


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that `shapes` broadcast to."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _broadcast_size(result[axis], size)
    return tuple(result)


def _broadcast_size(a: int, b: int) -> int:
    if same(a, 1) or same(b, 1):
        return b if same(a, 1) else a
    if a == b:
        return a
    require(a == 1 or b == 1, f"shapes that broadcast, but {a} meets {b}")
    return b if a == 1 else a


def is_float(dtype: np.dtype[Any]) -> bool:
    """Tell whether a type that networks have is a floating-point one."""
    return dtype.kind not in "biu"


def widened(x: Array) -> Array:
    """Return 16-bit floats as float32, in which their arithmetic is done."""
    return x.astype(F32) if x.itemsize < 4 and is_float(x.dtype) else x


def elements_of(values: Known) -> list[Any]:
    """Return the elements of a small value, as Python's numbers or as unknown ones."""
    return list((values.elements if isinstance(values, Symbolic) else values).reshape(-1).tolist())


def integers_of(values: Known) -> list[int]:
    """Return a list of sizes or axes."""
    require(values.dtype.kind in "iu" and values.ndim <= 1 and values.size <= 1 << 16, "a short list of integers")
    return elements_of(values)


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
