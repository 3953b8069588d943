"""Ops on quantized numbers, and layers that give the sums of narrow products."""

import math
from typing import Any

import numpy as np

from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.ops import windows
from mkldnn_py.ir.ops.operation import (
    F32,
    Form,
    Formed,
    Operation,
    axis_of,
    is_float,
    per_channel,
    require,
    widened,
)
from mkldnn_py.ir.ops.products import matmul_form
from mkldnn_py.values.dtypes import Array

Q, DQ = "QuantizeLinear", "DequantizeLinear"
U8, S8, S32 = np.dtype(np.uint8), np.dtype(np.int8), np.dtype(np.int32)
BYTES = (U8, S8)


def _check_parameters(x: Formed, scale: Formed, zero: Formed | None, axis: int, block_size: int) -> None:
    require(is_float(scale.dtype) and block_size >= 0, "a scale of floats")
    require(zero is None or zero.shape == scale.shape or zero.size == 1, "one zero point, or one for each scale")
    if scale.size != 1:
        axis = axis_of(axis, x.ndim)
        blocks = (*x.shape[:axis], -(-x.shape[axis] // max(block_size, 1)), *x.shape[axis + 1 :])
        require(scale.shape == (blocks if block_size else (x.shape[axis],)), f"a scale for each part of axis {axis}")


def _spread(values: Array, x: Array, axis: int, block_size: int) -> Array:
    """Return scales or zero points so that they broadcast against `x`."""
    if values.size == 1:
        return values.reshape(())
    if block_size:
        return values.take(np.arange(x.shape[axis]) // block_size, axis)
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis_of(axis, x.ndim)))


def _saturated(values: Array, zero: Array | int, dtype: np.dtype[Any]) -> Any:
    return np.clip(np.nan_to_num(np.rint(values).astype(np.float64)) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _quantize_form(
    x: Formed, scale: Formed, zero: Formed | None = None, *, axis: int = 1, block_size: int = 0, **types: Any
) -> Form:
    _check_parameters(x, scale, zero, axis, block_size)
    dtype = element_type(types.get("output_dtype", U8.name)) if zero is None else zero.dtype
    require(dtype.kind in "iu", "a result of integers")
    return Form(x.shape, dtype)


def _quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str = U8.name,
    precision: str | None = None,
    saturate: int = 1,
) -> Any:
    divided_in = scale.dtype if precision is None else element_type(precision)
    quotient = x.astype(divided_in) / _spread(scale, x, axis, block_size).astype(divided_in)
    if zero is None:
        return _saturated(quotient, 0, element_type(output_dtype))
    return _saturated(quotient, _spread(zero, x, axis, block_size), zero.dtype)


def _dequantize_form(
    x: Formed, scale: Formed, zero: Formed | None = None, *, axis: int = 1, block_size: int = 0, **types: str
) -> Form:
    _check_parameters(x, scale, zero, axis, block_size)
    require(
        x.dtype.kind in "iu" and (zero is None or zero.dtype == x.dtype), "integers, and a zero point of their type"
    )
    return Form(x.shape, element_type(types.get("output_dtype", scale.dtype.name)))


def _dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
) -> Any:
    values = x.astype(F32) if zero is None else x.astype(F32) - _spread(zero, x, axis, block_size).astype(F32)
    return values * widened(_spread(scale, x, axis, block_size))


def _quantize_by_range(x: Array) -> tuple[Any, ...]:
    least = x.min(initial=0)
    scale = (x.max(initial=0) - least) / np.float32(255) or np.float32(1)
    scale = scale if np.isfinite(scale) else np.float32(np.nan)
    zero = _saturated(-least / scale, 0, U8)
    return _saturated(x / scale, zero, U8), scale, zero


def _quantize_by_range_form(x: Formed) -> tuple[Form, ...]:
    require(x.dtype == F32, "float32")
    return Form(x.shape, U8), Form((), F32), Form((), U8)


def _require_bytes(x: Formed, zero: Formed | None, *counts: int) -> None:
    """Check integers and their zero points, of which there is one or, if that is given, one of `counts`."""
    require(
        x.dtype in BYTES and (zero is None or zero.dtype == x.dtype), "8-bit inputs, with zero points of their type"
    )
    require(zero is None or not counts or zero.size in counts, f"a number of zero points among {counts}")


def _centred(x: Array, zero: Array | None, trailing_axes: int = 0) -> Array:
    """Return `x` less its zero points, in a type in which sums of products are exact."""
    if zero is None:
        return x.astype(np.float64)
    if zero.size == 1 or zero.ndim == 1:
        zero = zero.reshape(() if zero.size == 1 else (-1, *[1] * trailing_axes))
    return x.astype(np.float64) - zero


def _matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    return np.asarray(_centred(a, a_zero, 1) @ _centred(b, b_zero)).astype(np.int64)


def _matmul_integer_form(a: Formed, b: Formed, a_zero: Formed | None = None, b_zero: Formed | None = None) -> Form:
    _require_bytes(a, a_zero)
    _require_bytes(b, b_zero)
    return matmul_form(Form(a.shape, S32), Form(b.shape, S32))


