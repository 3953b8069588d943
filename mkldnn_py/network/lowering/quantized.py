"""Quantized ops, and the layers on bytes and on bfloat16."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.network.lowering.builder import Rule, StepBuilder
from mkldnn_py.network.lowering.elementwise import loop
from mkldnn_py.network.ops.operation import F32, require
from mkldnn_py.network.ops.quantized import S8, S32, U8, is_usual_scale
from mkldnn_py.network.ops.windows import Slide, layer_slides
from mkldnn_py.network.steps import Buffer, Located
from mkldnn_py.onednn import _narrow, narrow
from mkldnn_py.onednn._loops import Fill
from mkldnn_py.onednn.finishing import Finishing, finishing_for
from mkldnn_py.onednn.panels import FEW_CHANNELS, PANEL
from mkldnn_py.tensor import Tensor, stored_bytes
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.views import CHANNELS_LAST, View, dense

Forms = Sequence[Array]
_EXACT_DEPTH = 2**24 // 255**2  # so many products of centred bytes add up exactly in float32
_SHIFTED = np.arange(256, dtype=U8) ^ 128


def _look_up(b: StepBuilder, forms: Forms, x: Located, table: Located) -> Located:
    x = b.compact(x)
    result = b.new(x.view._replace(offset=0), table.dtype)
    b.run("table", _narrow.LookUp(x.size), x, b.in_layout(table), result)
    return result


def _unsigned(b: StepBuilder, x: Located) -> Located:
    """Return s8 as u8, plus 128."""
    if x.dtype != S8:
        return x
    return _look_up(b, (), x, b.constant(_SHIFTED)) if x.known is None else b.constant(x.known.view(U8) ^ np.uint8(128))


def _parameters(scale: Located, zero: Located | None, dtype: np.dtype[Any]) -> dict[str, float] | None:
    """Return the scale and the zero point for a loop on u8."""
    if dtype not in (U8, S8) or not is_usual_scale(scale.known) or (zero is not None and zero.known is None):
        return None
    given: Any = scale.known, np.zeros(()) if zero is None else zero.known
    return {"alpha": given[0].item(), "beta": given[1].item() + 128 * (dtype == S8)}


def _quantize(
    b: StepBuilder, forms: Forms, x: Located, scale: Located, zero: Located | None = None, **attributes: Any
) -> Located | None:
    parameters = _parameters(scale, zero, forms[0].dtype)
    if parameters is None or x.dtype != F32 or "precision" in attributes:
        return None
    result = loop("quantize", b, [forms[0].view(U8)], x, **parameters)
    return result if result is None or forms[0].dtype == U8 else _look_up(b, (), result, b.constant(_SHIFTED.view(S8)))


def _dequantize(
    b: StepBuilder, forms: Forms, x: Located, scale: Located, zero: Located | None = None, **attributes: Any
) -> Located | None:
    if forms[0].dtype != F32 or scale.dtype != F32 or scale.size != 1 or x.dtype not in (U8, S8):
        return None
    if parameters := _parameters(scale, zero, x.dtype):
        return loop("dequantize", b, forms, _unsigned(b, x), **parameters)
    return b.apply("Mul", _centred(b, x, zero), b.reshaped(scale, ()))


def _centred(b: StepBuilder, x: Located, zero: Located | None) -> Located:
    """Return bytes less their one zero point, as floats."""
    values, origin = _unsigned(b, x), _unsigned(b, b.reshaped(zero or b.constant(0, x.dtype), ()))
    return b.apply("Sub", b.apply("Cast", values, to=F32.name), b.apply("Cast", origin, to=F32.name))


def _quantize_by_range(b: StepBuilder, forms: Forms, x: Located) -> list[Located]:
    x = b.compact(x)
    results = [b.new(x.view._replace(offset=0), U8), b.new(dense(())), b.new(dense(()), U8)]
    b.run("quantize by range", _narrow.QuantizeByRange(x.size), x, *results)
    return results


def _matmul_integer(
    b: StepBuilder, forms: Forms, left: Located, right: Located, *zeros: Located | None
) -> Located | None:
    """Two activations are multiplied as floats, in parts that are short enough to be exact."""
    if any(zero is not None and zero.size != 1 for zero in zeros) or right.ndim < 2:
        return None
    left, right = (_centred(b, x, zero) for x, zero in zip((left, right), (*zeros, None, None), strict=False))
    total = None
    for start in range(0, left.shape[-1], _EXACT_DEPTH):
        bounds = b.integers(start), b.integers(start + _EXACT_DEPTH)
        parts = [b.apply("Slice", x, *bounds, b.integers(axis)) for x, axis in ((left, -1), (right, -2))]
        product = loop("whole", b, forms, b.apply("MatMul", *parts))
        total = product if total is None else b.apply("Add", total, product)
    return total


def _in_words(b: StepBuilder, x: Located, zero: Located, groups: int, axes: list[Slide]) -> tuple[Located, list[Slide]]:
    """Return `x` channels-last with whole words in each group, and the axes with the padding that is left.

    An input with few channels gets its padding here, so that a row of the kernel reads one run of it.
    """
    batch, inputs, in_word = x.shape[0], x.shape[1] // groups, narrow.WORD // x.dtype.itemsize
    whole = -(-inputs // in_word) * in_word
    pads = [(axis.before, axis.after) if x.shape[1] < FEW_CHANNELS else (0, 0) for axis in axes]
    if whole == inputs and not any(map(any, pads)):
        return b.in_layout(x, CHANNELS_LAST), axes
    sizes = [axis.size + sum(pair) for axis, pair in zip(axes, pads, strict=True)]
    padded = b.new(dense((batch, groups * whole, *sizes), CHANNELS_LAST), x.dtype)
    if zero.known is None:
        b.copy(zero.seen_as(zero.view.broadcast(padded.shape)), padded)
    else:
        b.run("fill", Fill(padded.buffer.nbytes, zero.known.tobytes()), padded)
    inside = padded.view.window((0, 0, *[before for before, _ in pads]), (batch, groups * whole, *x.shape[2:]))

    def by_groups(view: View, pitch: int) -> View:
        strides = (view.strides[0], pitch * view.strides[1], *view.strides[1:])
        return View((batch, groups, inputs, *x.shape[2:]), strides, view.offset)

    b.copy(x.seen_as(by_groups(x.view, inputs)), padded.seen_as(by_groups(inside, whole)))
    left = zip(axes, sizes, pads, strict=True)
    return padded, [axis._replace(size=size, before=axis.before - before) for axis, size, (before, _) in left]


def _depthwise_panels(weight: Array, zeros: Array) -> Array:
    centred = weight.reshape(len(weight), -1).astype(F32) - zeros[:, None]
    padded = np.pad(centred, ((0, -len(weight) % PANEL), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, PANEL, centred.shape[1]).swapaxes(1, 2))


def _layer(
    b: StepBuilder,
    shape: Shape,
    dtype: np.dtype[Any],
    groups: int,
    axes: list[Slide],
    inputs: Sequence[Any],
    post_ops: tuple[PostOp, ...],
) -> Located:
    """`inputs` are the source, the weight, their zero points, and the operands of the post-ops."""
    (x, weight), (zero, weight_zero) = inputs[:2], (*inputs[2:4], None, None)[:2]
    finishing = Finishing(S32.name) if dtype == S32 else finishing_for(post_ops)
    require(weight_zero is None or weight_zero.known is not None, "constant zero points for its weight")
    assert finishing is not None
    b.step.fused = tuple(step.name for step in post_ops)
    x, zero = _unsigned(b, x), _unsigned(b, b.reshaped(zero or b.constant(0, x.dtype), ()))
    zeros = np.resize(np.zeros(1, S8) if weight_zero is None else weight_zero.known, shape[1])
    view = dense(shape, CHANNELS_LAST)
    result, pitch = b.map_for(shape, dtype) if axes else (b.new(view, dtype), shape[1])
    kinds = [step.operand for step in post_ops if step.operand is not None]
    operands = [
        b.like(b.reshaped(other, shape), view) if kind == "full" else b.in_layout(other)
        for other, kind in zip(inputs[4:], kinds, strict=True)
    ]
    if not isinstance(weight, Tensor):
        (x, source_pitch), stored = b.with_pitch(x), b.constant(_depthwise_panels(weight.known, zeros))
        steps: list[Shape] = [axis[:6] for axis in axes]
        depthwise = _narrow.NarrowDepthwise((shape[0], groups, 1, 1), steps, (source_pitch, pitch), finishing)
        b.run("int8:depthwise", depthwise, x, stored, zero, zero, zero, result, *operands)
        return result
    is_bfloat, data = weight.dtype.name == "bfloat16", stored_bytes(weight)
    require(
        weight.dtype != U8 and weight.desc == narrow.narrow_layout(weight.shape, groups, weight.data_type),
        "its weights as compiling gives them",
    )
    x, axes = _in_words(b, x, zero, groups, axes)
    words = x.shape[1] * x.dtype.itemsize // narrow.WORD
    channels = (shape[0], groups, words // groups, shape[1] // groups)
    routine = _narrow.NarrowConvolution(
        channels, [axis[:6] for axis in axes], (words, pitch), finishing, is_bfloat, bool(zeros.any())
    )
    survey = data if is_bfloat else narrow.survey(weight, data)
    kernel = f"{'bf16' if is_bfloat else 'int8'}:{'direct' if math.prod(weight.shape[2:]) > 1 else 'product'}"
    b.run(
        f"{kernel}:amx" if routine.uses_amx else kernel,
        routine,
        x,
        Buffer(data.nbytes, data),
        Buffer(survey.nbytes, survey),
        zero,
        b.constant(zeros),
        result,
        *operands,
    )
    return result


def _convolution(
    b: StepBuilder, forms: Forms, *inputs: Any, post_ops: tuple[PostOp, ...] = (), **geometry: Any
) -> Located | None:
    (x, weight), groups = inputs[:2], geometry.get("group", 1)
    if not isinstance(weight, Tensor) and not narrow.is_depthwise(weight.known, groups):
        return None
    axes = layer_slides(x.shape, weight.shape, False, **geometry)
    return _layer(b, forms[0].shape, forms[0].dtype, groups, axes, inputs, post_ops)


def _linear(
    b: StepBuilder, forms: Forms, x: Located, *others: Any, post_ops: tuple[PostOp, ...] = ()
) -> Located | None:
    if not isinstance(weight := others[0], Tensor):
        return None
    outputs, inputs = weight.shape
    shape = (x.size // inputs, outputs)
    result = _layer(b, shape, forms[0].dtype, 1, [], (b.reshaped(x, (shape[0], inputs)), *others), post_ops)
    return b.reshaped(result, forms[0].shape)


RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_by_range,
    "MatMulInteger": _matmul_integer,
    "ConvSums": _convolution,
    "LinearSums": _linear,
    "LookUp": _look_up,
}
