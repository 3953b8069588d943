"""Recognise softmax and its logarithm where they are written out."""

from mkldnn_py.compiler.passes.rewriting import Wiring
from mkldnn_py.ir.model import Node


def recognise(wiring: Wiring, node: Node) -> list[Node] | None:
    """Replace ``exp(d) / sum(exp(d))`` or ``d - log(sum(exp(d)))``, where ``d = x - max(x)``."""
    if node.op not in ("Div", "Sub"):
        return None
    total = node.inputs[1] if node.op == "Div" else (wiring.activation_input(node.inputs[1], "log") or [""])[0]
    summed = wiring.reduction_input(total, "ReduceSum")
    powers = summed and wiring.activation_input(summed[0], "exp")
    shift = powers and wiring.maker(powers[0], "Sub")
    if not (summed and powers and shift) or node.inputs[0] != (summed if node.op == "Div" else powers)[0]:
        return None
    x, axes = shift.inputs[0], summed[1]
    if len(axes) != 1 or wiring.reduction_input(shift.inputs[1], "ReduceMax") != (x, axes):
        return None
    return [Node("Softmax" if node.op == "Div" else "LogSoftmax", node.name, (x,), node.outputs, {"axis": axes[0]})]
