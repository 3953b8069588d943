"""Ops that make shapes, or that move elements without looking at them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.ops.operation import (
    BOOL,
    INT64,
    Form,
    Formed,
    Known,
    Operation,
    axes_of,
    axis_of,
    broadcast,
    common_type,
    elements_of,
    integers_of,
    require,
    same_form,
    widened,
    with_size,
)
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.sizes import are_integers, larger, smaller, whole_if_exact
from mkldnn_py.values.views import View


def _reshaped_form(x: Formed, shape: Known, *, allowzero: int = 0) -> Form:
    given = integers_of(shape)
    require(all(size >= -1 for size in given), f"sizes of -1 or more, not {given}")
    sizes = [x.shape[axis] if not allowzero and size == 0 else size for axis, size in enumerate(given)]
    free = [axis for axis, size in enumerate(sizes) if size < 0]
    need = f"a shape for its {x.size} elements, not {given}"
    if free:
        others = -math.prod(sizes)
        require(len(free) == 1 and others, need)
        sizes[free[0]] = x.size // others
    require(math.prod(sizes) == x.size, need)
    return Form(sizes, x.dtype)


def _flattened_form(x: Formed, *, axis: int = 1) -> Form:
    require(abs(axis) <= x.ndim, f"an axis within {x.ndim}")
    return Form((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), x.dtype)


def _squeezed_form(x: Formed, axes: Known | None = None) -> Form:
    if axes is None or not axes.size:
        return Form([size for size in x.shape if size != 1], x.dtype)
    chosen = axes_of(integers_of(axes), x.ndim)
    require(all(x.shape[axis] == 1 for axis in chosen), f"the size 1 on the axes {list(chosen)}")
    return Form([size for axis, size in enumerate(x.shape) if axis not in chosen], x.dtype)


def _unsqueezed_form(x: Formed, axes: Known) -> Form:
    chosen, sizes = set(axes_of(integers_of(axes), x.ndim + axes.size)), iter(x.shape)
    return Form([1 if axis in chosen else next(sizes) for axis in range(x.ndim + axes.size)], x.dtype)


def permutation(rank: int, perm: Sequence[int] | None) -> Shape:
    """Return the order of a Transpose's axes. Fewer than all, counted from the end, leave the first ones alone."""
    if perm is not None and 0 < len(perm) < rank and max(perm) < 0:
        perm = (*range(rank - len(perm)), *perm)
    order = axes_of(range(rank)[::-1] if perm is None else perm, rank)
    require(len(order) == rank, f"an order of all {rank} axes")
    return order


def _transposed_form(x: Formed, *, perm: Sequence[int] | None = None) -> Form:
    return Form([x.shape[axis] for axis in permutation(x.ndim, perm)], x.dtype)


def _expanded_form(x: Formed, shape: Known) -> Form:
    return Form(broadcast(x.shape, tuple(integers_of(shape))), x.dtype)


