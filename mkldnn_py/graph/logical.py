"""`LogicalTensor`: the description of a value in a graph."""

import copy
import dataclasses
import itertools
import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.tensor import Tensor, read_values
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.dtypes import Array, DataType, Shape, to_data_type

ids = itertools.count()  # of tensors and ops, unique in the process


@dataclasses.dataclass(frozen=True, init=False)
class LogicalTensor:
    """The id, type, shape and layout of a value. It holds no data.

    Parameters
    ----------
    shape : sequence of int
    dtype
        A type that oneDNN lacks is allowed, and makes wildcards of the ops that touch it.
    layout : {"strided", "any"}
        With ``"any"``, oneDNN chooses when it compiles. Its choice is strided or ``"opaque"``.
    strides : sequence of int, optional
        In elements, for some order of the axes without gaps. The default is row-major.
    constant : bool
    """

    id: int
    shape: Shape
    dtype: np.dtype[Any]
    layout: str
    strides: Shape | None
    constant: bool
    layout_id: int | None = dataclasses.field(repr=False)
    nbytes: int | None = dataclasses.field(repr=False)  # None until the layout is chosen

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any = "f32",
        layout: str = "strided",
        *,
        strides: Sequence[int] | None = None,
        constant: bool = False,
    ) -> None:
        if layout not in ("strided", "any") or (layout == "any" and strides is not None):
            raise ArgumentError(
                f"LogicalTensor: layout must be 'strided', or 'any' without strides, not {reprlib.repr(layout)}"
            )
        desc = MemoryDesc(integers(shape, "shape", "LogicalTensor"), "u8", strides=strides)
        if desc.nbytes != desc.size:
            raise ArgumentError(f"LogicalTensor: strides {strides} leave gaps in shape {desc.shape}")
        try:
            dtype = np.dtype(dtype) if to_data_type(dtype) is DataType.undef else to_data_type(dtype).to_numpy()
        except TypeError:
            raise ArgumentTypeError(f"LogicalTensor: {reprlib.repr(dtype)} is not a dtype") from None
        known = layout == "strided"
        vars(self).update(id=next(ids), shape=desc.shape, dtype=dtype, layout=layout, constant=bool(constant))
        vars(self).update(strides=desc.strides if known else None, layout_id=None)
        vars(self).update(nbytes=desc.size * dtype.itemsize if known else None)

    @classmethod
    def like(cls, value: Any, *, constant: bool = False) -> "LogicalTensor":
        """Describe an array or a Tensor, with its order of axes in memory. A blocked Tensor counts as row-major."""
        if isinstance(value, Tensor) and value.desc.blocks:
            return cls(value.shape, value.dtype, constant=constant)
        array = read_values(value, "LogicalTensor.like", "value")[0]
        return cls(array.shape, array.dtype, strides=dense_strides(array.shape, array.strides), constant=constant)

    @property
    def data_type(self) -> DataType:
        """The element type, as a `DataType`."""
        return to_data_type(self.dtype)

    def same_layout(self, other: "LogicalTensor") -> bool:
        """Tell whether the bytes of one can serve as those of the other."""
        fields = ("shape", "dtype", "layout", "strides", "layout_id")
        return self.layout != "any" and all(getattr(self, name) == getattr(other, name) for name in fields)

    def with_layout(self, layout: str = "strided", *, strides: Sequence[int] | None = None) -> "LogicalTensor":
        """Return the same value, with its id, in another layout."""
        return renamed(LogicalTensor(self.shape, self.dtype, layout, strides=strides, constant=self.constant), self.id)

    def __copy__(self) -> "LogicalTensor":
        other = object.__new__(LogicalTensor)
        vars(other).update(vars(self))
        return other

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("ids and opaque layouts mean nothing outside their process, so graphs are not pickled")


def opaque(tensor: LogicalTensor, layout_id: int, nbytes: int) -> LogicalTensor:
    """Return `tensor` in a layout that only oneDNN knows."""
    return _changed(tensor, layout="opaque", strides=None, layout_id=layout_id, nbytes=nbytes)


def renamed(tensor: LogicalTensor, new_id: int) -> LogicalTensor:
    """Return `tensor` under another id."""
    return _changed(tensor, id=new_id)


def variable(tensor: LogicalTensor) -> LogicalTensor:
    """Return `tensor` as one that oneDNN must read on every run."""
    return _changed(tensor, constant=False)


def _changed(tensor: LogicalTensor, **fields: object) -> LogicalTensor:
    other = copy.copy(tensor)
    vars(other).update(fields)
    return other


def memory_order(strides: Sequence[int]) -> list[int]:
    """Return the axes from the outermost in."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def dense_strides(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """Return strides, in elements and without gaps, that keep the order of `strides`."""
    order = memory_order(strides)
    return tuple(math.prod(shape[k] for k in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def view(data: Array, tensor: LogicalTensor) -> Array:
    """See bytes as the array that a strided `tensor` describes."""
    strides = [stride * tensor.dtype.itemsize for stride in tensor.strides or ()]
    return np.ndarray(tensor.shape, tensor.dtype, data, 0, strides)
