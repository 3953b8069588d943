"""Recognise rotary positions where they are written out: ``x * cos + concat(-second half, first half) * sin``."""

from typing import Any

from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.movement import sliced
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.sizes import same, same_shape
from mkldnn_py.values.views import dense


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace the sum by a Rotate."""
    forms = rewriter.values.forms
    if node.op != "Add" or forms[node.outputs[0]].dtype != F32:
        return None
    shape = forms[node.outputs[0]].shape
    for names in either_order(node):
        plain, turned = (rewriter.private_maker(name, "Mul") for name in names)
        for swapped, sin in either_order(turned) if plain and turned else ():
            for x, cos in either_order(plain) if plain else ():
                fits = all(same_shape(forms[table].shape[-1:], shape[-1:]) for table in (cos, sin))
                if fits and same_shape(forms[x].shape, shape) and _swaps_halves(rewriter, swapped, x):
                    return [Node("Rotate", node.name, (x, cos, sin), node.outputs, {})]
    return None


def _swaps_halves(rewriter: Rewriter, name: str, x: str) -> bool:
    joined, shape = rewriter.maker(name, "Concat"), rewriter.values.forms[x].shape
    if joined is None or len(joined.inputs) != 2 or (joined.attributes["axis"] + 1) % max(len(shape), 1):
        return False
    negated = rewriter.maker(joined.inputs[0], "Neg")
    if negated is None or not isinstance(shape[-1], int) or shape[-1] % 2:
        return False
    return _is_half(rewriter, negated.inputs[0], x, 1) and _is_half(rewriter, joined.inputs[1], x, 0)


def _is_half(rewriter: Rewriter, name: str, x: str, which: int) -> bool:
    forms: Any = rewriter.values.forms
    *outer, length = forms[x].shape
    if not same_shape(forms[name].shape, (*outer, length // 2)):
        return False
    if split := rewriter.any_maker(name, "Split"):
        return split.inputs[0] == x and len(split.outputs) == 2 and split.outputs[which] == name
    node, whole = rewriter.maker(name, "Slice"), dense(forms[x].shape)
    if node is None or node.inputs[0] != x:
        return False
    bounds: Any = [forms[each] if each else None for each in node.inputs[1:]]
    part = sliced(whole, *bounds)
    return part.lies_like(whole) and same(part.offset, which * length // 2)
