"""Ops that make shapes, or that move elements without looking at them."""

import itertools
import math
from typing import Any

import numpy as np

from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.ops.operation import (
    INT64,
    Operation,
    axes_of,
    axis_of,
    common_type,
    integers_of,
    is_float,
    phantom,
    require,
    same_form,
    widened,
    with_size,
)
from mkldnn_py.values.dtypes import Array, Shape


def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = integers_of(shape)
    require(min(sizes, default=0) >= -1, f"sizes of -1 or more, not {sizes}")
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)])


def _flatten(x: Array, *, axis: int = 1) -> Array:
    require(abs(axis) <= x.ndim, f"an axis within {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None or not axes.size else tuple(integers_of(axes)))


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Any:
    chosen = axes_of(range(starts.size) if axes is None else integers_of(axes), x.ndim)
    strides = [1] * len(chosen) if steps is None else integers_of(steps)
    index: list[Any] = [*[slice(None)] * x.ndim, ...]
    for axis, start, end, step in zip(chosen, integers_of(starts), integers_of(ends), strides, strict=True):
        size = max(x.shape[axis], 1)
        # Going backwards from before the first element, ONNX starts at that element, where Python takes nothing.
        index[axis] = slice(max(start, -size), end, max(-size, min(step, size)))
    return x[tuple(index)]


def _split(x: Array, split: Array | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if split is None or not split.size:
        require(num_outputs in (0, outputs) and 0 < outputs <= 1 << 16, "num_outputs to count its outputs")
        require(num_outputs or length % outputs == 0, f"a size that divides by {outputs}")
        ends = [min(-(-length // outputs) * (part + 1), length) for part in range(outputs)]
    else:
        ends = list(itertools.accumulate(sizes := integers_of(split)))
        require(min(sizes) >= 0 and ends[-1] == length, f"sizes that add up to {length}, not {sizes}")
    return [x[(*[slice(None)] * axis, slice(start, end))] for start, end in itertools.pairwise([0, *ends])]


def _dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int = 0
) -> tuple[Array, Array]:
    drops = training is not None and training.any() and (ratio is None or ratio.any())
    require(not drops, "inference mode; in training it draws random numbers")
    return x, np.broadcast_to(True, x.shape)


def _concat_form(first: Array, *others: Array, axis: int) -> Array:
    axis, inputs = axis_of(axis, first.ndim), (first, *others)
    require(len({(x.ndim, with_size(x.shape, axis)) for x in inputs}) == 1, f"equal sizes but for axis {axis}")
    return phantom(with_size(first.shape, axis, sum(x.shape[axis] for x in inputs)), common_type(*inputs))


def _tile_form(x: Array, repeats: Array) -> Array:
    return phantom([size * count for size, count in zip(x.shape, integers_of(repeats), strict=True)], x.dtype)


def pad_widths(rank: int, pads: Array, axes: Array | None) -> list[tuple[int, int]]:
    """Return what Pad adds before and after each axis. Less than 0 cuts."""
    chosen, sizes = axes_of(range(rank) if axes is None else integers_of(axes), rank), integers_of(pads)
    require(len(sizes) == 2 * len(chosen), f"{2 * len(chosen)} pads")
    widths = {axis: (sizes[index], sizes[index + len(chosen)]) for index, axis in enumerate(chosen)}
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def _pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Any:
    widths = pad_widths(x.ndim, pads, axes)
    if not x.ndim:
        return x
    sides = list(zip(x.shape, widths, strict=True))
    kept = x[tuple(slice(max(-before, 0), max(size + min(after, 0), 0)) for size, (before, after) in sides)]
    if mode != "constant":
        return np.pad(kept, np.maximum(widths, 0), mode)  # type: ignore[call-overload]
    filler = value.reshape(()) if value is not None and value.size else 0
    result = np.full([size + sum(pair) for size, pair in sides], filler, x.dtype)
    starts = [max(before, 0) for before, _ in widths]
    result[tuple(slice(start, start + size) for start, size in zip(starts, kept.shape, strict=True))] = kept
    return result


def _pad_form(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    require(mode in ("constant", "reflect", "edge", "wrap"), f"a known mode, not {mode!r}")
    sides = list(zip(x.shape, pad_widths(x.ndim, pads, axes), strict=True))
    kept = [size + (sum(pair) if mode == "constant" else sum(min(side, 0) for side in pair)) for size, pair in sides]
    require(min(kept, default=0) >= 0, "to cut no more than it has")
    require(value is None or value.size <= 1, "one value to pad with")
    return phantom([size + sum(pair) for size, pair in sides], common_type(x, value))


def depth_to_space(shape: Shape, *, blocksize: int, mode: str = "DCR") -> tuple[Shape, Shape, Shape]:
    """Return the op as a reshape, a transposition and another reshape."""
    batch, channels, height, width = shape
    require(mode in ("DCR", "CRD") and blocksize > 0, "the mode DCR or CRD, and a blocksize above 0")
    fewer, block = channels // blocksize**2, (blocksize, blocksize)
    split, order = ((*block, fewer), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((fewer, *block), (0, 1, 4, 2, 5, 3))
    return (batch, *split, height, width), order, (batch, fewer, height * blocksize, width * blocksize)


def space_to_depth(shape: Shape, *, blocksize: int, mode: str = "DCR") -> tuple[Shape, Shape, Shape]:
    """Return the op as a reshape, a transposition and another reshape."""
    batch, channels, height, width = shape
    result = (batch, channels * blocksize**2, height // blocksize, width // blocksize)
    split, order, _ = depth_to_space(result, blocksize=blocksize, mode=mode)
    return tuple(split[axis] for axis in order), tuple(map(order.index, range(6))), result


def _rearranging(plan: Any) -> Operation:
    def meaning(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
        split, order, result = plan(x.shape, blocksize=blocksize, mode=mode)
        return x.reshape(split).transpose(order).reshape(result)

    return Operation(meaning, None)


def _triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Any:
    rows, columns = x.shape[-2:]
    diagonal, limit = np.arange(columns) - np.arange(rows)[:, None], 0 if k is None else k.item()
    return np.where(diagonal >= limit if upper else diagonal <= limit, x, np.zeros((), x.dtype))


def _range_form(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    dtype, span, step = common_type(start, limit, delta), limit.item() - start.item(), delta.item()
    return phantom([max(math.ceil(span / step) if is_float(dtype) else -(-span // step), 0)], dtype)


def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Any:
    return np.arange(_range_form(start, limit, delta).size) * widened(delta).item() + widened(start).item()


def _eye_like(x: Array, *, dtype: str | None = None, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k)


def _eye_form(x: Array, *, dtype: str | None = None, k: int = 0) -> Array:
    return phantom(x.shape, x.dtype if dtype is None else element_type(dtype))


def _if(condition: Array, *branches: Array) -> tuple[Array, ...]:
    """Both branches lie in the graph. These are the results of the first, and then those of the second."""
    count = len(branches) // 2
    return branches[:count] if condition.item() else branches[count:]


OPS: dict[str, Operation] = {
    "Identity": Operation(lambda x: x, None),
    "Dropout": Operation(_dropout, None, (1, 2)),
    "Reshape": Operation(_reshape, None, (1,)),
    "Flatten": Operation(_flatten, None),
    "Squeeze": Operation(_squeeze, None, (1,)),
    "Unsqueeze": Operation(lambda x, axes: np.expand_dims(x, integers_of(axes)), None, (1,)),
    "Transpose": Operation(lambda x, *, perm=None: x.transpose(perm), None),
    "Slice": Operation(_slice, None, (1, 2, 3, 4)),
    "Split": Operation(_split, None, (1,)),
    "Expand": Operation(
        lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, integers_of(shape))), None, (1,)
    ),
    "DepthToSpace": _rearranging(depth_to_space),
    "SpaceToDepth": _rearranging(space_to_depth),
    "If": Operation(_if, None, (0,)),
    "Concat": Operation(lambda *inputs, axis: np.concatenate(inputs, axis), _concat_form),
    "Tile": Operation(lambda x, repeats: np.tile(x, integers_of(repeats)), _tile_form, (1,)),
    "Pad": Operation(_pad, _pad_form, (1, 3)),
    "Trilu": Operation(_triangle, same_form),
    "Shape": Operation(lambda x, *, start=0, end=None: np.array(x.shape[start:end], INT64), None, measured=(0,)),
    "Size": Operation(lambda x: np.array(x.size, INT64), None, measured=(0,)),
    "Range": Operation(_range, _range_form, (0, 1, 2)),
    "EyeLike": Operation(_eye_like, _eye_form, measured=(0,)),
}
