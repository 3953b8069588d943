"""`View`: where the elements of an activation lie in its buffer."""

import math
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mkldnn_py.values.dtypes import Array, Shape

# The two dense layouts of (batch, channels, ...).
CHANNELS_LAST: Final = 0
PLANAR: Final = 1
_ORIGIN = np.zeros(1, np.uint8)  # with one byte for an element, its strides count elements


def address_of(array: Array) -> int:
    """Return where the first element of an array lies."""
    address: int = array.__array_interface__["data"][0]
    return address


class View(NamedTuple):
    """A strided array, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    def window(self, starts: Shape, shape: Shape) -> "View":
        """Return the part of this `shape` that begins at `starts`."""
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return View(shape, self.strides, offset)

    def in_bytes(self, itemsize: int) -> "View":
        """Return it counted in bytes."""
        return View(self.shape, tuple([stride * itemsize for stride in self.strides]), self.offset * itemsize)

    def broadcast(self, shape: Shape) -> "View":
        """Return it repeated to `shape`, as NumPy would."""
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return View(shape, (*[0] * (len(shape) - len(strides)), *strides), self.offset)

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory. One of size 1, or that is repeated, stays beside its neighbour."""
        placed = sorted(
            (axis for axis in range(len(self.shape)) if self._moves(axis)), key=lambda axis: -abs(self.strides[axis])
        )
        for axis in range(len(self.shape)):
            if not self._moves(axis):
                placed.insert(placed.index(axis - 1) + 1 if axis else 0, axis)
        return placed

    def _moves(self, axis: int) -> bool:
        return self.shape[axis] > 1 and self.strides[axis] != 0

    def dense_like(self, shape: Shape) -> "View":
        """Return the dense view of another shape that has this one's order of axes."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis], step = step, step * shape[axis]
        return View(shape, tuple(strides))

    def through(self, function: Callable[[Array], Array | Sequence[Array]]) -> list["View"]:
        """Return the views that a NumPy function makes of this one. It must not read elements."""
        results = function(as_strided(_ORIGIN, self.shape, self.strides, writeable=False))
        arrays = [results] if isinstance(results, np.ndarray) else results
        return [View(x.shape, x.strides, self.offset + address_of(x) - address_of(_ORIGIN)) for x in arrays]

    def lies_like(self, other: "View") -> bool:
        """Tell whether each element is as far from the first in both."""
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        return all(size == 1 or ours == theirs for size, ours, theirs in axes)


def dense(shape: Shape, layout: int = PLANAR) -> View:
    """Return the view of `shape` that fills its buffer in `layout`."""
    if layout == PLANAR or len(shape) < 3:
        return View(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))
    spatial = [math.prod(shape[axis + 1 :]) * shape[1] for axis in range(2, len(shape))]
    return View(shape, (math.prod(shape[1:]), 1, *spatial))


def pitch_of(view: View) -> int | None:
    """Return the elements between the positions of a view that is some of the channels of a channels-last array."""
    batch, channels, *sizes = view.shape
    outer = [
        stride for size, stride in zip((batch, *sizes), (view.strides[0], *view.strides[2:]), strict=True) if size > 1
    ]
    pitch = outer[-1] if outer else channels
    if pitch < channels:
        return None
    return pitch if view.lies_like(dense((batch, pitch, *sizes), CHANNELS_LAST)._replace(shape=view.shape)) else None
