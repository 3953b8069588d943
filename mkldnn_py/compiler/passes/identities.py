"""Drop the nodes that change nothing at these shapes."""

from mkldnn_py.compiler.passes.rewriting import Wiring
from mkldnn_py.ir.model import Node

_KEEP_ORDER = ("Identity", "Dropout", "Cast", "CastLike", "Reshape", "Flatten", "Expand")


def drop(wiring: Wiring, node: Node) -> str | None:
    """Replace a node by its input, if its result has the same elements in the same places."""
    if (
        node.op not in _KEEP_ORDER
        or not node.outputs[0]
        or any(wiring.readers[name] for name in node.outputs[1:] if name)
    ):
        return None
    before, after = wiring.values.forms[node.inputs[0]], wiring.values.forms[node.outputs[0]]
    return node.inputs[0] if (before.shape, before.dtype) == (after.shape, after.dtype) else None
