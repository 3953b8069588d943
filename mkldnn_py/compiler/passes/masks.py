"""Take the causal part out of a mask that a model writes out, and leave it to the band of the attention's kernel."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.engine.calls import WHOLE_BAND
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32, KNOWN, MOST_AXES
from mkldnn_py.values.sizes import larger, same, same_shape, smaller

_HIDES = -1e30  # a sum with this is the same for any score
_KEEP_ORDER = ("Reshape", "Unsqueeze", "Squeeze", "Flatten")
# For ``columns <op> rows``: whether that bounds the columns from above, and by how much the bound then lies further.
_BOUNDS = {"LessOrEqual": (True, 1), "Less": (True, 0), "GreaterOrEqual": (False, 0), "Greater": (False, 1)}


class _Visible(NamedTuple):
    """Query i sees key j if ``i + first <= j < i + end``, and if all the `others` are true there."""

    first: int = WHOLE_BAND[0]
    end: int = WHOLE_BAND[1]
    others: tuple[str, ...] = ()


def to_band(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Give an Attend a `band`, and as its mask only what is left."""
    forms = rewriter.values.forms
    if node.op != "Attend" or not node.input(3) or "band" in node.attributes:
        return None
    shapes = [forms[name].shape for name in node.inputs]
    if forms[node.inputs[0]].dtype != F32 or not all(len(shape) <= MOST_AXES and all(shape) for shape in shapes):
        return None
    matrix = shapes[0][-2], shapes[1][-1]
    hidden, seen = _additive(rewriter, node.inputs[3], matrix)
    if hidden > _HIDES or (same(seen.first, WHOLE_BAND[0]) and same(seen.end, WHOLE_BAND[1])):
        return None
    if not (seen.end >= 1 and seen.first < seen.end and seen.first + matrix[0] <= matrix[1]):
        return None  # a query would see no key at all
    mask, made = "", list[Node]()
    if seen.others:
        numbers = [rewriter.new_constant("mask", np.array(value, F32)) for value in (0, hidden)]
        shown = functools.reduce(lambda a, b: rewriter.make(made, node, "And", a, b), seen.others)
        mask = rewriter.make(made, node, "Where", shown, *numbers)
    attributes = {**node.attributes, "band": seen[:2], "spreads_masked_rows": math.isfinite(hidden)}
    return [*made, node._replace(inputs=(*node.inputs[:3], mask), attributes=attributes)]


