"""Ops that work along axes: reductions, softmax, norms, pooling and resizing. They keep their input's layout."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls, layer_calls
from mkldnn_py.ir.ops.norms import EPSILON
from mkldnn_py.ir.ops.operation import F32, INT64, axis_of, with_size
from mkldnn_py.ir.ops.quantized import U8
from mkldnn_py.ir.ops.reductions import reduced_axes
from mkldnn_py.ir.ops.resize import CROPPING, along, resizing
from mkldnn_py.ir.ops.windows import pool_slides
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import magnitude, same, same_shape
from mkldnn_py.values.views import View, dense, pitch_of

_FEW = 8  # fewer elements side by side leave most lanes idle
_AROUND_A_SUM = {  # the activations before it and after it
    "l1": ("abs", ""),
    "l2": ("square", "sqrt"),
    "sum square": ("square", ""),
    "log sum": ("", "log"),
    "log sum exp": ("exp", "log"),
}


def _extent(view: View, axes: Sequence[int], order: list[int] | None = None) -> Shape:
    """Return a dense view as (outer, length, inner). `axes` make the length, and lie side by side in its `order`."""
    order = order or view.order
    first, last = min(map(order.index, axes)), max(map(order.index, axes))
    sizes = [view.shape[axis] for axis in order]
    return math.prod(sizes[:first]), math.prod(sizes[first : last + 1]), math.prod(sizes[last + 1 :])


def reduce(b: StepBuilder, x: Located, axes: Sequence[int], statistic: str) -> Located:
    """Return a statistic over `axes`, which stay with the size 1."""
    x = b.compact(x)
    order = x.view.order  # that of a partial result may differ, where an axis has got the size 1
    for is_reduced, members in itertools.groupby(order, axes.__contains__):
        if is_reduced:
            run = list(members)
            result = b.new(x.view.dense_like(tuple(1 if axis in run else size for axis, size in enumerate(x.shape))))
            b.add(calls.reduce(_extent(x.view, run, order), statistic), x, result)
            x, statistic = result, statistic.removesuffix("_square")
    return x


def _reduction(
    statistic: str,
    b: StepBuilder,
    forms: Forms,
    x: Located,
    axes: Located | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Located | None:
    chosen = reduced_axes(x.ndim, axes and axes.value, noop_with_empty_axes)
    if (x.dtype, statistic, len(chosen)) == (INT64, "sum", 1):  # as of a mask
        (axis,) = chosen
        return b.reshaped(
            b.apply("Gather", b.apply("CumSum", x, b.integer(axis)), b.integer(-1), axis=axis), forms[0].shape
        )
    if x.dtype != F32 or not chosen:
        return None
    before, after = _AROUND_A_SUM.get(statistic, ("", ""))
    if statistic == "log sum exp":
        most = float(np.finfo(F32).max)
        shift = b.apply("Activation", reduce(b, x, chosen, "max"), function="clip", alpha=-most, beta=most)
        x = b.apply("Sub", x, shift)
    x = b.apply("Activation", x, function=before) if before else x
    result = reduce(b, x, chosen, "sum" if statistic in _AROUND_A_SUM else statistic)
    result = b.apply("Activation", result, function=after) if after else result
    return b.reshaped(b.apply("Add", result, shift) if statistic == "log sum exp" else result, forms[0].shape)


def _global(statistic: str, b: StepBuilder, forms: Forms, x: Located) -> Located | None:
    return reduce(b, x, range(2, x.ndim), statistic) if x.dtype == F32 else None


def _with_long_runs(b: StepBuilder, x: Located, axes: Sequence[int]) -> Located:
    """Return `x` dense, with these axes together, and with enough elements side by side for a kernel's lanes."""
    if len(axes) > 1:
        return b.in_layout(x)
    _, length, inner = map(magnitude, _extent((x := b.compact(x)).view, axes))
    others = [axis for axis in x.view.order if axis not in axes]
    if magnitude(x.size) < 4096 or (length if inner == 1 else inner) >= _FEW:
        return x
    order = [*axes, *others] if length < _FEW else [*others, *axes]
    return b.like(x, dense(tuple(x.shape[axis] for axis in order)).transposed(tuple(np.argsort(order).tolist())))


