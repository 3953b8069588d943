"""Recognise attention: two products with a scale, a mask and a softmax between them."""

import math

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.sizes import same_shape


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace the second product by an Attend."""
    forms = rewriter.values.forms
    if node.op != "MatMul" or forms[node.outputs[0]].dtype != F32:
        return None
    guarded = _without_nan_guard(rewriter, node.inputs[0])
    softmax = rewriter.maker(guarded, "Softmax") if guarded else rewriter.private_maker(node.inputs[0], "Softmax")
    if softmax is None or (softmax.attributes.get("axis", -1) + 1) % forms[softmax.inputs[0]].ndim:
        return None
    for masked, mask, made in _maskings(rewriter, softmax.inputs[0]):
        softcap, scale, scores = _uncapped(rewriter, masked)
        product = rewriter.private_maker(scores, "MatMul")
        if product is None or not same_shape(forms[scores].shape, forms[softmax.inputs[0]].shape):
            continue
        (query_scale, query), (key_scale, keys) = (_unscaled(rewriter, name) for name in product.inputs)
        if min(forms[name].ndim for name in (query, keys, node.inputs[1])) >= 2:
            left = [each for each in made if not rewriter.values.infer(each)]
            attributes = {
                "scale": scale * query_scale * key_scale,
                "mask_replaces": any(each.op == "Where" for each in made),
                "zeroes_nan_rows": bool(guarded),
                "softcap": softcap,
            }
            return [*left, Node("Attend", node.name, (query, keys, node.inputs[1], mask), node.outputs, attributes)]
    return None


def _without_nan_guard(rewriter: Rewriter, name: str) -> str | None:
    """Return the p of ``Where(IsNaN(p), 0, p)``, by which torch gives zeros for a query that sees no key."""
    where = rewriter.private_maker(name, "Where")
    test = where and rewriter.private_maker(where.inputs[0], "IsNaN")
    if where and test and test.inputs[0] == where.inputs[2] and rewriter.number(where.inputs[1]) == 0:
        is_alike = same_shape(rewriter.values.forms[name].shape, rewriter.values.forms[test.inputs[0]].shape)
        return test.inputs[0] if is_alike and rewriter.readers[test.inputs[0]] == 2 else None
    return None


def _maskings(rewriter: Rewriter, name: str) -> list[tuple[str, str, list[Node]]]:
    """Return the ways to see `name` as scores and a mask. A new mask comes with its node."""
    node = rewriter.private_maker(name, "Add", "Where")
    if node is None:
        return [(name, "", [])]
    if node.op == "Add":
        ways: list[tuple[str, str, list[Node]]] = [(scores, mask, []) for scores, mask in either_order(node)]
        for first, mask in either_order(node):  # a bias for positions, and then the mask
            for scores, bias in either_order(inner) if (inner := rewriter.private_maker(first, "Add")) else ():
                both = rewriter.new_name(name)
                ways.append((scores, both, [node._replace(inputs=(bias, mask), outputs=(both,))]))
        return ways
    for kept, filled in ((1, 2), (2, 1)):
        if rewriter.number(node.inputs[filled]):
            inputs, mask = list(node.inputs), rewriter.new_name(name)
            inputs[kept] = rewriter.new_constant("zero", np.zeros((), F32))
            return [(node.inputs[kept], mask, [node._replace(inputs=tuple(inputs), outputs=(mask,))])]
    return []


def _uncapped(rewriter: Rewriter, name: str) -> tuple[float, float, str]:
    """Return a value as ``cap * tanh(scale * x / cap)``, or with a cap of 0 as ``scale * x``."""
    factor, x = _unscaled(rewriter, name)
    if factor <= 0 or not (squeezed := rewriter.activation_input(x, "tanh")):
        return 0.0, factor, x
    outer, x = _unscaled(rewriter, squeezed[0])
    inner, x = _unscaled(rewriter, x)
    return factor, factor * outer * inner, x


def _unscaled(rewriter: Rewriter, name: str) -> tuple[float, str]:
    """Return a value as a constant multiple of another of its shape."""
    node, forms = rewriter.private_maker(name, "Mul", "Div"), rewriter.values.forms
    for x, other in [] if node is None else either_order(node)[: 2 if node.op == "Mul" else 1]:
        if (
            node
            and (factor := rewriter.number(other))
            and math.isfinite(factor)
            and same_shape(forms[x].shape, forms[name].shape)
        ):
            return factor if node.op == "Mul" else 1 / factor, x
    return 1.0, name
