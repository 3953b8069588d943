"""What each operator of the engine takes: its settings, its sizes, and then its arguments in their order."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.views import View

WHOLE_BAND = (-(1 << 48), 1 << 48)


class Call(NamedTuple):
    """An operator, with all that it needs beside its arguments."""

    operator: Any  # its name, a `Foreign`, or a function for the host
    settings: Sequence[str | float] = ()
    sizes: Shape = ()
    label: str = ""  # what `explain` calls it, if not by the operator's name


def on_host(function: object, nbytes: Shape, written: int, label: str, numbers: Shape = ()) -> Call:
    """Call a function with the thread count, an array of so many bytes for each argument, and then the `numbers`.

    It may write the first few arrays.
    """
    return Call(function, [index < written for index in range(len(nbytes))], (*nbytes, *numbers), label)


def _walk(views: Sequence[View]) -> Shape:
    shape = views[0].shape
    return (len(shape), *shape, *[number for view in views for number in (view.offset, *view.strides)])


def copy(target: View, source: View, itemsize: int) -> Call:
    """Copy a view to another of its shape, bit for bit. It takes the target, and the source."""
    return copy_in_bytes(target.in_bytes(itemsize), source.in_bytes(itemsize), itemsize, bypasses_caches=False)


def copy_in_bytes(target: View, source: View, itemsize: int, *, bypasses_caches: bool) -> Call:
    """Return a `copy` between views that count bytes."""
    return Call("copy", (str(itemsize), bypasses_caches), _walk((target, source)))


def fill(count: int, itemsize: int) -> Call:
    """Repeat an element. It takes the result, and the element."""
    return Call("fill", (str(itemsize),), (count,))


def numbers(elements: Sequence[Any], dtype: np.dtype[Any]) -> Call:
    """Write sizes as elements. Those of a float type are given as doubles. It takes the result."""
    return Call("numbers", (dtype.name,), tuple(elements), "sizes")


def count(length: int, first: int, step: int) -> Call:
    """Write a range of int64. It takes the result."""
    return Call("count", (), (length, first, step), "range")


def signature(name: str, dtypes: Iterable[np.dtype[Any]]) -> str:
    """Name a loop of kernels/loops.cpp, by its function and the types of the result and the operands."""
    return " ".join([name, *[f"{dtype.kind}{dtype.itemsize}" for dtype in dtypes]])


def elementwise(loop: str, views: Sequence[View], alpha: float = 0, beta: float = 0) -> Call:
    """Run a loop over views of one shape. It takes the result, which may be an operand too, and the operands."""
    return Call("elementwise", (loop, alpha, beta), _walk(views), loop.partition(" ")[0])


def look_up(count: int) -> Call:
    """Replace each byte by its entry in a table. It takes the source, the table and the result."""
    return Call("look up", (), (count,), "table")


def quantize_by_range(count: int) -> Call:
    """ONNX's DynamicQuantizeLinear. It takes the floats, and gives the bytes, their scale and their zero point."""
    return Call("quantize by range", (), (count,))


def suppress(shape: Shape, most: int, overlap: float, threshold: float | None) -> Call:
    """Keep up to `most` boxes of each class, the best first, that overlap no kept one.

    It takes their corners, and scores of this `shape`. It gives their positions as int64, and then -1.
    """
    return Call("suppress", (overlap, threshold is not None, threshold or 0), (*shape, most))


def grid_sample(source: View, points: int, mode: str, padding: str, aligns_corners: int) -> Call:
    """ONNX's GridSample of a map with two axes. operators/grid_sample.cpp says what it takes."""
    axes = [number for axis in zip(source.shape, source.strides, strict=True) for number in axis]
    return Call("grid sample", (mode, padding, aligns_corners), (*axes, points))


def recur(
    sizes: Shape, cell: str, direction: str, clip: float, functions: Sequence[Any], given: Sequence[bool]
) -> Call:
    """A Recur of these steps, batch and size. `given` tells whether it has lengths, and whether an extra.

    It takes the input, the weights in panels, int64 lengths, the extra, the result, and both states, which it updates.
    """
    settings: tuple[Any, ...] = (
        cell,
        direction,
        clip,
        *given,
        *[part for function in functions for part in function[:3]],
    )
    return Call("recur", settings, sizes, cell.split()[-1])


# These see a dense array as an `extent` of (outer, length, inner), and take the source and then the result.


