"""What the weight of a layer's node is to be packed for."""

import math
from collections.abc import Mapping
from typing import Any

from mkldnn_py.ir.ops.windows import transposed_slides
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.role import Role, make_role

KINDS = {
    **dict.fromkeys(("Conv", "ConvSums"), "conv"),
    **dict.fromkeys(("Linear", "LinearSums", "Gemm", "MatMul", "Recur"), "linear"),
    "ConvTranspose": "conv_transpose",
}


def role_of(op: str, given: Mapping[str, Any], weight: Shape, source: Shape | None = None) -> Role:
    """Return the role of a weight, which for a linear layer is (out, in), under the attributes of its node."""
    kind, rank = KINDS[op], len(weight) - 2
    if kind == "linear":
        source = source[::-1] if source and given.get("transA") else source
        return make_role(op, kind, weight, source and (math.prod(source[:-1]), source[-1]), "read")
    pads, auto_pad = given.get("pads") or [0] * 2 * rank, given.get("auto_pad", "NOTSET")
    geometry = {
        "stride": given.get("strides", 1),
        "dilation": given.get("dilations", 1),
        "groups": given.get("group", 1),
        "output_padding": given.get("output_padding", 0),
        "padding": list(zip(pads[:rank], pads[rank:], strict=False)) if auto_pad == "NOTSET" else auto_pad.lower(),
    }
    if kind == "conv_transpose" and "output_shape" in given and source is None:
        return make_role(op, kind, weight, None, "guessed", **{**geometry, "padding": 0})
    if kind == "conv_transpose" and ("output_shape" in given or auto_pad.startswith("SAME")):
        sliding = {name: value for name, value in given.items() if name not in ("group", "kernel_shape")}
        axes = transposed_slides(source[2:] if source else (1,) * rank, weight[2:], **sliding)
        geometry["padding"] = [(axis.before, max(axis.after, 0)) for axis in axes]
        geometry["output_padding"] = [max(-axis.after, 0) for axis in axes]
    return make_role(op, kind, weight, source, "read", **geometry)