def _softmax(b: StepBuilder, forms: Forms, x: Located, *, axis: int = -1, flattens: int = 0) -> Located | None:
    if x.dtype != F32:
        return None
    axes = range(axis_of(axis, x.ndim), x.ndim) if flattens else [axis_of(axis, x.ndim)]
    x = _with_long_runs(b, x, axes)
    result = b.new(x.view._replace(offset=0))
    b.add(calls.softmax(_extent(x.view, axes)), x, result)
    return result


def _log_softmax(b: StepBuilder, forms: Forms, x: Located, *, axis: int = -1, flattens: int = 0) -> Located | None:
    if x.dtype != F32:
        return None
    axes = range(axis_of(axis, x.ndim), x.ndim) if flattens else [axis_of(axis, x.ndim)]
    rows, length, inner = _extent((x := _with_long_runs(b, x, axes)).view, axes)
    if same(inner, 1):
        b.add(calls.log_softmax(rows, length), x, result := b.new(x.view._replace(offset=0)))
        return result
    shifted = b.apply("Sub", x, reduce(b, x, axes, "max"))
    is_largest = b.apply("Cast", b.apply("Equal", shifted, b.constant(0, F32)), to=F32.name)
    smaller = reduce(b, b.apply("Sub", b.apply("Activation", shifted, function="exp"), is_largest), axes, "sum")
    ties = b.apply("Sub", reduce(b, is_largest, axes, "sum"), b.constant(1, F32))
    return b.apply("Sub", shifted, b.apply("Log1p", b.apply("Add", smaller, ties)))


def _top(
    b: StepBuilder, forms: Forms, x: Located, k: Any = None, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Located] | None:
    if x.dtype != F32:
        return None
    x, axis = b.compact(x), axis_of(axis, x.ndim)
    count, order = 1 if k is None else forms[0].shape[axis], x.view.order
    results = [b.new(x.view.dense_like(with_size(x.shape, axis, count)), dtype) for dtype in (F32, INT64)]
    b.add(calls.top(_extent(x.view, [axis], order), count, largest), x, *results)
    return results


