"""Fuse conversions, activations and arithmetic into a layer on bytes or on bfloat16."""

from mkldnn_py.layers.chain import Chain
from mkldnn_py.network.blueprint import Node
from mkldnn_py.network.ops import NARROW
from mkldnn_py.network.ops.operation import F32, MOST_AXES
from mkldnn_py.network.ops.quantized import S32
from mkldnn_py.network.passes import post_ops
from mkldnn_py.network.passes.affine import DQ, Q, unsigned_affine
from mkldnn_py.network.passes.rewriting import Wiring
from mkldnn_py.onednn import finishing, narrow
from mkldnn_py.values.post_op import ADD, PostOp

_FIRST_OPERAND = 4
_MOST_STEPS = 12


def fuse(wiring: Wiring, node: Node) -> list[Node] | None:
    """Replace a node by its layer with one more step. The layer gains the attribute `post_ops`, and their operands."""
    forms = wiring.values.forms
    if node.op in (Q, "Cast"):
        return _with_conversion(wiring, node)
    for source, operand in post_ops.choices(node):
        found = _layer_of(wiring, source)
        if found is None or (forms[source].shape, forms[source].dtype) != (forms[node.outputs[0]].shape, F32):
            continue
        layer, chain = found
        longer = post_ops.with_step(wiring, layer, chain, node, source, operand)
        narrow_residual = _narrow_residual(wiring, chain, operand) if longer.post_ops[-1] == ADD else None
        for candidate in filter(None, (narrow_residual, longer)):
            if fused := _replaced(layer, candidate, node):
                return fused
    return None


def _layer_of(wiring: Wiring, name: str) -> tuple[Node, Chain] | None:
    """Return the layer that makes a value for one reader alone, and the steps that it takes to give it."""
    values = wiring.values
    back = wiring.private_maker(name, DQ)
    layer = wiring.private_maker(name if back is None else back.inputs[0], *NARROW)
    if layer is None:
        return None
    x, weight = layer.inputs[:2]
    is_native = weight in values.packed or narrow.is_depthwise(
        values.known.get(weight), layer.attributes.get("group", 1)
    )
    if not is_native or not values.forms[x].size or values.forms[x].ndim > MOST_AXES:
        return None
    steps: tuple[PostOp, ...] = layer.attributes.get("post_ops", ())
    if back is not None:
        affine = unsigned_affine(wiring, back)
        if affine is None or steps[-1:] != (PostOp(finishing.QUANTIZE, affine.scale, affine.zero),):
            return None
        steps = (*steps[:-1], steps[-1]._replace(name=finishing.REQUANTIZE))
    return layer, Chain(steps, layer.inputs[_FIRST_OPERAND:])


def _with_conversion(wiring: Wiring, node: Node) -> list[Node] | None:
    if (found := _layer_of(wiring, node.inputs[0])) is None:
        return None
    (layer, chain), before, after = (
        found,
        *(wiring.values.forms[name].dtype for name in (node.inputs[0], *node.outputs)),
    )
    if node.op == "Cast" and (before, after) == (S32, F32):
        return _replaced(layer, chain, node)
    if node.op == "Cast" and (before, after.name) == (F32, "bfloat16"):
        return _replaced(layer, chain.then(PostOp(finishing.TO_BFLOAT)), node)
    if before == F32 and (affine := unsigned_affine(wiring, node)):
        return _replaced(layer, chain.then(PostOp(finishing.QUANTIZE, affine.scale, affine.zero)), node)
    return None


def _narrow_residual(wiring: Wiring, chain: Chain, operand: str) -> Chain | None:
    """Return the chain that adds `operand` from the bytes or the bfloat16 that it is made of."""
    maker = wiring.maker(operand, DQ, "Cast")
    if maker is None:
        return None
    if affine := unsigned_affine(wiring, maker):
        step = PostOp(finishing.ADD_QUANTIZED, affine.scale, affine.zero, "full")
    elif wiring.values.forms[maker.inputs[0]].dtype.name == "bfloat16":
        step = PostOp(finishing.ADD_BFLOAT, operand="full")
    else:
        return None
    return chain.followed_by(Chain((step,), maker.inputs[:1]))


def _replaced(layer: Node, chain: Chain, node: Node) -> list[Node] | None:
    if len(chain.post_ops) > _MOST_STEPS or finishing.finishing_for(chain.post_ops) is None:
        return None
    inputs = (*map(layer.input, range(_FIRST_OPERAND)), *chain.operands)
    return [Node(layer.op, layer.name, inputs, node.outputs, {**layer.attributes, "post_ops": chain.post_ops})]
