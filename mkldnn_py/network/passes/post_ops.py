"""Fuse activations and arithmetic into the layer before them."""

from mkldnn_py.layers.chain import Chain, operand_kind
from mkldnn_py.network.blueprint import Node
from mkldnn_py.network.ops.operation import F32
from mkldnn_py.network.passes.batch_norm import LAYERS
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
        layer = wiring.private_maker(source, *LAYERS)
        if (
            layer is None
            or layer.inputs[1] not in wiring.values.packed
            or (result.shape, result.dtype) != (forms[source].shape, F32)
        ):
            continue
        chain = Chain(layer.attributes.get("post_ops", ()), layer.inputs[3:])
        if operand:
            shapes = [_channels_last(layer, forms[name].shape, result.ndim) for name in (operand, source)]
            chain = chain.then_with(_ARITHMETIC[node.op], operand, operand_kind(*shapes))
        else:
            chain = chain.then(
                PostOp(node.attributes["function"], node.attributes.get("alpha", 0.0), node.attributes.get("beta", 0.0))
            )
        if len(chain.post_ops) <= _MOST_STEPS and fusable(chain.post_ops[-1:]):
            inputs = (*map(layer.input, range(3)), *chain.operands)
            return [Node(layer.op, layer.name, inputs, node.outputs, {**layer.attributes, "post_ops": chain.post_ops})]
    return None


def _channels_last(layer: Node, shape: Shape, rank: int) -> Shape:
    full = (*[1] * (rank - len(shape)), *shape)
    return full if layer.op == "Linear" else (full[0], *full[2:], full[1])
