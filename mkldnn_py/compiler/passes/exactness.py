"""Find the values whose last bits can decide a result, so that no rewrite may round them in another way."""

from collections.abc import Mapping, Sequence
from typing import Any

from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops import elementwise, movement, windows

_JUMP = (*elementwise.COMPARISONS, "Sign", "Floor", "Ceil", "Mod", "Reciprocal", "ThresholdedRelu")
_JUMPING_ACTIVATIONS = ("log", "sqrt", "round", "pow")
_SQUASHING_ACTIVATIONS = ("exp", "sigmoid", "soft_relu")  # which make no exact zero of one
_KEEP_ZEROS = {*elementwise.OPS, *movement.OPS, "Gather", "Resize", *(op for op in windows.OPS if op.endswith("Pool"))}


def _decisive_inputs(node: Node, constants: Mapping[str, Any]) -> Sequence[str]:
    """Return the inputs at some of whose values, such as 0, the result jumps or has no bound on its slope."""
    if node.op == "Div":
        return node.inputs[1:]
    if node.op == "Pow":
        exponent = constants.get(node.inputs[1])
        return () if exponent is not None and exponent.size == 1 and exponent.item() >= 1 else node.inputs
    jumps = (
        node.op in _JUMP
        or node.attributes.get("function") in _JUMPING_ACTIVATIONS
        or (node.op == "Cast" and "float" not in node.attributes["to"])
    )
    return node.inputs if jumps else ()


def exact_values(nodes: Sequence[Node], constants: Mapping[str, Any]) -> set[str]:
    """Return the values that reach a comparison, a divisor or the like, element by element."""
    exact: set[str] = set()
    for node in reversed(nodes):
        exact.update(_decisive_inputs(node, constants))
        passes_on = node.op in _KEEP_ZEROS and node.attributes.get("function") not in _SQUASHING_ACTIVATIONS
        if passes_on and node.op not in ("Shape", "Size") and not exact.isdisjoint(node.outputs):
            exact.update(node.inputs)
    return exact
