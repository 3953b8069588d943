"""Let a convolution do the padding that a Pad before it does."""

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node


def absorb(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Add constant zeros around the spatial axes to a convolution's own pads."""
    pad, known = rewriter.maker(node.inputs[0], "Pad") if node.op == "Conv" else None, rewriter.values.known
    if (
        pad is None
        or pad.attributes.get("mode", "constant") != "constant"
        or pad.input(3)
        or pad.inputs[1] not in known
    ):
        return None
    if node.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or (
        pad.input(2) and rewriter.number(pad.inputs[2]) != 0
    ):
        return None
    sizes = known[pad.inputs[1]].reshape(-1).tolist()
    before, after = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    added = before[2:] + after[2:]
    own = node.attributes.get("pads") or [0] * len(added)
    if any(before[:2] + after[:2]) or min(added, default=-1) < 0 or len(own) != len(added) or min(own) < 0:
        return None
    pads = tuple(map(sum, zip(own, added, strict=True)))
    return [
        node._replace(
            inputs=(pad.inputs[0], *node.inputs[1:]), attributes={**node.attributes, "pads": pads, "auto_pad": "NOTSET"}
        )
    ]
