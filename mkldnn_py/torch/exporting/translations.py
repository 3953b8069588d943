"""Torch's ops as ONNX's, where the exporter's own form is approximate or holds at the example's size only."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18
from onnxscript.function_libs.torch_lib.ops import core as stock

Value: TypeAlias = Any  # of the graph that is being written
op: Any = opset18
aten = torch.ops.aten
_FLOAT, _DOUBLE, _INT64 = (int(kind) for kind in (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64))
_EXACT_FACTORS = (1, 2, 4, 8)  # of a resize
_PAST_ANY_AXIS = 1 << 48


def _constant(value: Any, dtype: Any = np.int64) -> Value:
    return op.Constant(value=ir.tensor(np.array(value, dtype)))


def _number_like(value: Any, x: Value) -> Value:
    return op.CastLike(value if isinstance(value, ir.Value) else _constant(value, type(value)), x)


def _log1p(x: Value) -> Value:
    """The quotient cancels the rounding of the sum."""
    one = _number_like(1, x)
    rounded = op.Add(x, one)
    kept = op.Sub(rounded, one)
    corrected = op.Where(op.Equal(kept, x), op.Log(rounded), op.Mul(op.Log(rounded), op.Div(x, kept)))
    return op.Where(op.Equal(rounded, one), x, corrected)


def _expm1(x: Value) -> Value:
    one, power = _number_like(1, x), op.Exp(x)
    near_zero = op.Mul(op.Tanh(op.Div(x, _number_like(2, x))), op.Add(power, one))
    return op.Where(op.Less(op.Abs(x), one), near_zero, op.Sub(power, one))


def _erfc(x: Value) -> Value:
    """Far out, a continued fraction takes the place of a difference that would have no digits."""
    wide, one = op.Cast(x, to=_DOUBLE), _constant(1, float)
    fraction = wide
    for term in range(12, 0, -1):
        fraction = op.Add(wide, op.Div(_constant(term / 2, float), fraction))
    tail = op.Div(op.Exp(op.Neg(op.Mul(wide, wide))), op.Mul(fraction, _constant(math.sqrt(math.pi), float)))
    return op.CastLike(op.Where(op.Greater(wide, _constant(4, float)), tail, op.Sub(one, op.Erf(wide))), x)


def _log_sigmoid(x: Value) -> Value:
    return op.Neg(op.Softplus(op.Neg(x)))


def _log_add_exp(base: float, a: Value, b: Value) -> Value:
    unit = _number_like(math.log(base), a)
    gap = op.Where(op.Equal(a, b), _number_like(0, a), op.Abs(op.Sub(a, b)))  # of equal infinities too
    return op.Add(op.Max(a, b), op.Div(op.Softplus(op.Neg(op.Mul(gap, unit))), unit))


def _remainder(a: Value, b: Any) -> Value:
    """It has the sign of the divisor."""
    b, zero = _number_like(b, a), _number_like(0, a)
    rest = op.Mod(a, b, fmod=1)
    has_other_sign = op.And(op.Not(op.Equal(rest, zero)), op.Xor(op.Less(rest, zero), op.Less(b, zero)))
    return op.Where(has_other_sign, op.Add(rest, b), rest)


def _floor_divide(a: Value, b: Any) -> Value:
    quotient = op.Div(op.Sub(a, _remainder(a, b)), _number_like(b, a))
    return op.Round(quotient) if a.dtype is not None and a.dtype.is_floating_point() else quotient


def _divide(a: Value, b: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if not a.dtype.is_floating_point():
        return op.Div(a, _number_like(b, a)) if rounding_mode else _divide(op.Cast(a, to=_FLOAT), b)
    quotient = op.Div(a, _number_like(b, a))
    return op.Mul(op.Sign(quotient), op.Floor(op.Abs(quotient))) if rounding_mode else quotient


def _floor_divide_sizes(a: Any, b: Any) -> Value:
    """ONNX's Div goes towards zero, which spoils ``-(-size // n)``."""
    a = a if isinstance(a, ir.Value) else _number_like(a, b)
    return op.Div(op.Sub(a, op.Mod(a, _number_like(b, a))), _number_like(b, a))


def _size(x: Value, axis: int) -> Value:
    return op.Squeeze(op.Shape(x, start=axis, end=axis + 1))


def _sizes(given: Any, count: int) -> list[Value]:
    """Return a value for each of a list of sizes, which come as numbers, as values, or as one value."""
    if isinstance(given, ir.Value):
        return [op.Gather(given, _constant(index)) for index in range(count)]
    return [op.Squeeze(size) if isinstance(size, ir.Value) else _constant(size) for size in given]


def _positions(count: Value) -> Value:
    return op.Range(_constant(0), count, _constant(1))


def _column(values: Value, trailing_axes: int = 1) -> Value:
    return op.Unsqueeze(values, _constant(range(-trailing_axes, 0))) if trailing_axes else values


