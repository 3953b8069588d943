"""Fuse activations and arithmetic into the layer before them."""

import numpy as np

from mkldnn_py.layers.chain import Chain, operand_kind
from mkldnn_py.network.blueprint import Node
from mkldnn_py.network.ops import FLOAT_LAYERS
from mkldnn_py.network.ops.operation import F32, MOST_AXES
from mkldnn_py.network.passes.rewriting import Wiring, either_order
from mkldnn_py.onednn._panels import fusable
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.post_op import PostOp

_ARITHMETIC = {"Add": "add", "Sum": "add", "Mul": "mul", "Sub": "sub", "Div": "div", "PRelu": "prelu"}
_MOST_STEPS = 8


def choices(node: Node) -> list[tuple[str, str]]:
    """Return the ways to see a node as a step: the value that it follows, and its operand if it has one."""
    if node.op in _ARITHMETIC and len(node.inputs) == 2:
        return either_order(node)[: 2 if _ARITHMETIC[node.op] in ("add", "mul") else 1]
    return [(node.inputs[0], "")] if node.op == "Activation" else []


def with_step(wiring: Wiring, layer: Node, chain: Chain, node: Node, source: str, operand: str) -> Chain:
    """Return the `chain` of a layer, followed by the step that `node` is."""
    forms, given = wiring.values.forms, node.attributes
    if not operand:
        return chain.then(PostOp(given["function"], given.get("alpha", 0.0), given.get("beta", 0.0)))
    shapes = [_channels_last(layer, forms[name].shape, forms[source].ndim) for name in (operand, source)]
    return chain.then_with(_ARITHMETIC[node.op], operand, operand_kind(*shapes))


def fuse(wiring: Wiring, node: Node) -> list[Node] | None:
    """Replace a node by its layer with one more step. The layer gains the attribute `post_ops`, and their operands."""
    forms = wiring.values.forms
    for source, operand in choices(node):
        result = forms[node.outputs[0]]
        if (result.shape, result.dtype) == (forms[source].shape, F32):
            view = wiring.private_maker(source, "Reshape", "Transpose")
            if fused := _behind_view(wiring, node, view, operand) if view else _in_layer(wiring, node, source, operand):
                return fused
    return None


def _in_layer(wiring: Wiring, node: Node, source: str, operand: str) -> list[Node] | None:
    layer, forms = wiring.private_maker(source, *FLOAT_LAYERS, "Scale"), wiring.values.forms
    if layer is None or not (layer.op == "Scale" or layer.inputs[1] in wiring.values.packed):
        return None
    if not forms[layer.inputs[0]].size or max(forms[name].ndim for name in (source, layer.inputs[0])) > MOST_AXES:
        return None
    chain = with_step(
        wiring, layer, Chain(layer.attributes.get("post_ops", ()), layer.inputs[3:]), node, source, operand
    )
    if len(chain.post_ops) > _MOST_STEPS or not fusable(chain.post_ops[-1:]):
        return None
    inputs = (*map(layer.input, range(3)), *chain.operands)
    return [Node(layer.op, layer.name, inputs, node.outputs, {**layer.attributes, "post_ops": chain.post_ops})]


def _behind_view(wiring: Wiring, node: Node, view: Node, operand: str) -> list[Node] | None:
    """Run the step before a Reshape or a Transpose of the layer's result."""
    values, source = wiring.values, view.inputs[0]
    moves = _opposite(wiring, view, operand) if operand else []
    if moves is None or not wiring.private_maker(source, *FLOAT_LAYERS):
        return None
    left = [move for move in moves if not values.infer(move)]
    values.forms[inner := wiring.new_name(source)] = values.forms[source]
    wiring.readers[inner] = 1
    fused = _in_layer(wiring, node._replace(outputs=(inner,)), source, moves[-1].outputs[0] if moves else "")
    return fused and [*left, *fused, view._replace(inputs=(inner, *view.inputs[1:]), outputs=node.outputs)]


def _opposite(wiring: Wiring, view: Node, operand: str) -> list[Node] | None:
    """Return nodes that make an operand of the view's result one of its input."""
    shape, before, after = (wiring.values.forms[name].shape for name in (operand, view.inputs[0], view.outputs[0]))
    if view.op == "Reshape" and shape != after:
        return None
    sizes = np.array(before if view.op == "Reshape" else (1,) * (len(after) - len(shape)) + shape, np.int64)
    name = wiring.new_name(operand)
    reshape = Node("Reshape", view.name, (operand, wiring.new_constant("shape", sizes)), (name,), {"allowzero": 1})
    if view.op == "Reshape":
        return [reshape]
    order = [axis % len(after) for axis in view.attributes.get("perm") or range(len(after))[::-1]]
    return [
        reshape,
        Node("Transpose", view.name, (name,), (wiring.new_name(operand),), {"perm": np.argsort(order).tolist()}),
    ]


def _channels_last(layer: Node, shape: Shape, rank: int) -> Shape:
    full = (*[1] * (rank - len(shape)), *shape)
    return full if layer.op in ("Linear", "LinearSums") else (full[0], *full[2:], full[1])
