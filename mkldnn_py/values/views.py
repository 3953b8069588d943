"""`View`: where the elements of an activation lie in its buffer."""

import math
from typing import Final, NamedTuple

from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.sizes import magnitude, same

# The two dense layouts of (batch, channels, ...).
CHANNELS_LAST: Final = 0
PLANAR: Final = 1


def address_of(array: Array) -> int:
    """Return where the first element of an array lies."""
    address: int = array.__array_interface__["data"][0]
    return address


class View(NamedTuple):
    """A strided array, counted in elements. Any of its numbers may be a `Size`."""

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
        added = len(shape) - len(self.shape)
        axes = zip(self.shape, shape[added:], self.strides, strict=True)
        strides = [0 if same(size, 1) or size != wanted else stride for size, wanted, stride in axes]
        return View(shape, (*[0] * added, *strides), self.offset)

    def transposed(self, order: Shape) -> "View":
        """Return it with its axes in another order."""
        return View(tuple(self.shape[axis] for axis in order), tuple(self.strides[axis] for axis in order), self.offset)

    def reshaped(self, shape: Shape) -> "View | None":
        """Return its elements in another shape, if strides can be found for that. It must not be empty."""
        runs: list[tuple[int, int]] = []  # the size and the stride of axes that lie like one, the innermost first
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and same(stride, math.prod(runs[-1])):
                runs[-1] = (runs[-1][0] * size, runs[-1][1])
            elif not same(size, 1):
                runs.append((size, stride))
        strides, taken = [], 1
        runs = runs[::-1] or [(1, 1)]
        for size in reversed(shape):
            if len(runs) > 1 and same(taken, runs[-1][0]):
                runs, taken = runs[:-1], 1
            strides.append(taken * runs[-1][1])
            taken *= size
        return View(shape, tuple(strides[::-1]), self.offset) if len(runs) == 1 else None

    @property
    def order(self) -> list[int]:
        """The axes from the outermost in memory. One of size 1, or that is repeated, stays beside its neighbour."""
        placed = sorted(
            (axis for axis in range(len(self.shape)) if self._moves(axis)),
            key=lambda axis: -magnitude(self.strides[axis]),
        )
        for axis in range(len(self.shape)):
            if not self._moves(axis):
                placed.insert(placed.index(axis - 1) + 1 if axis else 0, axis)
        return placed

    def _moves(self, axis: int) -> bool:
        return magnitude(self.shape[axis]) > 1 and magnitude(self.strides[axis]) > 0

    def dense_like(self, shape: Shape) -> "View":
        """Return the dense view of another shape that has this one's order of axes."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis], step = step, step * shape[axis]
        return View(shape, tuple(strides))

    def lies_like(self, other: "View") -> bool:
        """Tell whether each element is as far from the first in both."""
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        return all(same(ours, theirs) or same(size, 1) for size, ours, theirs in axes)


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
        stride
        for size, stride in zip((batch, *sizes), (view.strides[0], *view.strides[2:]), strict=True)
        if magnitude(size) > 1
    ]
    pitch = outer[-1] if outer else channels
    wider = dense((batch, pitch, *sizes), CHANNELS_LAST)
    return pitch if view.lies_like(wider._replace(shape=view.shape)) and pitch >= channels else None
