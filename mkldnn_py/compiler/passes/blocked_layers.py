"""Make layers and tables on blocked weights of those that a model has quantized for float inputs."""

from typing import Any

import numpy as np

from mkldnn_py.compiler.passes import integer_layers
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.inference import failure
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops import blocked as blocked_ops
from mkldnn_py.ir.ops.operation import F32, MISTAKES
from mkldnn_py.ir.ops.quantized import BYTES, DQ
from mkldnn_py.values import blocked
from mkldnn_py.values.blocked import Blocked

_BYTE_ACTIVATIONS = 4  # the accuracy level of a MatMulNBits that allows them


class Placed:
    """A `Blocked` among the constants of a network."""

    def __init__(self, rewriter: Rewriter, name: str, matrix: Blocked) -> None:
        parts = {"": matrix.values, ".scales": matrix.scales, ".zeros": matrix.zeros}
        self._values, *self._numbers = [
            rewriter.new_constant(name + end, x) for end, x in parts.items() if x is not None
        ]
        self._attributes = {"bits": matrix.bits, "shape": matrix.shape}

    def layer(self, node: Node, bias: str, *, rounds: bool) -> Node:
        """Return the node that multiplies the first input of `node` by it, in place of that."""
        inputs = (node.inputs[0], self._values, bias, *self._numbers)
        return Node("BlockedLinear", node.name, inputs, node.outputs, self._attributes | {"rounds": int(rounds)})

    def rows(self, node: Node, indices: str) -> Node:
        """Return the node that takes rows of it, in place of `node`."""
        return Node("Rows", node.name, (indices, self._values, *self._numbers), node.outputs, self._attributes)


def _dequantized(rewriter: Rewriter, name: str, is_swapped: bool) -> Placed | None:
    """Return the matrix that a DequantizeLinear makes, or its transpose, if its blocks lie along the rows of that."""
    maker, known = rewriter.maker(name, DQ), rewriter.values.known
    if maker is None or not all(each in known for each in maker.inputs if each):
        return None
    values, scales = known[maker.inputs[0]], known[maker.inputs[1]]
    zeros = known.get(maker.input(2), np.zeros((), values.dtype))
    if values.ndim != 2 or values.dtype not in BYTES or not values.size:
        return None
    if rewriter.values.forms_of(maker)[0].dtype != F32:
        return None
    axis, block = maker.attributes.get("axis", 1) % 2, maker.attributes.get("block_size", 0)
    if is_swapped:
        values, scales, zeros, axis = values.T, scales.T, zeros.T, 1 - axis
    if scales.size == 1 or (axis == 0 and not block):
        scales, zeros, block = scales.reshape(-1, 1), zeros.reshape(-1, 1), values.shape[1]
    elif axis == 0 or not block or blocked.stored_block(block, values.shape[1]) is None:
        return None
    unsigned, zeros, bits = blocked_ops.as_unsigned(values, zeros)
    return Placed(rewriter, maker.inputs[0], blocked.from_integers(unsigned, scales, zeros, bits, block))


def _of_float_node(rewriter: Rewriter, node: Node) -> Node | None:
    if node.op == "Gather":
        table = None if node.attributes.get("axis", 0) else _dequantized(rewriter, node.inputs[0], False)
        return table.rows(node, node.inputs[1]) if table else None
    bias = rewriter.values.known.get(node.input(2))
    if not integer_layers.is_plain(node) or (node.input(2) and (bias is None or bias.ndim != 1 or bias.size == 1)):
        return None
    weight = _dequantized(rewriter, *integer_layers.behind_transpose(rewriter, node))
    return weight.layer(node, node.input(2), rounds=False) if weight else None


def _of_onnx_runtime(rewriter: Rewriter, node: Node) -> Node | None:
    is_product = node.op == "MatMulNBits"
    names = [node.input(1 if is_product else 0), node.input(2), node.input(3)]
    parts: Any = [rewriter.values.known.get(name) for name in names]
    if not all(name in rewriter.values.known for name in names if name):
        return None
    try:
        matrix = (blocked_ops.weight_of_product if is_product else blocked_ops.table_of_gather)(
            *parts, **node.attributes
        )
    except MISTAKES as error:
        raise failure(node, parts, error) from None
    placed, rounds = Placed(rewriter, names[0], matrix), node.attributes.get("accuracy_level") == _BYTE_ACTIVATIONS
    return placed.layer(node, node.input(4), rounds=rounds) if is_product else placed.rows(node, node.inputs[1])


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace a product or a Gather whose constant matrix is quantized."""
    new = None
    if node.op in ("MatMulNBits", "GatherBlockQuantized"):
        new = _of_onnx_runtime(rewriter, node)
    elif node.op in ("MatMul", "Gemm", "Gather"):
        new = _of_float_node(rewriter, node)
    return new and [new]