def sliced(view: View, starts: Known, ends: Known, axes: Known | None = None, steps: Known | None = None) -> View:
    """Return the part of a view that a Slice takes."""
    chosen = axes_of(range(starts.size) if axes is None else integers_of(axes), len(view.shape))
    strides = [1] * len(chosen) if steps is None else map(int, integers_of(steps))
    for axis, start, end, step in zip(chosen, integers_of(starts), integers_of(ends), strides, strict=True):
        require(step, "steps that are not 0")
        size, stride, sign = view.shape[axis], view.strides[axis], 1 if step > 0 else -1
        highest, lowest_end = (size, 0) if step > 0 else (size - 1, -1)
        first = smaller(larger(start if start >= 0 else start + size, 0), highest)
        last = smaller(larger(end if end >= 0 else end + size, lowest_end), highest)
        length = abs(step) if abs(step) < 1 << 16 else smaller(abs(step), larger(size, 1))
        count = larger((sign * (last - first) + length - 1) // length, 0)
        shape, moved = with_size(view.shape, axis, count), with_size(view.strides, axis, sign * length * stride)
        view = View(shape, moved, view.offset + first * stride)
    return view


def _sliced_form(x: Formed, *bounds: Any) -> Form:
    return Form(sliced(View(x.shape, (0,) * x.ndim), *bounds).shape, x.dtype)


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Any:
    chosen = axes_of(range(starts.size) if axes is None else integers_of(axes), x.ndim)
    strides = [1] * len(chosen) if steps is None else integers_of(steps)
    index: list[Any] = [*[slice(None)] * x.ndim, ...]
    for axis, start, end, step in zip(chosen, integers_of(starts), integers_of(ends), strides, strict=True):
        size = max(x.shape[axis], 1)
        # Going backwards from before the first element, ONNX starts at that element, where Python takes nothing.
        index[axis] = slice(max(start, -size), end, max(-size, min(step, size)))
    return x[tuple(index)]


def _split_form(
    x: Formed, split: Known | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> list[Form]:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if split is None or not split.size:
        require(num_outputs in (0, outputs) and 0 < outputs <= 1 << 16, "num_outputs to count its outputs")
        require(num_outputs or length % outputs == 0, f"a size that divides by {outputs}")
        ends = [smaller((length + outputs - 1) // outputs * part, length) for part in range(1, outputs)]
        sizes = [end - start for start, end in itertools.pairwise([0, *ends, length])]
    else:
        sizes = integers_of(split)
        are_parts = all(size >= 0 for size in sizes) and sum(sizes) == length
        require(are_parts, f"sizes that add up to {length}, not {sizes}")
    return [Form(with_size(x.shape, axis, size), x.dtype) for size in sizes]


def _split(x: Array, split: Array | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    sizes = [part.shape[axis] for part in _split_form(x, split, outputs=outputs, axis=axis, num_outputs=num_outputs)]
    return np.split(x, list(itertools.accumulate(sizes[:-1])), axis)


def _dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int = 0
) -> tuple[Array, Array]:
    return x, np.broadcast_to(True, x.shape)


def _dropout_form(x: Formed, ratio: Known | None = None, training: Known | None = None, *, seed: int = 0) -> list[Form]:
    drops = training is not None and any(elements_of(training)) and (ratio is None or any(elements_of(ratio)))
    require(not drops, "inference mode; in training it draws random numbers")
    return [same_form(x), Form(x.shape, BOOL)]


def _concat_form(first: Formed, *others: Formed, axis: int) -> Form:
    axis, dtype = axis_of(axis, first.ndim), common_type(first, *others)
    require(all(x.ndim == first.ndim for x in others), "inputs with as many axes")
    rest = [with_size(x.shape, axis) for x in (first, *others)]
    parts = [first, *others] if rest.count(rest[0]) == len(rest) else _filled((first, *others))
    require(
        parts and all(with_size(x.shape, axis) == with_size(parts[0].shape, axis) for x in parts),
        f"equal sizes but for axis {axis}",
    )
    return Form(with_size(parts[0].shape, axis, sum(x.shape[axis] for x in parts)), dtype)


def _filled(inputs: Sequence[Any]) -> list[Any]:
    """A part of a Concat that is empty may have any shape."""
    return [x for x in inputs if all(x.shape)]


def _tile_form(x: Formed, repeats: Known) -> Form:
    return Form([size * count for size, count in zip(x.shape, integers_of(repeats), strict=True)], x.dtype)


def cut_by(width: int) -> int:
    """Return what one of `pad_widths` takes away."""
    return 0 if width >= 0 else -width


def pad_widths(rank: int, pads: Known, axes: Known | None) -> list[tuple[int, int]]:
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
    x: Formed, pads: Known, value: Formed | None = None, axes: Known | None = None, *, mode: str = "constant"
) -> Form:
    require(mode in ("constant", "reflect", "edge", "wrap"), f"a known mode, not {mode!r}")
    sides = list(zip(x.shape, pad_widths(x.ndim, pads, axes), strict=True))
    kept = [size + (sum(pair) if mode == "constant" else -sum(map(cut_by, pair))) for size, pair in sides]
    require(all(size >= 0 for size in kept), "to cut no more than it has")
    require(value is None or value.size <= 1, "one value to pad with")
    return Form([size + sum(pair) for size, pair in sides], common_type(x, value))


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

    def form(x: Formed, **attributes: Any) -> Form:
        split, _, result = plan(x.shape, **attributes)
        require(math.prod(split) == x.size, "sizes that divide into its blocks")
        return Form(result, x.dtype)

    return Operation(meaning, form)


def _triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Any:
    rows, columns = x.shape[-2:]
    diagonal, limit = np.arange(columns) - np.arange(rows)[:, None], 0 if k is None else k.item()
    return np.where(diagonal >= limit if upper else diagonal <= limit, x, np.zeros((), x.dtype))


def _range_form(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Form:
    first, end, step = (whole_if_exact(values.item()) for values in (start, limit, delta))
    count = -((first - end) // step) if are_integers(first, end, step) else math.ceil((end - first) / step)
    return Form([larger(count, 0)], common_type(start, limit, delta))


def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Any:
    return np.arange(_range_form(start, limit, delta).size) * widened(delta).item() + widened(start).item()


def _eye_like(x: Array, *, dtype: str | None = None, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k)


def _eye_form(x: Formed, *, dtype: str | None = None, k: int = 0) -> Form:
    return Form(x.shape, x.dtype if dtype is None else element_type(dtype))


def _if(condition: Known, *branches: Any) -> tuple[Any, ...]:
    """Both branches lie in the graph. These are the results of the first, and then those of the second."""
    count = len(branches) // 2
    return branches[:count] if condition.item() else branches[count:]


def _if_form(condition: Known, *branches: Formed) -> list[Form]:
    return list(map(same_form, _if(condition, *branches)))


def _shape_form(x: Formed, *, start: int = 0, end: int | None = None) -> Form:
    return Form([len(x.shape[start:end])], INT64)


OPS: dict[str, Operation] = {
    "Identity": Operation(lambda x: x, same_form),
    "Dropout": Operation(_dropout, _dropout_form, (1, 2)),
    "Reshape": Operation(
        lambda x, shape, *, allowzero=0: x.reshape(_reshaped_form(x, shape, allowzero=allowzero).shape),
        _reshaped_form,
        (1,),
    ),
    "Flatten": Operation(lambda x, *, axis=1: x.reshape(_flattened_form(x, axis=axis).shape), _flattened_form),
    "Squeeze": Operation(lambda x, axes=None: x.reshape(_squeezed_form(x, axes).shape), _squeezed_form, (1,)),
    "Unsqueeze": Operation(lambda x, axes: np.expand_dims(x, integers_of(axes)), _unsqueezed_form, (1,)),
    "Transpose": Operation(lambda x, *, perm=None: x.transpose(permutation(x.ndim, perm)), _transposed_form),
    "Slice": Operation(_slice, _sliced_form, (1, 2, 3, 4)),
    "Split": Operation(_split, _split_form, (1,)),
    "Expand": Operation(lambda x, shape: np.broadcast_to(x, _expanded_form(x, shape).shape), _expanded_form, (1,)),
    "DepthToSpace": _rearranging(depth_to_space),
    "SpaceToDepth": _rearranging(space_to_depth),
    "If": Operation(_if, _if_form, (0,)),
    "Concat": Operation(lambda *inputs, axis: np.concatenate(_filled(inputs), axis), _concat_form),
    "Tile": Operation(lambda x, repeats: np.tile(x, integers_of(repeats)), _tile_form, (1,)),
    "Pad": Operation(_pad, _pad_form, (1, 3)),
    "Trilu": Operation(_triangle, same_form),
    "Shape": Operation(lambda x, *, start=0, end=None: np.array(x.shape[start:end], INT64), _shape_form, measured=(0,)),
    "Size": Operation(lambda x: np.array(x.size, INT64), lambda x: Form((), INT64), measured=(0,)),
    "Range": Operation(_range, _range_form, (0, 1, 2)),
    "EyeLike": Operation(_eye_like, _eye_form, measured=(0,)),
}
