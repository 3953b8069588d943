"""Make a depthwise convolution of one that gives a few outputs for each of its input channels."""

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32

_MOST_TIMES = 4


def repeat_channels(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Repeat each channel of its input, where a panel for each group would mostly hold padding."""
    weight, groups = rewriter.values.known.get(node.input(1)), node.attributes.get("group", 1)
    if node.op != "Conv" or weight is None or weight.dtype != F32 or weight.shape[1:2] != (1,) or groups < 2:
        return None
    times, rest = divmod(len(weight), groups)
    if rest or not 1 < times <= _MOST_TIMES:
        return None
    picks, repeated = (
        rewriter.new_constant("channels", np.arange(groups).repeat(times)),
        rewriter.new_name(node.inputs[0]),
    )
    checked = rewriter.new_name(node.inputs[0])  # a Split in one refuses any other number of channels
    return [
        Node(
            "Split",
            node.name,
            (node.inputs[0], rewriter.new_constant("channels", np.array([groups]))),
            (checked,),
            {"axis": 1, "outputs": 1},
        ),
        Node("Gather", node.name, (checked, picks), (repeated,), {"axis": 1}),
        node._replace(inputs=(repeated, *node.inputs[1:]), attributes={**node.attributes, "group": len(weight)}),
    ]
