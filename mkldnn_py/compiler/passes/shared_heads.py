"""Let attention read keys and values that several heads share, in place of the copies that a model makes for each."""

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.movement import permutation
from mkldnn_py.ir.ops.operation import F32, with_size
from mkldnn_py.values.sizes import same, same_shape
from mkldnn_py.values.views import View, dense

_SWAP = (0, 1, 3, 2)
_MOST_MOVES = 4


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Give an Attend the keys and values from before they were repeated."""
    forms = rewriter.values.forms
    if node.op != "Attend" or any(forms[name].ndim != 4 for name in (*node.inputs[:3], *node.outputs)):
        return None
    keys, values = _before_transposing(rewriter, node.inputs[1]), _before_repeating(rewriter, node.inputs[2])
    if not keys or not values or forms[values].dtype != F32 or not same(forms[keys].shape[1], forms[values].shape[1]):
        return None
    heads = [forms[name].shape[1] for name in (*node.inputs[:3], *node.outputs)]
    if not same_shape(heads, heads[:1] * 4) or not all(all(forms[name].shape) for name in node.inputs if name):
        return None
    made: list[Node] = []
    axis = rewriter.new_constant("axis", np.array([2]))
    keys, values = (rewriter.make(made, node, "Squeeze", x, axis) for x in (keys, values))
    inputs = node.inputs[0], rewriter.make(made, node, "Transpose", keys, perm=_SWAP), values, *node.inputs[3:]
    return [*made, node._replace(inputs=inputs, attributes={**node.attributes, "shares_heads": True})]


def _before_repeating(rewriter: Rewriter, name: str) -> str | None:
    """Return the (batch, heads, 1, positions, size) whose heads `name` has several times each."""
    forms, joined = rewriter.values.forms, rewriter.maker(name, "Reshape")
    repeated = joined and rewriter.maker(joined.inputs[0], "Expand")
    if not repeated or forms[repeated.outputs[0]].ndim != 5:
        return None
    batch, heads, times, *matrix = shape = forms[repeated.outputs[0]].shape
    is_joined = same_shape(forms[name].shape, (batch, heads * times, *matrix))
    return (
        repeated.inputs[0]
        if is_joined and same_shape(forms[repeated.inputs[0]].shape, with_size(shape, 2, 1))
        else None
    )


def _before_transposing(rewriter: Rewriter, name: str) -> str | None:
    """The same for keys, which a few Reshapes and Transposes have transposed since."""
    forms, moves = rewriter.values.forms, list[Node]()
    while not (source := _before_repeating(rewriter, name)):
        if len(moves) == _MOST_MOVES or (move := rewriter.maker(name, "Reshape", "Transpose")) is None:
            return None
        moves, name = [move, *moves], move.inputs[0]
    view: View | None = dense(forms[name].shape)
    for move in moves:
        if view and move.op == "Transpose":
            view = view.transposed(permutation(len(view.shape), move.attributes.get("perm")))
        elif view:
            view = view.reshaped(forms[move.outputs[0]].shape)
    wanted = dense(forms[name].shape).transposed(_SWAP)
    return source if view and same_shape(view.shape, wanted.shape) and view.lies_like(wanted) else None