def softmax(extent: Shape) -> Call:
    """Normalise the exponentials along the length."""
    return Call("softmax", (), extent)


def reduce(extent: Shape, statistic: str) -> Call:
    """Find the sum, mean, mean_square, max or min along the length."""
    return Call("reduce", (statistic,), extent, statistic)


def log_softmax(rows: int, length: int) -> Call:
    """The logarithm of the softmax of each row."""
    return Call("log softmax", (), (rows, length, 1))


def running_sum(extent: Shape, dtype: np.dtype[Any], exclusive: int = 0, reverse: int = 0) -> Call:
    """Add up int64 or float32 along the length."""
    return Call(f"running sum of {dtype.name}", (exclusive, reverse), extent, "running sum")


def top(extent: Shape, count: int, largest: int) -> Call:
    """Find so many values along the length, in order. Their int64 positions follow them."""
    return Call("top", (largest,), (*extent, count))


def normalize(rows: int, length: int, epsilon: float, centres: bool) -> Call:
    """A layer norm, or an RMS norm. A scale and a shift come between the source and the result."""
    return Call("normalize", (epsilon, centres), (rows, length, 1), "layer norm" if centres else "RMS norm")


def gather(extent: Shape, count: int) -> Call:
    """Pick along the length, by int64 indices that come between the source and the result. `inner` counts bytes."""
    return Call("gather", (), (*extent, count))


def indexed(way: str, views: Sequence[View], along: Shape, run: int, counts_from_end: bool) -> Call:
    """Read, write or add a `run` of bytes for each index, at its place moved `along` an axis of this length and stride.

    It takes the runs, int64 indices, and the whole. The first and the last view, and the stride, count bytes.
    """
    label = "gather" if way == "read" else "scatter"
    return Call("indexed", (way, counts_from_end), (*along, run, *_walk(views)), label)


class Interpolation(NamedTuple):
    """The attributes of ONNX's Resize that decide its weights."""

    mode: str  # linear, cubic, or how the nearest is chosen
    coordinates: str
    cubic_a: float
    excludes_outside: bool
    antialiases: bool


def resize(extent: Shape, count: int, scale: Shape, interpolation: Interpolation) -> Call:
    """Stretch the length to `count`. The scale is a numerator and a denominator."""
    return Call("resize", interpolation, (*extent, count, *scale), "interpolate")


# These take views of matrices, with one shape of batch. All but the right ones have their columns side by side.


def _matrices(views: Sequence[View]) -> Shape:
    strides = [view.strides[-2:] if index in (2, 3) else view.strides[-2:-1] for index, view in enumerate(views)]
    batches = [View(view.shape[:-2], view.strides[:-2], view.offset) for view in views]
    return (*[stride for own in strides for stride in own], *_walk(batches))


def matmul(result: View, left: View, right: View) -> Call:
    """Multiply matrices. It takes them in this order."""
    return Call("matmul", (), (*left.shape[-2:], right.shape[-1], *_matrices((result, left, right))))


def attention(
    views: Sequence[View],
    scale: float,
    mask_replaces: int = 0,
    zeroes_masked_rows: int = 0,
    zeroes_nan_rows: int = 0,
    band: Shape = WHOLE_BAND,
    spreads_masked_rows: bool = False,
    softcap: float = 0.0,
    shifts: int = 0,
) -> Call:
    """``softmax(scale * queries @ keys + mask) @ values``. It takes the result, and then those. A mask is optional.

    Query i sees the keys from ``i + band[0]`` to before ``i + band[1]``, and gives zeros if there are none.
    If it `spreads_masked_rows`, one whose mask has no 0 in that band attends to all keys alike.
    With `shifts`, it last takes so many int64. Each moves the band of an equal part of the batch.
    """
    flags = mask_replaces, zeroes_masked_rows, zeroes_nan_rows, len(views) == 5, spreads_masked_rows
    sizes = *views[1].shape[-2:], *views[3].shape[-2:], *band, shifts
    return Call("attention", (scale, softcap, *flags), (*sizes, *_matrices(views)))


def rotate(views: Sequence[View], pairs: int, is_interleaved: bool, shares_angles: bool) -> Call:
    """Turn so many pairs of each row. It takes the result, the source, the cosines and the sines."""
    rows = [View(view.shape[:-1], view.strides[:-1], view.offset) for view in views]
    return Call("rotate", (is_interleaved, shares_angles), (views[0].shape[-1], pairs, *_walk(rows)))
