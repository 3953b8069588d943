"""Ops that move elements. Most are views, and cost nothing."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.ir.ops.movement import cut_by, depth_to_space, pad_widths, permutation, sliced, space_to_depth
from mkldnn_py.ir.ops.operation import axis_of, integers_of, with_size
from mkldnn_py.values.sizes import larger, magnitude, same
from mkldnn_py.values.views import View, dense


def _reshape(b: StepBuilder, forms: Forms, x: Located, *others: Any, **attributes: Any) -> Located:
    return b.reshaped(x, forms[0].shape)


def _transpose(b: StepBuilder, forms: Forms, x: Located, *, perm: Sequence[int] | None = None) -> Located:
    return x.seen_as(x.view.transposed(permutation(x.ndim, perm)))


def _slice(b: StepBuilder, forms: Forms, x: Located, *bounds: Any) -> Located:
    view = sliced(x.view, *[given and given.value for given in bounds])
    return x.seen_as(view._replace(shape=forms[0].shape))


def _split(b: StepBuilder, forms: Forms, x: Located, *sizes: Any, axis: int = 0, **counts: int) -> list[Located]:
    axis = axis_of(axis, x.ndim)
    starts = itertools.accumulate([form.shape[axis] for form in forms], initial=0)
    return [
        x.seen_as(x.view.window(with_size((0,) * x.ndim, axis, start), form.shape))
        for start, form in zip(starts, forms, strict=False)
    ]


def _expand(b: StepBuilder, forms: Forms, x: Located, shape: Located) -> Located:
    return x.seen_as(x.view.broadcast(forms[0].shape))


def _rearranged(plan: Any, b: StepBuilder, forms: Forms, x: Located, **attributes: Any) -> Located:
    split, order, shape = plan(x.shape, **attributes)
    result = b.new(x.view.dense_like(shape), x.dtype)
    moved = b.apply("Transpose", b.reshaped(x, split), perm=order)
    if (target := result.view.reshaped(moved.shape)) is None:
        return b.reshaped(moved, shape)
    b.copy(moved, result.seen_as(target))
    return result


def _tile(b: StepBuilder, forms: Forms, x: Located, repeats: Located) -> Located:
    assert repeats.value is not None
    result = b.new(dense(forms[0].shape), x.dtype)
    shape = tuple(size for pair in zip(integers_of(repeats.value), x.shape, strict=True) for size in pair)
    strides = tuple(stride for own in x.view.strides for stride in (0, own))
    b.copy(x.seen_as(View(shape, strides, x.view.offset)), result.seen_as(dense(shape)))
    return result


def _concat(b: StepBuilder, forms: Forms, *inputs: Located, axis: int) -> Located:
    """An input that can be made where it belongs in the result is not copied."""
    axis, parts = axis_of(axis, forms[0].ndim), [x for x in inputs if all(x.shape)]
    leader = max(parts, key=lambda x: (x.known is None, magnitude(x.size))).view
    result, start = b.new(leader.dense_like(forms[0].shape), forms[0].dtype), 0
    for x in parts:
        window = result.view.window(with_size((0,) * x.ndim, axis, start), x.shape)
        start, offset = start + x.shape[axis], window.offset * x.dtype.itemsize
        may_move = x.buffer.is_temporary and x.value is None and x.buffer.filling is None and x.fills_buffer
        if may_move and x.view.lies_like(window) and same(offset // 32 * 32, offset):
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
    assert pads.value is not None
    widths = pad_widths(x.ndim, pads.value, axes and axes.value)
    kept = tuple(size - cut_by(before) - cut_by(after) for size, (before, after) in zip(x.shape, widths, strict=True))
    borders = zip(kept, widths, strict=True) if mode in ("reflect", "wrap") else ()
    if (
        not all(size > 0 for size in kept)
        or (value and (value.size, value.dtype) != (1, x.dtype))
        or any(width > size - (mode == "reflect") for size, pair in borders for width in pair)
    ):
        return None
    result = b.new(x.view.dense_like(forms[0].shape), x.dtype)
    if mode == "constant":
        b.fill(result, value or b.constant(0, x.dtype))
    starts, shape = tuple(before + cut_by(before) for before, _ in widths), kept
    inner = x.view.window(tuple(cut_by(before) for before, _ in widths), kept)
    b.copy(x.seen_as(inner), result.seen_as(result.view.window(starts, shape)))
    for axis, (before, after) in enumerate(widths if mode != "constant" else ()):
        # Each border is a copy of what the result holds already, which includes the borders of earlier axes.
        first, end = starts[axis], starts[axis] + shape[axis]
        sources = {"edge": (first, end - 1, 0), "reflect": (2 * first, end - 2, -1), "wrap": (end - first, first, 1)}[
            mode
        ]
        for count, source, target in ((before, sources[0], 0), (after, sources[1], end)):
            if not same(count := larger(count, 0), 0):
                old, new = (
                    result.view.window(with_size(starts, axis, at), with_size(shape, axis, count))
                    for at in (source, target)
                )
                old = old._replace(strides=with_size(old.strides, axis, old.strides[axis] * sources[2]))
                b.copy(result.seen_as(old), result.seen_as(new))
        starts, shape = with_size(starts, axis, 0), with_size(shape, axis, result.shape[axis])
    return result


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Transpose": _transpose,
    "Slice": _slice,
    "Split": _split,
    "Expand": _expand,
    "DepthToSpace": functools.partial(_rearranged, depth_to_space),
    "SpaceToDepth": functools.partial(_rearranged, space_to_depth),
    "Tile": _tile,
    "Concat": _concat,
    "Pad": _pad,
}
