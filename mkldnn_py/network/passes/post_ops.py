"""Fuse activations and arithmetic into the layer before them."""

import numpy as np

from mkldnn_py.layers.chain import Chain, operand_kind
from mkldnn_py.network.blueprint import Node
from mkldnn_py.network.ops import PACKED
from mkldnn_py.network.ops.operation import F32, MOST_AXES
from mkldnn_py.network.passes.rewriting import Wiring, either_order
from mkldnn_py.onednn._panels import fusable
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.post_op import PostOp

_ARITHMETIC = {"Add": "add", "Sum": "add", "Mul": "mul", "Sub": "sub", "Div": "div", "PRelu": "prelu"}
_MOST_STEPS = 8


def fuse(wiring: Wiring, node: Node) -> list[Node] | None:
    """Replace a node by its layer with one more step. The layer gains the attribute `post_ops`, and their operands."""
    if node.op == "Activation":
        choices = [(node.inputs[0], "")]
    elif node.op in _ARITHMETIC and len(node.inputs) == 2:
        choices = either_order(node)[: 2 if _ARITHMETIC[node.op] in ("add", "mul") else 1]
    else:
        return None
    forms = wiring.values.forms
    result = forms[node.outputs[0]]
    for source, operand in choices:
        if (result.shape, result.dtype) == (forms[source].shape, F32):
            view = wiring.private_maker(source, "Reshape", "Transpose")
            if (
                fused := _behind_view(wiring, node, view, operand)
                if view
                else _with_step(wiring, node, source, operand)
            ):
                return fused
    return None


def _with_step(wiring: Wiring, node: Node, source: str, operand: str) -> list[Node] | None:
    layer, forms = wiring.private_maker(source, *PACKED, "Scale"), wiring.values.forms
    if layer is None or not (layer.op == "Scale" or layer.inputs[1] in wiring.values.packed):
        return None
    if not forms[layer.inputs[0]].size or max(forms[name].ndim for name in (source, layer.inputs[0])) > MOST_AXES:
        return None
    chain = Chain(layer.attributes.get("post_ops", ()), layer.inputs[3:])
    if operand:
        shapes = [_channels_last(layer, forms[name].shape, forms[source].ndim) for name in (operand, source)]
        chain = chain.then_with(_ARITHMETIC[node.op], operand, operand_kind(*shapes))
    else:
        given = node.attributes
        chain = chain.then(PostOp(given["function"], given.get("alpha", 0.0), given.get("beta", 0.0)))
    if len(chain.post_ops) > _MOST_STEPS or not fusable(chain.post_ops[-1:]):
        return None
    inputs = (*map(layer.input, range(3)), *chain.operands)
    return [Node(layer.op, layer.name, inputs, node.outputs, {**layer.attributes, "post_ops": chain.post_ops})]


def _behind_view(wiring: Wiring, node: Node, view: Node, operand: str) -> list[Node] | None:
    """Run the step before a Reshape or a Transpose of the layer's result."""
    values, source = wiring.values, view.inputs[0]
    moves = _opposite(wiring, view, operand) if operand else []
    if moves is None or not wiring.private_maker(source, *PACKED):
        return None
    left = [move for move in moves if not values.infer(move)]
    values.forms[inner := wiring.new_name(source)] = values.forms[source]
    wiring.readers[inner] = 1
    fused = _with_step(wiring, node._replace(outputs=(inner,)), source, moves[-1].outputs[0] if moves else "")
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
    return full if layer.op == "Linear" else (full[0], *full[2:], full[1])
