"""ONNX Runtime's own quantized ops, written as ONNX's between a dequantization and a quantization."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.quantized import DQ, Q
from mkldnn_py.values.dtypes import Array


class Expansion:
    """Collects the nodes that stand for one."""

    def __init__(self, node: Node, fresh: Callable[[str], str], constant: Callable[[str, Array], str]) -> None:
        self.node, self.fresh, self.constant = node, fresh, constant
        self.nodes: list[Node] = []
        self.attributes = dict(node.attributes)
        if self.attributes.pop("channels_last", 0):
            raise UnsupportedError("its channels-last form is not supported; compile the model as it was quantized")

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return its result."""
        result = self.fresh(self.node.outputs[0])
        self.nodes.append(Node(op, self.node.name, inputs, (result,), attributes))
        return result

    def floats(self, first: int, **attributes: Any) -> str:
        """Dequantize the input at a position, which its scale and its zero point follow."""
        return self.add(DQ, *map(self.node.input, range(first, first + 3)), **attributes)

    def quantized(self, x: str, first: int) -> str:
        """Quantize by the scale and the zero point from a position on."""
        if not self.node.input(first + 1):
            raise UnsupportedError("without a zero point for its result, it is not supported")
        return self.add(Q, x, self.node.input(first), self.node.input(first + 1))


def _unary(op: str, **fixed: Any) -> Callable[[Expansion], str]:
    return lambda e: e.quantized(e.add(op, e.floats(0), **fixed | e.attributes), 3)


def _binary(op: str) -> Callable[[Expansion], str]:
    return lambda e: e.quantized(e.add(op, e.floats(0), e.floats(3)), 6)


def _softmax(e: Expansion) -> str:
    flattens = int(e.attributes.get("opset", 13) < 13)
    return e.quantized(e.add("Softmax", e.floats(0), axis=e.attributes.get("axis", -1), flattens=flattens), 3)


def _concat(e: Expansion) -> str:
    return e.quantized(e.add("Concat", *map(e.floats, range(2, len(e.node.inputs), 3)), **e.attributes), 0)


def _gemm(e: Expansion) -> str:
    given, bias = e.node.input, []
    if given(6):  # of int32, in the scale of the products
        alpha = e.constant("alpha", np.array(e.attributes.get("alpha", 1), np.float32))
        scale = e.add("Mul", e.add("Mul", given(1), given(4)), alpha)
        bias = [e.add("Mul", e.add("Cast", given(6), to="float32"), scale)]
    result = e.add("Gemm", e.floats(0), e.floats(3, axis=0 if e.attributes.get("transB") else 1), *bias, **e.attributes)
    return e.quantized(result, 7) if given(7) else result


def _scaled_product(e: Expansion, x: str, scale: str, zero: str, weight: str, *others: str) -> str:
    weight_scale, weight_zero, bias = others
    sums = e.add("Cast", e.add("MatMulInteger", x, weight, zero, weight_zero), to="float32")
    result = e.add("Mul", sums, e.add("Mul", scale, weight_scale))
    return e.add("Add", result, bias) if bias else result


def _dynamic_product(e: Expansion) -> str:
    x, scale, zero = made = tuple(e.fresh(e.node.outputs[0]) for _ in range(3))
    e.nodes.append(Node("DynamicQuantizeLinear", e.node.name, (e.node.input(0),), made, {}))
    return _scaled_product(e, x, scale, zero, *map(e.node.input, range(1, 5)))


EXPANSIONS: dict[str, Callable[[Expansion], str]] = {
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
        "QLinearWhere": lambda e: e.quantized(e.add("Where", e.node.input(0), e.floats(1), e.floats(4)), 7),
        "QGemm": _gemm,
        "DynamicQuantizeMatMul": _dynamic_product,
        "MatMulIntegerToFloat": lambda e: _scaled_product(e, *map(e.node.input, (0, 2, 4, 1, 3, 5, 6))),
    }.items()
}
