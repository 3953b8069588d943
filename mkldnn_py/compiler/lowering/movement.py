"""Ops that move elements. Most are views, and cost nothing."""

import functools
import math
from typing import Any

import numpy as np

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops import OPS
from mkldnn_py.ir.ops.movement import depth_to_space, pad_widths, space_to_depth
from mkldnn_py.ir.ops.operation import INT64, axis_of, integers_of, with_size
from mkldnn_py.values.views import View, dense

_MOST_LISTED = 1 << 20  # positions in a table that stands for an op


def _reshape(b: StepBuilder, forms: Forms, x: Located, *others: Any, **attributes: Any) -> Located:
    return b.reshaped(x, forms[0].shape)


def _view(
    op: str, b: StepBuilder, forms: Forms, x: Located, *others: Located | None, **attributes: Any
) -> list[Located]:
    """Find what the op's meaning does to strides."""
    arguments = [other and other.known for other in others]
    return list(map(x.seen_as, x.view.through(lambda array: OPS[op].meaning(array, *arguments, **attributes))))


def _rearranged(plan: Any, b: StepBuilder, forms: Forms, x: Located, **attributes: Any) -> Located:
    split, order, shape = plan(x.shape, **attributes)
    result = b.new(x.view.dense_like(shape), x.dtype)
    moved = b.apply("Transpose", b.reshaped(x, split), perm=order)
    try:
        [target] = result.view.through(lambda array: array.reshape(moved.shape, copy=False))
    except ValueError:
        return b.reshaped(moved, shape)
    b.copy(moved, result.seen_as(target))
    return result


def _tile(b: StepBuilder, forms: Forms, x: Located, repeats: Located) -> Located:
    assert repeats.known is not None
    result = b.new(dense(forms[0].shape), x.dtype)
    shape = tuple(size for pair in zip(integers_of(repeats.known), x.shape, strict=True) for size in pair)
    strides = tuple(stride for own in x.view.strides for stride in (0, own))
    b.copy(x.seen_as(View(shape, strides, x.view.offset)), result.seen_as(dense(shape)))
    return result


def _concat(b: StepBuilder, forms: Forms, *inputs: Located, axis: int) -> Located:
    """An input that can be made where it belongs in the result is not copied."""
    axis, parts = axis_of(axis, forms[0].ndim), [x for x in inputs if x.size]
    leader = max(parts, key=lambda x: (x.known is None, x.size)).view
    result, start = b.new(leader.dense_like(forms[0].shape), forms[0].dtype), 0
    for x in parts:
        window = result.view.window(with_size((0,) * x.ndim, axis, start), x.shape)
        start, offset = start + x.shape[axis], window.offset * x.dtype.itemsize
        if x.buffer.is_temporary and x.fills_buffer and x.view.lies_like(window) and offset % 32 == 0:
            x.buffer.inside, x.buffer.offset, result.buffer.is_shared = result.buffer, offset, True
        else:
            b.copy(x, result.seen_as(window))
    return result


def _pad(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    pads: Located,
    value: Located | None = None,
    axes: Located | None = None,
    *,
    mode: str = "constant",
) -> Located | None:
    assert pads.known is not None
    widths = pad_widths(x.ndim, pads.known, axes and axes.known)
    kept = tuple(size + min(before, 0) + min(after, 0) for size, (before, after) in zip(x.shape, widths, strict=True))
    room = [{"reflect": size - 1, "wrap": size}.get(mode, math.inf) for size in kept]
    if (
        min(kept, default=0) <= 0
        or (value and (value.size, value.dtype) != (1, x.dtype))
        or any(max(pair) > most for pair, most in zip(widths, room, strict=True))
    ):
        return None
    result = b.new(x.view.dense_like(forms[0].shape), x.dtype)
    if mode == "constant":
        b.fill(result, value or b.constant(0, x.dtype))
    starts, shape = tuple(max(before, 0) for before, _ in widths), kept
    inner = x.view.window(tuple(max(-before, 0) for before, _ in widths), kept)
    b.copy(x.seen_as(inner), result.seen_as(result.view.window(starts, shape)))
    for axis, (before, after) in enumerate(widths if mode != "constant" else ()):
        # Each border is a copy of what the result holds already, which includes the borders of earlier axes.
        first, end = starts[axis], starts[axis] + shape[axis]
        sources = {"edge": (first, end - 1, 0), "reflect": (2 * first, end - 2, -1), "wrap": (end - first, first, 1)}[
            mode
        ]
        for count, source, target in ((before, sources[0], 0), (after, sources[1], end)):
            if count > 0:
                old, new = (
                    result.view.window(with_size(starts, axis, at), with_size(shape, axis, count))
                    for at in (source, target)
                )
                old = old._replace(strides=with_size(old.strides, axis, old.strides[axis] * sources[2]))
                b.copy(result.seen_as(old), result.seen_as(new))
        starts, shape = with_size(starts, axis, 0), with_size(shape, axis, result.shape[axis])
    return result


def _gather(b: StepBuilder, forms: Forms, x: Located, indices: Located, *, axis: int = 0) -> Located:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if indices.known is not None and indices.size == 1 and -length <= (index := indices.known.item()) < length:
        part = x.view.window(with_size((0,) * x.ndim, axis, index % length), with_size(x.shape, axis, 1))
        return b.reshaped(x.seen_as(part), forms[0].shape)
    x = b.compact(x) if indices.ndim == 1 else b.in_layout(x)  # a list of indices leaves the order of the axes alone
    result = b.new(x.view.dense_like(forms[0].shape) if indices.ndim == 1 else dense(forms[0].shape), x.dtype)
    indices = b.in_layout(b.apply("Cast", indices, to=INT64.name))
    order = x.view.order if indices.ndim == 1 else list(range(x.ndim))
    outer = math.prod(x.shape[other] for other in order[: order.index(axis)])
    extent = outer, length, x.size // (outer * length) * x.dtype.itemsize
    b.add(calls.gather(extent, indices.size), x, indices, result)
    b.step.index_range = f"from {-length:,} to {length - 1:,}"
    return result


def _by_table(op: str, b: StepBuilder, forms: Forms, x: Located, indices: Located, **attributes: Any) -> Located | None:
    """With known indices, the op picks fixed positions: its meaning tells which."""
    if indices.known is None or max(x.size, forms[0].size) > _MOST_LISTED:
        return None
    positions = OPS[op].meaning(np.arange(x.size).reshape(x.shape), indices.known, **attributes)
    return b.apply("Gather", b.reshaped(x, (x.size,)), b.constant(positions))


def _triangle(b: StepBuilder, forms: Forms, x: Located, k: Located | None = None, *, upper: int = 1) -> Located | None:
    if k is not None and k.known is None:
        return None
    kept = OPS["Trilu"].meaning(np.ones(x.shape[-2:], bool), k and k.known, upper=upper)
    return b.apply("Where", b.constant(kept), x, b.constant(0, x.dtype))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **{op: functools.partial(_view, op) for op in ("Transpose", "Slice", "Split", "Expand")},
    **{op: functools.partial(_by_table, op) for op in ("GatherElements", "GatherND")},
    "DepthToSpace": functools.partial(_rearranged, depth_to_space),
    "SpaceToDepth": functools.partial(_rearranged, space_to_depth),
    "Tile": _tile,
    "Concat": _concat,
    "Pad": _pad,
    "Gather": _gather,
    "Trilu": _triangle,
}
