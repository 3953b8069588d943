"""Quantized ops."""

import itertools
from typing import Any

import numpy as np

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.lowering.elementwise import loop
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.engine.layouts import EXACT_DEPTH
from mkldnn_py.ir.ops.operation import F32, Form
from mkldnn_py.ir.ops.quantized import S8, U8, is_usual_scale
from mkldnn_py.values.views import dense

_SHIFTED = np.arange(256, dtype=U8) ^ 128


def _look_up(b: StepBuilder, forms: Forms, x: Located, table: Located) -> Located:
    x = b.compact(x)
    result = b.new(x.view._replace(offset=0), table.dtype)
    b.add(calls.look_up(x.size), x, b.in_layout(table), result)
    return result


def unsigned(b: StepBuilder, x: Located) -> Located:
    """Return s8 as u8, plus 128."""
    if x.dtype != S8:
        return x
    return _look_up(b, (), x, b.constant(_SHIFTED)) if x.known is None else b.constant(x.known.view(U8) ^ np.uint8(128))


def zero_point(b: StepBuilder, zero: Located | None, dtype: np.dtype[Any]) -> Located:
    """Return the one zero point of values of `dtype`, once they are `unsigned`."""
    return unsigned(b, b.reshaped(zero or b.constant(0, dtype), ()))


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
    result = loop("quantize", b, [Form(forms[0].shape, U8)], x, **parameters)
    return result if result is None or forms[0].dtype == U8 else _look_up(b, (), result, b.constant(_SHIFTED.view(S8)))


def _dequantize(
    b: StepBuilder, forms: Forms, x: Located, scale: Located, zero: Located | None = None, **attributes: Any
) -> Located | None:
    if forms[0].dtype != F32 or scale.dtype != F32 or scale.size != 1 or x.dtype not in (U8, S8):
        return None
    if parameters := _parameters(scale, zero, x.dtype):
        return loop("dequantize", b, forms, unsigned(b, x), **parameters)
    return b.apply("Mul", _centred(b, x, zero), b.reshaped(scale, ()))


def _centred(b: StepBuilder, x: Located, zero: Located | None) -> Located:
    """Return bytes less their one zero point, as floats."""
    values, origin = unsigned(b, x), zero_point(b, zero, x.dtype)
    return b.apply("Sub", b.apply("Cast", values, to=F32.name), b.apply("Cast", origin, to=F32.name))


def _quantize_by_range(b: StepBuilder, forms: Forms, x: Located) -> list[Located]:
    x = b.compact(x)
    results = [b.new(x.view._replace(offset=0), U8), b.new(dense(())), b.new(dense(()), U8)]
    b.add(calls.quantize_by_range(x.size), x, *results)
    return results


def _matmul_integer(
    b: StepBuilder, forms: Forms, left: Located, right: Located, *zeros: Located | None
) -> Located | None:
    """Two activations are multiplied as floats, in parts that are short enough to be exact."""
    if any(zero is not None and zero.size != 1 for zero in zeros) or right.ndim < 2:
        return None
    left, right = (_centred(b, x, zero) for x, zero in zip((left, right), (*zeros, None, None), strict=False))
    total = None
    for start in itertools.takewhile(lambda start: start < left.shape[-1], itertools.count(0, EXACT_DEPTH)):
        bounds = b.integers(start), b.integers(start + EXACT_DEPTH)
        parts = [b.apply("Slice", x, *bounds, b.integers(axis)) for x, axis in ((left, -1), (right, -2))]
        product = loop("cast", b, forms, b.apply("MatMul", *parts))
        total = product if total is None else b.apply("Add", total, product)
    return total


RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_by_range,
    "MatMulInteger": _matmul_integer,
    "LookUp": _look_up,
}
