"""Make layers on bytes of the convolutions and products that have constant 8-bit weights."""

from typing import NamedTuple

import numpy as np

from mkldnn_py.compiler.passes import constants
from mkldnn_py.compiler.passes.affine import affine_of
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32, per_channel
from mkldnn_py.ir.ops.quantized import BYTES, DQ, S8, U8
from mkldnn_py.values.dtypes import Array


class ByteWeight(NamedTuple):
    """A weight with its outputs first. It has one scale and zero point, or one for each output."""

    name: str
    zero: Array | None = None
    scale: Array | None = None


def fold_but_weights(rewriter: Rewriter, node: Node) -> list[Node] | str | None:
    """Fold constants, but leave 8-bit weights quantized."""
    values = rewriter.values.known.get(node.inputs[0]) if node.op == DQ else None
    return None if values is not None and values.dtype in BYTES and values.ndim > 1 else constants.fold(rewriter, node)


def _is_weight(values: Array | None, is_conv: bool) -> bool:
    return (
        values is not None
        and values.dtype in BYTES
        and values.size > 0
        and values.ndim in ((3, 4, 5) if is_conv else (2,))
    )


def _sums(rewriter: Rewriter, node: Node, x: str, x_zero: str, weight: ByteWeight, result: str) -> Node:
    """Return the layer, with its weight in s8."""
    name, values, zero = weight.name, rewriter.values.known[weight.name], weight.zero
    if values.dtype == U8:
        name = rewriter.derived(name, "signed", lambda unsigned: (unsigned ^ np.uint8(128)).view(S8))
        zero = (np.zeros(1, U8) if zero is None else zero).reshape(-1).view(S8) ^ np.int8(-128)
    zeros = rewriter.new_constant(f"{node.name}.zero", zero.reshape(-1)) if zero is not None and zero.any() else ""
    inputs = (x, name, x_zero, zeros)[: 4 if zeros else 3 if x_zero else 2]
    is_conv = values.ndim > 2
    return Node(
        "ConvSums" if is_conv else "LinearSums", node.name, inputs, (result,), node.attributes if is_conv else {}
    )


def scaled_layer(rewriter: Rewriter, node: Node, source: tuple[str, ...], weight: ByteWeight, bias: str) -> list[Node]:
    """Return the nodes that give the floats of `node` from its `source`: bytes, their scale and their zero point."""
    assert weight.scale is not None
    known, (x, x_scale, x_zero) = rewriter.values.known, source
    rank = known[weight.name].ndim
    sums, floats, scaled, scale = (rewriter.new_name(node.outputs[0]) for _ in range(4))
    factors = per_channel(weight.scale, rank) if weight.scale.size > 1 else weight.scale.reshape(())
    nodes = [
        _sums(rewriter, node, x, x_zero, weight, sums),
        Node("Cast", node.name, (sums,), (floats,), {"to": F32.name}),
    ]
    if x_scale in known:
        scale = rewriter.new_constant(f"{node.name}.scale", np.asarray(factors * known[x_scale].reshape(())))
    else:
        nodes.insert(
            0, Node("Mul", node.name, (x_scale, rewriter.new_constant(f"{node.name}.scale", factors)), (scale,), {})
        )
    nodes.append(Node("Mul", node.name, (floats, scale), (scaled,) if bias else node.outputs, {}))
    return [*nodes, *with_bias(rewriter, node, scaled, bias, rank)]


def with_bias(rewriter: Rewriter, node: Node, x: str, bias: str, rank: int) -> list[Node]:
    """Return the node, if there is a `bias`, that adds it to `x` to give the result of `node`."""
    if bias and rank > 2:
        bias = rewriter.new_constant(bias, per_channel(rewriter.values.known[bias], rank))
    return [Node("Add", node.name, (x, bias), node.outputs, {})] if bias else []