def _position_of(
    largest: int,
    b: StepBuilder,
    forms: Forms,
    x: Located,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Located | None:
    found = None if select_last_index else _top(b, forms, x, axis=axis, largest=largest)
    return b.reshaped(found[1], forms[0].shape) if found else None


def _row_norm(
    centres: bool,
    b: StepBuilder,
    forms: Forms,
    x: Located,
    scale: Located | None = None,
    bias: Located | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Located | None:
    row = x.shape[axis:]
    given = [values for values in (scale, bias) if values is not None]
    if (
        len(forms) > 1
        or any(values.dtype != F32 for values in (x, *given))
        or any(magnitude(math.prod(values.shape[: -len(row)])) > 1 for values in given)
    ):
        return None

    def for_each_position(values: Located | None, default: float) -> Located:
        values = b.constant(default, F32) if values is None else b.reshaped(values, values.shape[-len(row) :])
        return b.in_layout(values if same_shape(values.shape, row) else b.apply("Expand", values, b.integers(*row)))

    x, result, length = b.in_layout(x), b.new(dense(x.shape)), math.prod(row)
    call = calls.normalize(math.prod(x.shape[:axis]), length, epsilon, centres)
    b.add(call, x, for_each_position(scale, 1), for_each_position(bias, 0), result)
    return result


def _group_norm(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    scale: Located,
    bias: Located,
    *,
    num_groups: int | None = None,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Located | None:
    """Statistics of each channel are taken in the input's own layout, and then joined by groups."""
    if any(values.dtype != F32 for values in (x, scale, bias)) or x.ndim < 3:
        return None
    batch, channels = x.shape[:2]
    positions, groups, ones = range(2, x.ndim), num_groups or channels, (1,) * (x.ndim - 2)

    def for_each_channel(values: Located, count: int) -> Located:
        parts = values.size // count
        repeated = b.apply("Expand", b.reshaped(values, (count, parts, 1)), b.integers(1, 1, channels // parts))
        return b.reshaped(repeated, (count, channels, *ones))

    def over_groups(values: Located, statistic: str) -> Located:
        found = b.reshaped(reduce(b, values, positions, statistic), (batch, groups, channels // groups))
        return for_each_channel(reduce(b, found, [2], "mean") if not same(groups, channels) else found, batch)

    centred = b.apply("Sub", x, over_groups(x, "mean"))
    # The rounding of that mean would swamp a flat group, whose deviation is as small.
    drift = over_groups(centred, "mean")
    variance = b.apply("Sub", over_groups(centred, "mean_square"), b.apply("Activation", drift, function="square"))
    variance = b.apply("Add", b.apply("Activation", variance, function="relu"), b.constant(epsilon, F32))
    factor = b.apply("Div", for_each_channel(scale, 1), b.apply("Activation", variance, function="sqrt"))
    shift = b.apply("Sub", for_each_channel(bias, 1), b.apply("Mul", drift, factor))
    return b.apply("Add", b.apply("Mul", centred, factor), shift)


def _pool(is_max: bool, b: StepBuilder, forms: Forms, x: Located, **attributes: Any) -> Located | None:
    is_of_bytes = is_max and x.dtype == U8
    if not (x.dtype == F32 or is_of_bytes) or len(forms) > 1 or x.ndim > 5:
        return None
    if 1 < magnitude(x.shape[1]) < _FEW and not is_of_bytes and not pitch_of(x.view):  # each plane is a sample
        planes = b.reshaped(x, (x.shape[0] * x.shape[1], 1, *x.shape[2:]))
        return b.reshaped(b.apply("MaxPool" if is_max else "AveragePool", planes, **attributes), forms[0].shape)
    (x, pitch), (result, result_pitch) = b.with_pitch(x), b.map_for(forms[0].shape, x.dtype)
    axes = pool_slides(x.shape, **attributes)
    sizes = layer_calls.LayerSizes(x.shape[0], x.shape[1], 1, 1, pitch, result_pitch, axes)
    mean = "mean with padding" if attributes.get("count_include_pad") else "mean"
    b.add(layer_calls.pool(sizes, "max of bytes" if is_of_bytes else "max" if is_max else mean), x, result)
    return result


def _resize(b: StepBuilder, forms: Forms, x: Located, *sizes: Located | None, **attributes: Any) -> Located | None:
    interpolation, stretches = resizing(x.shape, *[given and given.value for given in sizes], **attributes)
    if x.dtype != F32 or interpolation.coordinates == CROPPING:
        return None
    # Shrinking comes first. The axis that lies side by side is the slowest to stretch, so it meets the fewest elements.
    is_larger = {each.axis: magnitude(each.new) > magnitude(x.shape[each.axis]) for each in stretches}
    depths = {axis: depth * (-1 if is_larger.get(axis) else 1) for depth, axis in enumerate(x.view.order)}
    for stretch in sorted(stretches, key=lambda each: (is_larger[each.axis], depths[each.axis])):
        x = b.compact(x)
        result = b.new(x.view.dense_like(with_size(x.shape, stretch.axis, stretch.new)))
        b.add(
            calls.resize(_extent(x.view, [stretch.axis]), stretch.new, stretch.scale, along(stretch, interpolation)),
            x,
            result,
        )
        x = result
    return x


def _running_sum(
    b: StepBuilder, forms: Forms, x: Located, axis: Located, *, exclusive: int = 0, reverse: int = 0
) -> Located | None:
    if (x.dtype.kind != "i" and x.dtype != F32) or axis.known is None:
        return None
    wide = b.compact(x if x.dtype == F32 else b.apply("Cast", x, to=INT64.name))
    extent, result = (
        _extent(wide.view, [axis_of(axis.known.item(), x.ndim)]),
        b.new(wide.view._replace(offset=0), wide.dtype),
    )
    b.add(calls.running_sum(extent, wide.dtype, exclusive, reverse), wide, result)
    return b.apply("Cast", result, to=x.dtype.name)


RULES: dict[str, Rule] = {
    **{f"Reduce{name}": functools.partial(_reduction, name.lower()) for name in ("Sum", "Mean", "Max", "Min")},
    **{f"Reduce{name.title().replace(' ', '')}": functools.partial(_reduction, name) for name in _AROUND_A_SUM},
    "TopK": _top,
    "ArgMax": functools.partial(_position_of, 1),
    "ArgMin": functools.partial(_position_of, 0),
    "GlobalAveragePool": functools.partial(_global, "mean"),
    "GlobalMaxPool": functools.partial(_global, "max"),
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "LayerNormalization": functools.partial(_row_norm, True),
    "RMSNormalization": functools.partial(_row_norm, False),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "MaxPool": functools.partial(_pool, True),
    "AveragePool": functools.partial(_pool, False),
    "Resize": _resize,
    "CumSum": _running_sum,
}
