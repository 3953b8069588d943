"""`Affine`: the one scale and zero point of a QuantizeLinear or a DequantizeLinear."""

from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.quantized import BYTES, DQ, U8, Q, is_usual_scale


class Affine(NamedTuple):
    """A value is ``(byte - zero) * scale``."""

    scale: float
    zero: int
    dtype: np.dtype[Any]


def affine_of(rewriter: Rewriter, node: Node | None) -> Affine | None:
    """Return the constant parameters of a node between float32 and bytes."""
    if node is None or node.op not in (Q, DQ) or node.attributes.keys() & {"precision", "output_dtype"}:
        return None
    scale, zero = (rewriter.values.known.get(node.input(position)) for position in (1, 2))
    if scale is None or not is_usual_scale(scale) or zero is None or zero.size != 1 or zero.dtype not in BYTES:
        return None
    return Affine(scale.item(), zero.item(), zero.dtype)


def unsigned_affine(rewriter: Rewriter, node: Node | None) -> Affine | None:
    """Return the parameters of a node between float32 and u8."""
    found = affine_of(rewriter, node)
    return found if found is not None and found.dtype == U8 else None
