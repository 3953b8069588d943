"""ONNX Runtime's own quantized ops, written as ONNX's between a dequantization and a quantization."""

from typing import Any

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.onnx.expansion import Expand, Expansion
from mkldnn_py.ir.ops.quantized import DQ, Q


def _floats(e: Expansion, first: int, **attributes: Any) -> str:
    """Dequantize the input at a position, which its scale and its zero point follow."""
    if e.attributes.pop("channels_last", 0):
        raise UnsupportedError("its channels-last form is not supported; compile the model as it was quantized")
    return e.add(DQ, *map(e.node.input, range(first, first + 3)), **attributes)


def _quantized(e: Expansion, x: str, first: int) -> str:
    """Quantize by the scale and the zero point from a position on."""
    if not e.node.input(first + 1):
        raise UnsupportedError("without a zero point for its result, it is not supported")
    return e.add(Q, x, e.node.input(first), e.node.input(first + 1))


def _unary(op: str, **fixed: Any) -> Expand:
    return lambda e: _quantized(e, e.add(op, _floats(e, 0), **fixed | e.attributes), 3)


def _binary(op: str) -> Expand:
    return lambda e: _quantized(e, e.add(op, _floats(e, 0), _floats(e, 3)), 6)


def _softmax(e: Expansion) -> str:
    flattens = int(e.attributes.get("opset", 13) < 13)
    return _quantized(e, e.add("Softmax", _floats(e, 0), axis=e.attributes.get("axis", -1), flattens=flattens), 3)


def _concat(e: Expansion) -> str:
    return _quantized(e, e.add("Concat", *[_floats(e, k) for k in range(2, len(e.node.inputs), 3)], **e.attributes), 0)


def _gemm(e: Expansion) -> str:
    given, bias = e.node.input, []
    if given(6):  # of int32, in the scale of the products
        alpha = np.array(e.attributes.get("alpha", 1), np.float32)
        scale = e.add("Mul", e.add("Mul", given(1), given(4)), alpha)
        bias = [e.add("Mul", e.add("Cast", given(6), to="float32"), scale)]
    result = e.add(
        "Gemm", _floats(e, 0), _floats(e, 3, axis=0 if e.attributes.get("transB") else 1), *bias, **e.attributes
    )
    return _quantized(e, result, 7) if given(7) else result


def scaled_product(e: Expansion, x: str, scale: str, zero: str, weight: str, *others: str) -> str:
    """Return the product of bytes as floats. The `others` are the weight's scale and zero point, and a bias."""
    weight_scale, weight_zero, bias = others
    sums = e.add("Cast", e.add("MatMulInteger", x, weight, zero, weight_zero), to="float32")
    result = e.add("Mul", sums, e.add("Mul", scale, weight_scale))
    return e.add("Add", result, bias) if bias else result


def _dynamic_product(e: Expansion) -> str:
    x, scale, zero = e.several(3, "DynamicQuantizeLinear", e.node.input(0))
    return scaled_product(e, x, scale, zero, *map(e.node.input, range(1, 5)))


def _product_in_blocks(e: Expansion) -> str:
    x, weight, scales, zeros, groups, bias = e.inputs(6)
    if groups:
        raise UnsupportedError("it is not supported with g_idx")
    e.refuse_attributes("weight_prepacked")
    return e.add("MatMulNBits", x, weight, scales, zeros, bias, **e.attributes)


EXPANSIONS: dict[str, Expand] = {
    f"com.microsoft.{op}": expand
    for op, expand in {
        Q: lambda e: e.add(Q, *e.node.inputs, **e.attributes),
        DQ: lambda e: e.add(DQ, *e.node.inputs, **e.attributes),
        "QLinearAdd": _binary("Add"),
        "QLinearMul": _binary("Mul"),
        "QLinearAveragePool": _unary("AveragePool"),
        "QLinearGlobalAveragePool": _unary("GlobalAveragePool"),
        "QLinearSigmoid": _unary("Activation", function="sigmoid"),
        "QLinearLeakyRelu": _unary("Activation", function="relu", alpha=0.01),
        "QLinearSoftmax": _softmax,
        "QLinearConcat": _concat,
        "QLinearWhere": lambda e: _quantized(e, e.add("Where", e.node.input(0), _floats(e, 1), _floats(e, 4)), 7),
        "QGemm": _gemm,
        "MatMulNBits": _product_in_blocks,
        "GatherBlockQuantized": lambda e: e.add("GatherBlockQuantized", *e.inputs(4), **e.attributes),
        "DynamicQuantizeMatMul": _dynamic_product,
        "MatMulIntegerToFloat": lambda e: scaled_product(e, *map(e.node.input, (0, 2, 4, 1, 3, 5, 6))),
    }.items()
}
