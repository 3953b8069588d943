"""Fuse activations, arithmetic and conversions into the epilogue of the layer before them."""

import numpy as np

from mkldnn_py.compiler.passes.affine import unsigned_affine
from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.engine import epilogue
from mkldnn_py.engine.layouts import is_depthwise_of_bytes
from mkldnn_py.ir import symbolic
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops import FLOAT_LAYERS, NARROW
from mkldnn_py.ir.ops.movement import permutation
from mkldnn_py.ir.ops.operation import F32, MOST_AXES, is_float
from mkldnn_py.ir.ops.quantized import DQ, S32, Q
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.post_op import ADD, Chain, PostOp, operand_kind
from mkldnn_py.values.sizes import magnitude, same_shape

_ARITHMETIC = {"Add": "add", "Sum": "add", "Mul": "mul", "Sub": "sub", "Div": "div", "PRelu": "prelu"}
_MOST_STEPS = 12
_ON_ANY_CONSTANTS = ("Scale", "BlockedLinear")
_MAKING_NAN = ("sqrt", "log", "pow", "div", "exp")


def fuse(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace a node by its layer with one more step. The layer gains the attribute `post_ops`, and their operands."""
    if node.op in (Q, "Cast"):
        return _with_conversion(rewriter, node)
    forms = rewriter.values.forms
    for source, operand in _choices(node):
        if forms[source].dtype == F32 and same_shape(forms[source].shape, forms[node.outputs[0]].shape):
            view = rewriter.private_maker(source, "Reshape", "Transpose")
            if (
                fused := _behind_view(rewriter, node, view, operand)
                if view
                else _in_layer(rewriter, node, source, operand)
            ):
                return fused
    return None


def _choices(node: Node) -> list[tuple[str, str]]:
    """Return the ways to see a node as a step: the value that it follows, and its operand if it has one."""
    if node.op in _ARITHMETIC and len(node.inputs) == 2:
        return either_order(node)[: 2 if _ARITHMETIC[node.op] in ("add", "mul") else 1]
    return [(node.inputs[0], "")] if node.op == "Activation" else []


def first_operand(layer: Node) -> int:
    """Return where the operands of its steps begin among a layer's inputs."""
    return 5 if layer.op == "BlockedLinear" else 4 if layer.op in NARROW else 3


def _layer_of(rewriter: Rewriter, name: str) -> tuple[Node, Chain] | None:
    """Return the layer that makes a value for one reader alone, and the steps that it takes to give it."""
    values, back = rewriter.values, rewriter.private_maker(name, DQ)
    layer = rewriter.private_maker(name if back is None else back.inputs[0], *FLOAT_LAYERS, *NARROW, *_ON_ANY_CONSTANTS)
    if layer is None:
        return None
    (x, weight), groups = layer.inputs[:2], layer.attributes.get("group", 1)
    is_native = (
        weight in values.packed
        or layer.op in _ON_ANY_CONSTANTS
        or is_depthwise_of_bytes(values.known.get(weight), groups)
    )
    has_lanes = layer.op not in ("Conv", "ConvTranspose") or _fills_lanes(
        layer, values.forms[layer.outputs[0]].shape[1]
    )
    if not is_native or not has_lanes or not all(values.forms[x].shape) or values.forms[x].ndim > MOST_AXES:
        return None
    steps: tuple[PostOp, ...] = layer.attributes.get("post_ops", ())
    if back is not None:
        affine = unsigned_affine(rewriter, back)
        if affine is None or steps[-1:] != (PostOp(epilogue.QUANTIZE, affine.scale, affine.zero),):
            return None
        steps = (*steps[:-1], steps[-1]._replace(name=epilogue.REQUANTIZE))
    return layer, Chain(steps, layer.inputs[first_operand(layer) :])


def _fills_lanes(layer: Node, channels: int) -> bool:
    """An epilogue's lanes go along the channels. For very few, a step of its own is quicker."""
    return magnitude(channels) > (4 if layer.op == "ConvTranspose" else 1)


def _replaced(layer: Node, chain: Chain, node: Node) -> list[Node] | None:
    if len(chain.post_ops) > _MOST_STEPS or epilogue.epilogue_for(chain.post_ops) is None:
        return None
    inputs = (*map(layer.input, range(first_operand(layer))), *chain.operands)
    return [Node(layer.op, layer.name, inputs, node.outputs, {**layer.attributes, "post_ops": chain.post_ops})]


def _in_layer(rewriter: Rewriter, node: Node, source: str, operand: str) -> list[Node] | None:
    if (found := _layer_of(rewriter, source)) is None:
        return None
    (layer, chain), forms, given = found, rewriter.values.forms, node.attributes
    if not operand:
        step = PostOp(given["function"], given.get("alpha", 0.0), given.get("beta", 0.0))
        return _replaced(layer, chain.then(step), node)
    shapes = [_channels_last(layer, forms[name].shape, forms[source].ndim) for name in (operand, source)]
    longer = chain.then_with(_ARITHMETIC[node.op], operand, operand_kind(*shapes))
    narrow = _narrow_residual(rewriter, chain, operand) if layer.op in NARROW and longer.post_ops[-1] == ADD else None
    return (narrow and _replaced(layer, narrow, node)) or _replaced(layer, longer, node)


def _with_conversion(rewriter: Rewriter, node: Node) -> list[Node] | None:
    found = _layer_of(rewriter, node.inputs[0])
    if found is None or found[0].op not in NARROW:
        return None
    layer, chain = found
    before, after = (rewriter.values.forms[name].dtype for name in (node.inputs[0], *node.outputs))
    if node.op == "Cast" and (before, after) == (S32, F32):
        return _replaced(layer, chain, node)
    if node.op == "Cast" and (before, after.name) == (F32, "bfloat16"):
        return _replaced(layer, chain.then(PostOp(epilogue.TO_BFLOAT)), node)
    if before == F32 and not _could_hold_nan(rewriter, layer, chain) and (affine := unsigned_affine(rewriter, node)):
        return _replaced(layer, chain.then(PostOp(epilogue.QUANTIZE, affine.scale, affine.zero)), node)
    return None


def _could_hold_nan(rewriter: Rewriter, layer: Node, chain: Chain) -> bool:
    """An epilogue would quantize NaN without a word. A step of its own looks for it."""
    values = rewriter.values
    floats = [
        x for x in (layer.inputs[0], *chain.operands) if is_float(values.forms[x].dtype) and x not in values.known
    ]
    return bool(floats) or any(step.name in _MAKING_NAN for step in chain.post_ops)


def _narrow_residual(rewriter: Rewriter, chain: Chain, operand: str) -> Chain | None:
    """Return the chain that adds `operand` from the bytes or the bfloat16 that it is made of."""
    maker = rewriter.maker(operand, DQ, "Cast")
    if maker is None:
        return None
    if affine := unsigned_affine(rewriter, maker):
        step = PostOp(epilogue.ADD_QUANTIZED, affine.scale, affine.zero, "full")
    elif rewriter.values.forms[maker.inputs[0]].dtype.name == "bfloat16":
        step = PostOp(epilogue.ADD_BFLOAT, operand="full")
    else:
        return None
    return chain.followed_by(Chain((step,), maker.inputs[:1]))


def _behind_view(rewriter: Rewriter, node: Node, view: Node, operand: str) -> list[Node] | None:
    """Run the step before a Reshape or a Transpose of the layer's result."""
    values, source = rewriter.values, view.inputs[0]
    moves = _opposite(rewriter, view, operand) if operand else []
    if moves is None or not rewriter.private_maker(source, *FLOAT_LAYERS, "BlockedLinear"):
        return None
    left = [move for move in moves if not values.infer(move)]
    values.forms[inner := rewriter.new_name(source)] = values.forms[source]
    rewriter.readers[inner] = 1
    fused = _in_layer(rewriter, node._replace(outputs=(inner,)), source, moves[-1].outputs[0] if moves else "")
    return fused and [*left, *fused, view._replace(inputs=(inner, *view.inputs[1:]), outputs=node.outputs)]


def _opposite(rewriter: Rewriter, view: Node, operand: str) -> list[Node] | None:
    """Return nodes that make an operand of the view's result one of its input."""
    shape, before, after = (rewriter.values.forms[name].shape for name in (operand, view.inputs[0], view.outputs[0]))
    if view.op == "Reshape" and not same_shape(shape, after):
        return None
    listed = before if view.op == "Reshape" else (1,) * (len(after) - len(shape)) + shape
    sizes = symbolic.value_of(listed, [len(listed)])
    name = rewriter.new_name(operand)
    reshape = Node("Reshape", view.name, (operand, rewriter.new_constant("shape", sizes)), (name,), {"allowzero": 1})
    if view.op == "Reshape":
        return [reshape]
    order = permutation(len(after), view.attributes.get("perm"))
    return [
        reshape,
        Node("Transpose", view.name, (name,), (rewriter.new_name(operand),), {"perm": np.argsort(order).tolist()}),
    ]


def _channels_last(layer: Node, shape: Shape, rank: int) -> Shape:
    full = (*[1] * (rank - len(shape)), *shape)
    return full if layer.op in ("Linear", "LinearSums", "BlockedLinear") else (full[0], *full[2:], full[1])