def behind_transpose(rewriter: Rewriter, node: Node) -> tuple[str, bool]:
    """Return the matrix of a MatMul or a Gemm, and whether that has its outputs last."""
    name, is_swapped = node.inputs[1], not node.attributes.get("transB")
    transpose = rewriter.maker(name, "Transpose")
    if transpose is not None and tuple(transpose.attributes.get("perm", (1, 0))) == (1, 0):
        return transpose.inputs[0], not is_swapped
    return name, is_swapped


def is_plain(node: Node) -> bool:
    """Tell whether a layer takes its input, its product and its bias as they are."""
    given = node.attributes
    return (
        not given.get("transA") and given.get("alpha", 1.0) == 1 and (not node.input(2) or given.get("beta", 1.0) == 1)
    )


def could_wrap(values: Array, zero: Array | None = None) -> bool:
    """Tell whether the sums of some bytes by a weight, with its outputs first, would pass 32 bits."""
    if values[0].size * 255 * 255 < 2**31:
        return False
    zeros = np.resize(0 if zero is None else zero, len(values)).astype(np.int16)
    return any(
        255 * int(np.abs(row.astype(np.int16) - own).sum()) >= 2**31 for row, own in zip(values, zeros, strict=True)
    )


def _dequantized_weight(rewriter: Rewriter, node: Node) -> ByteWeight | None:
    """Return the constant bytes that the second input of a float layer is made of."""
    known, is_conv = rewriter.values.known, node.op == "Conv"
    name, is_swapped = (node.inputs[1], False) if is_conv else behind_transpose(rewriter, node)
    maker = rewriter.maker(name, DQ)
    if maker is None or not all(name in known for name in maker.inputs if name) or maker.attributes.get("block_size"):
        return None
    values, scale, zero = known[maker.inputs[0]], known[maker.inputs[1]], known.get(maker.input(2))
    if not _is_weight(values, is_conv) or scale.dtype != F32 or "output_dtype" in maker.attributes:
        return None
    axis = maker.attributes.get("axis", 1)
    by_output = axis in (int(is_swapped), is_swapped - values.ndim) and scale.shape == (values.shape[axis],)
    if not (scale.size == 1 or by_output) or (
        zero is not None and (zero.dtype != values.dtype or zero.size not in (1, scale.size))
    ):
        return None
    return ByteWeight(rewriter.transposed(maker.inputs[0]) if is_swapped else maker.inputs[0], zero, scale)


def _of_float_layer(rewriter: Rewriter, node: Node) -> list[Node] | None:
    source, bias = rewriter.maker(node.inputs[0], DQ), node.input(2)
    if source is None or not is_plain(node) or affine_of(rewriter, source) is None:
        return None
    weight, known = _dequantized_weight(rewriter, node), rewriter.values.known
    if weight is None or (bias and (bias not in known or known[bias].shape != known[weight.name].shape[:1])):
        return None
    return (
        None
        if could_wrap(known[weight.name], weight.zero)
        else scaled_layer(rewriter, node, source.inputs, weight, bias)
    )


def _of_integer_op(rewriter: Rewriter, node: Node) -> list[Node] | None:
    known, is_conv = rewriter.values.known, node.op == "ConvInteger"
    x, name, x_zero, zero = map(node.input, range(4))
    is_single = (
        is_conv
        or not x_zero
        or (known[x_zero].size == 1 if x_zero in known else rewriter.any_maker(x_zero, "DynamicQuantizeLinear"))
    )
    if (
        not _is_weight(known.get(name), is_conv)
        or not is_single
        or (zero and (zero not in known or known[zero].dtype != known[name].dtype))
    ):
        return None
    weight = ByteWeight(name if is_conv else rewriter.transposed(name), known.get(zero))
    if could_wrap(known[weight.name], weight.zero):
        raise UnsupportedError(f"{node}: its weights are so many and so large that its sums could pass 32 bits")
    return [_sums(rewriter, node, x, x_zero, weight, node.outputs[0])]


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace an integer op, or a float one that reads dequantized bytes."""
    if node.op in ("ConvInteger", "MatMulInteger"):
        return _of_integer_op(rewriter, node)
    return _of_float_layer(rewriter, node) if node.op in ("Conv", "MatMul", "Gemm") else None
