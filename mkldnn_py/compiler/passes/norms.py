"""Recognise layer norm and RMS norm where they are written out."""

from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.sizes import same_shape

_NORMS = ("LayerNormalization", "RMSNormalization")


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace the division that ends a norm by that norm, and then take its scale and its bias into it."""
    if node.op == "Div":
        return _norm(rewriter, node, *node.inputs)
    for x, other in either_order(node) if node.op in ("Mul", "Add") else ():
        if found := _with_parameter(rewriter, node, x, other):
            return found
        root = _inverted(rewriter, other) if node.op == "Mul" else None
        if root and (found := _norm(rewriter, node, x, root)):
            return found
    return None


def _inverted(rewriter: Rewriter, name: str) -> str | None:
    node = rewriter.maker(name, "Reciprocal", "Div")
    return node.inputs[-1] if node and (node.op == "Reciprocal" or rewriter.number(node.inputs[0]) == 1) else None


def _mean_of(rewriter: Rewriter, name: str) -> tuple[str, int] | None:
    """Return the value of which `name` is the mean over its last axes, and the first of those."""
    x, axes = rewriter.reduction_input(name, "ReduceMean") or ("", [])
    return (x, axes[0]) if axes and axes == list(range(axes[0], rewriter.values.forms[x].ndim)) else None


def _is_square(rewriter: Rewriter, name: str, x: str) -> bool:
    node = rewriter.maker(name, "Pow", "Mul")
    if node is None or node.inputs[0] != x:
        return False
    exponent = rewriter.values.known.get(node.inputs[1])
    return (
        node.inputs[1] == x
        if node.op == "Mul"
        else exponent is not None and exponent.size == 1 and exponent.item() == 2
    )


def _norm(rewriter: Rewriter, node: Node, x: str, divisor: str) -> list[Node] | None:
    forms, root = rewriter.values.forms, rewriter.activation_input(divisor, "sqrt")
    total = root and rewriter.maker(root[0], "Add")
    if not total or forms[x].dtype != F32 or not same_shape(forms[x].shape, forms[node.outputs[0]].shape):
        return None
    for variance, small in either_order(total):
        epsilon, mean = rewriter.number(small), _mean_of(rewriter, variance)
        if epsilon is not None and mean and _is_square(rewriter, mean[0], x):
            attributes, centring = {"axis": mean[1], "epsilon": epsilon}, rewriter.maker(x, "Sub")
            if centring and _mean_of(rewriter, centring.inputs[1]) == (centring.inputs[0], mean[1]):
                return [Node("LayerNormalization", node.name, centring.inputs[:1], node.outputs, attributes)]
            return [Node("RMSNormalization", node.name, (x,), node.outputs, attributes)]
    return None


def _with_parameter(rewriter: Rewriter, node: Node, x: str, parameter: str) -> list[Node] | None:
    norm, values = rewriter.private_maker(x, *_NORMS), rewriter.values
    if norm is None or len(norm.outputs) > 1 or parameter not in values.known:
        return None
    shape = values.forms[x].shape
    if not same_shape(values.forms[parameter].shape, shape[norm.attributes.get("axis", -1) :]):
        return None
    if node.op == "Mul" and len(norm.inputs) == 1:
        return [norm._replace(inputs=(norm.inputs[0], parameter), outputs=node.outputs)]
    if node.op == "Add" and norm.op == "LayerNormalization" and not norm.input(2):
        return [norm._replace(inputs=(norm.inputs[0], norm.input(1), parameter), outputs=node.outputs)]
    return None