def _adaptive_pool(count: int, is_max: bool, x: Value, output_size: Any) -> Value:
    """Each window is gathered to the length of the longest, by repeating its last position."""
    rank, one = len(x.shape), _constant(1)
    windows = (
        [_even_window(*pair) for pair in zip(x.shape[-count:], output_size, strict=True)]
        if isinstance(output_size, Sequence)
        else [0]
    )
    if all(windows) and rank == count + 2:
        return (
            op.MaxPool(x, kernel_shape=windows, strides=windows)[0]
            if is_max
            else op.AveragePool(x, kernel_shape=windows, strides=windows)
        )
    for axis, new in zip(range(rank - count, rank), _sizes(output_size, count), strict=True):
        old, results, inner = _size(x, axis), _positions(new), _constant([axis + 1])
        starts = op.Div(op.Mul(results, old), new)
        ends = op.Div(op.Sub(op.Add(op.Mul(op.Add(results, one), old), new), one), new)
        lengths = op.Sub(ends, starts)
        taps = op.Add(_column(starts), _positions(op.ReduceMax(lengths, keepdims=0)))
        gathered = op.Gather(x, op.Min(taps, _column(op.Sub(ends, one))), axis=axis)
        if is_max:
            x = op.ReduceMax(gathered, inner, keepdims=0)
        else:
            is_inside = _column(op.Less(taps, _column(ends)), rank - axis - 1)
            sums = op.ReduceSum(op.Where(is_inside, gathered, _number_like(0, x)), inner, keepdims=0)
            x = op.Div(sums, op.CastLike(_column(lengths, rank - axis - 1), x))
    return x


def _even_window(old: Any, new: Any) -> int:
    """Return the length of all windows along an axis if they are fixed and tile it, and else 0."""
    return old // new if isinstance(old, int) and isinstance(new, int) and new and old % new == 0 else 0


def _adaptive_max_pool(count: int, x: Value, output_size: Any) -> tuple[Value, Value]:
    """The indices come from an op that networks lack, so a model that reads them is refused."""
    largest = _adaptive_pool(count, True, x, output_size)
    return largest, op.NonZero(largest)


def _resized(x: Value, count: int, output_size: Any, factors: Sequence[float] | None) -> list[Value]:
    if factors is None:
        return _sizes(output_size, count)
    products = [op.Mul(op.Cast(_size(x, 2 + k), to=_DOUBLE), _constant(f, float)) for k, f in enumerate(factors)]
    return [op.Cast(op.Floor(product), to=_INT64) for product in products]


