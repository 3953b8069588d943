"""Recognise softmax and its logarithm where they are written out."""

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace ``exp(d) / sum(exp(d))`` or ``d - log(sum(exp(d)))``, where ``d = x - max(x)``."""
    if node.op not in ("Div", "Sub"):
        return None
    total = node.inputs[1] if node.op == "Div" else (rewriter.activation_input(node.inputs[1], "log") or [""])[0]
    summed = rewriter.reduction_input(total, "ReduceSum")
    powers = summed and rewriter.activation_input(summed[0], "exp")
    shift = powers and rewriter.maker(powers[0], "Sub")
    if not (summed and powers and shift) or node.inputs[0] != (summed if node.op == "Div" else powers)[0]:
        return None
    x, axes = shift.inputs[0], summed[1]
    if len(axes) != 1 or rewriter.reduction_input(shift.inputs[1], "ReduceMax") != (x, axes):
        return None
    return [Node("Softmax" if node.op == "Div" else "LogSoftmax", node.name, (x,), node.outputs, {"axis": axes[0]})]
