"""Drop the nodes that change nothing at these shapes."""

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.values.sizes import same_shape

_KEEP_ORDER = ("Identity", "Dropout", "Cast", "CastLike", "Reshape", "Flatten", "Expand", "Slice", "Last")


def drop(rewriter: Rewriter, node: Node) -> str | None:
    """Replace a node by its input, if its result has the same elements in the same places."""
    if (
        node.op not in _KEEP_ORDER
        or not node.outputs[0]
        or any(rewriter.readers[name] for name in node.outputs[1:] if name)
    ):
        return None
    if node.op == "Slice" and node.input(4) and not np.all(rewriter.values.known.get(node.inputs[4], -1) > np.int64(0)):
        return None
    before, after = rewriter.values.forms[node.inputs[0]], rewriter.values.forms[node.outputs[0]]
    return node.inputs[0] if before.dtype == after.dtype and same_shape(before.shape, after.shape) else None