def _nearest(offset: float, x: Value, output_size: Any, scale_factors: Sequence[float] | None = None) -> Value:
    """Torch finds positions in float32, which is not always what exact arithmetic gives."""
    count = len(x.shape) - 2
    if scale_factors is not None and all(factor in _EXACT_FACTORS for factor in scale_factors):
        scales = _constant([1, 1, *scale_factors], np.float32)
        return op.Resize(x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for index, new in enumerate(_resized(x, count, output_size, scale_factors)):
        old = _size(x, 2 + index)
        step = op.Div(op.Cast(old, to=_FLOAT), op.Cast(new, to=_FLOAT))
        step = step if scale_factors is None else _constant(1 / scale_factors[index], np.float32)
        centres = op.Mul(op.Add(op.Cast(_positions(new), to=_FLOAT), _constant(offset, np.float32)), step)
        x = op.Gather(x, op.Min(op.Cast(op.Floor(centres), to=_INT64), op.Sub(old, _constant(1))), axis=2 + index)
    return x


def _linear(x: Value, output_size: Any, align_corners: bool, scale_factors: Sequence[float] | None = None) -> Value:
    """Torch works out the sizes in float64, and leaves an axis alone if its size stays."""
    count = len(x.shape) - 2
    axes, mode = list(range(2, 2 + count)), "align_corners" if align_corners else "half_pixel"
    resize = functools.partial(op.Resize, mode="linear", coordinate_transformation_mode=mode, axes=axes)
    if scale_factors is not None and all(factor in _EXACT_FACTORS for factor in scale_factors):
        return resize(x, None, _constant(scale_factors, np.float32))
    sizes = op.Concat(*map(_column, _resized(x, count, output_size, scale_factors)), axis=0)
    if scale_factors is None or align_corners:
        return resize(x, None, None, sizes)
    stays = op.Equal(sizes, op.Shape(x, start=2))
    scales = op.Where(stays, _constant(1, np.float32), _constant(scale_factors, np.float32))
    return op.Slice(resize(x, None, scales), _constant([0] * count), sizes, _constant(axes))


def _never_negative(indices: Value) -> Value:
    """ONNX counts a negative index from the end, which most of torch's ops refuse. So it is put out of range."""
    wide = op.Cast(indices, to=_INT64)
    checked = op.Where(op.Less(wide, _constant(0)), _constant(_PAST_ANY_AXIS), wide)
    checked.shape, checked.dtype = indices.shape, ir.DataType.INT64
    return checked


def _checking(place: int, translate: Any, *arguments: Any, **named: Any) -> Value:
    """Translate an op that has indices at `place` among its arguments."""
    return translate(*arguments[:place], _never_negative(arguments[place]), *arguments[place + 1 :], **named)


def _put_along(x: Value, dim: int, index: Value, source: Value, adds: bool = False) -> Value:
    return stock.aten_index_put(x, [*[None] * (dim % max(len(x.shape), 1)), index], source, adds)


def _index_add(x: Value, dim: int, index: Value, source: Value, alpha: Any = 1) -> Value:
    scaled = source if alpha == 1 else op.Mul(source, _number_like(alpha, source))
    scaled.shape = source.shape
    return _put_along(x, dim, index, scaled, adds=True)


def _index_fill(x: Value, dim: int, index: Value, value: Any) -> Value:
    """It does take negative indices, yet torch would write it as an `index_copy`."""
    filling = _number_like(value, x)
    filling.shape = ir.Shape(())
    return _put_along(x, dim, index, filling)


def _one_hot(indices: Value, num_classes: Any) -> Value:
    """The Gather refuses what is no class."""
    classes = _positions(*_sizes([num_classes], 1))
    return op.Cast(op.Equal(_column(op.Gather(classes, _never_negative(indices))), classes), to=_INT64)


def _with(function: Callable[..., Value], *leading: Any) -> Callable[..., Value]:
    """The exporter reads a function's name and signature, which `functools.partial` lacks."""
    return lambda *arguments, **named: function(*leading, *arguments, **named)


TABLE: dict[Any, Callable[..., Any]] = {
    aten.log1p.default: _log1p,
    **dict.fromkeys((aten.expm1.default, aten.special_expm1.default), _expm1),
    **dict.fromkeys((aten.erfc.default, aten.special_erfc.default), _erfc),
    aten.log_sigmoid.default: _log_sigmoid,
    aten.logaddexp.default: _with(_log_add_exp, math.e),
    aten.logaddexp2.default: _with(_log_add_exp, 2),
    **dict.fromkeys((aten.remainder.Tensor, aten.remainder.Scalar), _remainder),
    aten.floor_divide.default: _floor_divide,
    **dict.fromkeys((aten.div.Tensor_mode, aten.div.Scalar_mode), _divide),
    operator.floordiv: _floor_divide_sizes,
    **dict.fromkeys((aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec), _linear),
    aten.embedding.default: _with(_checking, 1, stock.aten_embedding),
    **dict.fromkeys(
        (aten.embedding_bag.padding_idx, aten._embedding_bag.default, aten._embedding_bag_forward_only.default),
        _with(_checking, 1, stock.aten_embedding_bag_padding_idx),
    ),
    aten.one_hot.default: _one_hot,
    aten.index_add.default: _with(_checking, 2, _index_add),
    aten.index_copy.default: _with(_checking, 2, _put_along),
    **dict.fromkeys((aten.index_fill.int_Scalar, aten.index_fill.int_Tensor), _index_fill),
    aten.index_select.default: _with(_checking, 2, stock.aten_index_select),
    aten.gather.default: _with(_checking, 2, stock.aten_gather),
    aten.scatter.src: _with(_checking, 2, stock.aten_scatter_src),
    aten.scatter.value: _with(_checking, 2, stock.aten_scatter_value),
    aten.scatter_add.default: _with(_checking, 2, stock.aten_scatter_add),
    aten.scatter_reduce.two: _with(_checking, 2, stock.aten_scatter_reduce),
}
for _count in (1, 2, 3):
    TABLE[getattr(aten, f"upsample_nearest{_count}d").vec] = _with(_nearest, 0)
    TABLE[getattr(aten, f"_upsample_nearest_exact{_count}d").vec] = _with(_nearest, 0.5)
for _count in (2, 3):
    TABLE[getattr(aten, f"_adaptive_avg_pool{_count}d").default] = _with(_adaptive_pool, _count, False)
    TABLE[getattr(aten, f"adaptive_max_pool{_count}d").default] = _with(_adaptive_max_pool, _count)


def slice_instead_of_sequences(model: ir.Model) -> None:
    """Replace each part of a sequence that a split makes by a slice of its input."""
    for node in list(model.graph):
        split = node.inputs[0].producer() if node.op_type == "SequenceAt" and node.inputs[0] else None
        if split is None or split.op_type != "SplitToSequence" or len(split.inputs) < 2:
            continue
        tape = ir.tape.Tape()

        def integers(*values: int, tape: Any = tape) -> Value:
            return tape.op("Constant", [], {"value_ints": list(values)})

        position = tape.op("Reshape", [node.inputs[1], integers(1)])
        after = tape.op("Add", [position, integers(1)])
        # One length stands for all, so the lengths are repeated until there are enough.
        lengths = tape.op("Tile", [tape.op("Reshape", [split.inputs[1], integers(-1)]), after])
        bounds = tape.op("CumSum", [tape.op("Concat", [integers(0), lengths], {"axis": 0}), integers(0)])
        start, end = (tape.op("Gather", [bounds, index]) for index in (position, after))
        part = tape.op("Slice", [split.inputs[0], start, end, integers(split.attributes.get_int("axis", 0))])
        ir.convenience.replace_nodes_and_values(model.graph, node, [node], tape.nodes, node.outputs, [part])