def _matmul_of_quantized(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, scale: Array, zero: Array
) -> Any:
    factor = (a_scale[:, None] if a_scale.ndim == 1 and a_scale.size > 1 else a_scale) * b_scale / scale
    sums = _matmul_integer(a, b, a_zero, b_zero)
    return _saturated(sums * factor.astype(np.float64), zero, zero.dtype).reshape(sums.shape)


def _matmul_of_quantized_form(
    a: Formed, a_scale: Formed, a_zero: Formed, b: Formed, b_scale: Formed, b_zero: Formed, scale: Formed, zero: Formed
) -> Form:
    _require_bytes(zero, zero, 1)
    return Form(_matmul_integer_form(a, b, a_zero, b_zero).shape, zero.dtype)


def _sums_type(x: Formed, weight: Formed, x_zero: Formed | None, weight_zero: Formed | None) -> np.dtype[Any]:
    if x.dtype.name == weight.dtype.name == "bfloat16" and x_zero is None and weight_zero is None:
        return F32
    _require_bytes(x, x_zero, 1)
    _require_bytes(weight, weight_zero, 1, weight.shape[0])
    return S32


def _conv_sums(
    x: Array, weight: Array, x_zero: Array | None = None, weight_zero: Array | None = None, **geometry: Any
) -> Any:
    filters = _centred(weight, None if weight_zero is None else weight_zero.reshape(-1), weight.ndim - 1)
    sums = windows.convolve(_centred(x, x_zero), filters, **geometry)
    return sums.astype(np.int64) if x.dtype in BYTES else sums


def _conv_sums_form(
    x: Formed, weight: Formed, x_zero: Formed | None = None, weight_zero: Formed | None = None, **geometry: Any
) -> Form:
    axes = windows.layer_slides(x.shape, weight.shape, False, **geometry)
    return Form(
        (x.shape[0], weight.shape[0], *[axis.result for axis in axes]), _sums_type(x, weight, x_zero, weight_zero)
    )


def _conv_of_quantized(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    weight: Array,
    weight_scale: Array,
    weight_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    **geometry: Any,
) -> Any:
    sums = _conv_sums(x, weight, x_zero, weight_zero, **geometry)
    sums = sums if bias is None else sums + per_channel(bias, x.ndim)
    return _saturated(sums * per_channel(x_scale * weight_scale / scale, x.ndim), zero, zero.dtype)


def _conv_of_quantized_form(*inputs: Formed, **geometry: Any) -> Form:
    x, _, x_zero, weight, _, weight_zero, _, zero = inputs[:8]
    _require_bytes(zero, zero, 1)
    return Form(_conv_sums_form(x, weight, x_zero, weight_zero, **geometry).shape, zero.dtype)


def _linear_sums(x: Array, weight: Array, x_zero: Array | None = None, weight_zero: Array | None = None) -> Any:
    sums = _centred(x, x_zero) @ _centred(weight.T, None if weight_zero is None else weight_zero.reshape(-1))
    return sums.astype(np.int64) if x.dtype in BYTES else sums


def _linear_sums_form(
    x: Formed, weight: Formed, x_zero: Formed | None = None, weight_zero: Formed | None = None
) -> Form:
    outputs, inputs = weight.shape
    require(x.shape[-1:] == (inputs,), f"an input with {inputs} features")
    return Form((*x.shape[:-1], outputs), _sums_type(x, weight, x_zero, weight_zero))


def _look_up_form(x: Formed, table: Formed) -> Form:
    require(x.dtype == U8 and table.dtype in BYTES and table.shape == (256,), "bytes, and a table of 256")
    return Form(x.shape, table.dtype)


def is_usual_scale(scale: Array | None) -> bool:
    """Tell whether `scale` is one float32 that keeps the order of values, and can be divided by."""
    return scale is not None and scale.dtype == F32 and scale.size == 1 and 1e-18 < scale.item() < math.sqrt(3e38)


OPS: dict[str, Operation] = {
    "QuantizeLinear": Operation(_quantize, _quantize_form),
    "DequantizeLinear": Operation(_dequantize, _dequantize_form),
    "DynamicQuantizeLinear": Operation(_quantize_by_range, _quantize_by_range_form),
    "MatMulInteger": Operation(_matmul_integer, _matmul_integer_form),
    "QLinearMatMul": Operation(_matmul_of_quantized, _matmul_of_quantized_form),
    "ConvInteger": Operation(_conv_sums, _conv_sums_form, passed_on=windows.CONVOLVING),
    "QLinearConv": Operation(_conv_of_quantized, _conv_of_quantized_form, passed_on=windows.CONVOLVING),
    "ConvSums": Operation(_conv_sums, _conv_sums_form, passed_on=windows.CONVOLVING),
    "LinearSums": Operation(_linear_sums, _linear_sums_form),
    "LookUp": Operation(lambda x, table: table[x], _look_up_form),
}
