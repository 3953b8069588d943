"""Make a batch norm that no layer has taken in a Scale, which later steps can fuse into."""

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.norms import EPSILON
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.batch_norm import BatchNorm


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace a batch norm that has constant statistics."""
    if node.op != "BatchNormalization" or node.attributes.get("training_mode") or len(node.outputs) > 1:
        return None
    x, known = rewriter.values.forms[node.inputs[0]], rewriter.values.known
    statistics = [known[name].astype(np.float64) for name in node.inputs[1:] if name in known]
    if (
        x.dtype != F32
        or not 2 <= x.ndim <= 5
        or [values.shape for values in statistics] != [x.shape[1:2]] * 4
        or not all(x.shape)
    ):
        return None
    with np.errstate(all="ignore"):
        found = BatchNorm._make([*statistics, node.attributes.get("epsilon", EPSILON)]).scale_and_shift()
        scale, shift = (rewriter.new_constant(node.name, values.astype(F32)) for values in found)
    return [Node("Scale", node.name, (node.inputs[0], scale, shift), node.outputs, {})]