def zero_hidden_rows(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Leave it to an Attend to give zeros for a query that sees no key, where a model counts the keys to do so."""
    attend = rewriter.private_maker(node.inputs[2], "Attend") if node.op == "Where" else None
    if attend is None or rewriter.number(node.inputs[1]) != 0 or attend.attributes["mask_replaces"]:
        return None
    forms, is_none = rewriter.values.forms, rewriter.maker(node.inputs[0], "Less")
    counted = (
        is_none and rewriter.number(is_none.inputs[1]) == 1 and rewriter.reduction_input(is_none.inputs[0], "ReduceSum")
    )
    cast = counted and counted[1] == [forms[counted[0]].ndim - 1] and rewriter.maker(counted[0], "Cast")
    shown = _switch(rewriter, attend.input(3))[1]
    if not cast or cast.inputs[0] != shown or not same_shape(forms[node.outputs[0]].shape, forms[node.inputs[2]].shape):
        return None
    made: list[Node] = []
    numbers = [rewriter.new_constant("mask", np.array(value, F32)) for value in (0, -math.inf)]
    inputs = *attend.inputs[:3], rewriter.make(made, node, "Where", shown, *numbers)
    return [*made, Node("Attend", attend.name, inputs, node.outputs, {**attend.attributes, "zeroes_masked_rows": 1})]


def _switch(rewriter: Rewriter, mask: str) -> tuple[float, str]:
    """Return the number by which a mask hides keys, and the truths where it is 0 instead, if it is so made."""
    node = rewriter.maker(mask, "Where", "Mul")
    if node and node.op == "Where":
        zero, number = (rewriter.number(_unexpanded(rewriter, x)) for x in node.inputs[1:])
        return (number, node.inputs[0]) if zero == 0 and number is not None and number <= _HIDES else (0, "")
    for x, other in either_order(node) if node else ():
        cast, number = rewriter.maker(x, "Cast"), rewriter.number(other)
        if (hidden := cast and rewriter.maker(cast.inputs[0], "Not")) and number and -math.inf < number <= _HIDES:
            return number, hidden.inputs[0]
    return 0, ""


def _unexpanded(rewriter: Rewriter, name: str) -> str:
    """Return the value that `name` repeats, or that it is but for leading axes of size 1."""
    forms = rewriter.values.forms
    while node := rewriter.maker(name, "Expand", *_KEEP_ORDER):
        before, after = forms[node.inputs[0]].shape, forms[name].shape
        if node.op != "Expand" and not same_shape((1,) * (len(after) - len(before)) + before, after):
            break
        name = node.inputs[0]
    return name


def _additive(rewriter: Rewriter, name: str, matrix: tuple[int, int]) -> tuple[float, _Visible]:
    """Return the number by which a mask hides keys, and where it is 0 instead."""
    number, shown = _switch(rewriter, name := _unexpanded(rewriter, name))
    if shown:
        return number, _visible(rewriter, shown, matrix)
    node = rewriter.maker(name, "Trilu")
    filling = node and node.attributes.get("upper", 1) and rewriter.number(_unexpanded(rewriter, node.inputs[0]))
    if node and filling and filling <= _HIDES and (shift := _diagonal(rewriter, node, matrix)) is not None:
        return filling, _Visible(end=shift)
    return 0, _Visible()


def _scalar(rewriter: Rewriter, name: str) -> Any:
    x = rewriter.values.forms[name]
    return x.item() if isinstance(x, KNOWN) and x.size == 1 and x.dtype.kind in "bi" else None


def _diagonal(rewriter: Rewriter, triangle: Node, matrix: tuple[int, int]) -> Any:
    if not same_shape(rewriter.values.forms[triangle.inputs[0]].shape[-2:], matrix):
        return None
    shift = _scalar(rewriter, triangle.inputs[1]) if triangle.input(1) else 0
    return shift if shift is not None and WHOLE_BAND[0] < shift < WHOLE_BAND[1] else None


def _visible(rewriter: Rewriter, name: str, matrix: tuple[int, int]) -> _Visible:
    first, end, others = _Visible()
    pending, met = [name], set()
    while pending:
        name = _unexpanded(rewriter, pending.pop())
        if name in met or _scalar(rewriter, name) is True:
            continue
        met.add(name)
        if node := rewriter.maker(name, "And"):
            pending += node.inputs
        elif band := _band(rewriter, name, matrix):
            first, end = larger(first, band.first), smaller(end, band.end)
        else:
            others += (name,)
    return _Visible(first, end, others)


def _band(rewriter: Rewriter, name: str, matrix: tuple[int, int]) -> _Visible | None:
    node = rewriter.maker(name, "Trilu", *_BOUNDS)
    if node is None:
        return None
    if node.op == "Trilu":
        shift = _diagonal(rewriter, node, matrix)
        if shift is None or _scalar(rewriter, _unexpanded(rewriter, node.inputs[0])) is not True:
            return None
        return _Visible(first=shift) if node.attributes.get("upper", 1) else _Visible(end=shift + 1)
    for is_swapped, (columns, rows) in enumerate(either_order(node)):
        starts = _counts_from(rewriter, columns, matrix[1:]), _counts_from(rewriter, rows, (matrix[0], 1))
        if starts[0] is not None and starts[1] is not None:
            is_above, further = _BOUNDS[node.op]
            bound = starts[1] - starts[0] + (1 - further if is_swapped else further)
            if WHOLE_BAND[0] < bound < WHOLE_BAND[1]:
                return _Visible(end=bound) if is_above != is_swapped else _Visible(first=bound)
    return None


def _counts_from(rewriter: Rewriter, name: str, shape: tuple[int, ...]) -> Any:
    """Return the first element of int64 that count up by one, and have this shape after leading axes of size 1."""
    name, added = _unexpanded(rewriter, name), 0
    form = rewriter.values.forms[name]
    if form.dtype != np.int64 or not same_shape(form.shape, (1,) * (form.ndim - len(shape)) + shape):
        return None
    while node := rewriter.maker(name, "Range", "Add", "Sub", *_KEEP_ORDER):
        if node.op == "Range":
            return _scalar(rewriter, node.inputs[0]) + added if same(_scalar(rewriter, node.inputs[2]), 1) else None
        name = node.inputs[0]
        if node.op in ("Add", "Sub"):
            orders = either_order(node)[: 2 if node.op == "Add" else 1]
            steps = [(x, step) for x, other in orders if (step := _scalar(rewriter, other)) is not None]
            if not steps:
                return None
            name, added = steps[0][0], added + (steps[0][1] if node.op == "Add" else -steps[0][1])
    return None
