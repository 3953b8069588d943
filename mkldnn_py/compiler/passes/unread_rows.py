"""Leave out the rows that nothing reads: all but the first token for a classifier, or the last for a decoder."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from mkldnn_py.compiler.passes.post_ops import first_operand
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.engine.calls import WHOLE_BAND
from mkldnn_py.ir import symbolic
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.movement import permutation, sliced
from mkldnn_py.ir.ops.operation import KNOWN, Form, axis_of, with_size
from mkldnn_py.values.sizes import same, same_shape
from mkldnn_py.values.views import View

_ELEMENTWISE = ("Activation", "Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sum", "Where", "Cast")
_NORMS = ("LayerNormalization", "RMSNormalization")


class Part(NamedTuple):
    """So many positions along an axis."""

    axis: int
    start: Any
    length: Any


def leave_out(rewriter: Rewriter) -> None:
    """Move each cut of a value as far towards the inputs as all readers of what it passes agree."""
    forms: Any = rewriter.values.forms
    wanted: dict[str, Part | None] = dict.fromkeys(rewriter.results)  # None stands for all of it
    cuts: dict[str, Part] = {}
    shrunk: dict[str, list[Part | None]] = {}  # the parts of its inputs, for a node that makes only a part
    for node in reversed(rewriter.nodes):
        asked: list[Part | None] = []
        if cut := cut_by(node, forms):
            cuts[node.outputs[0]], asked = cut, [cut]
        elif (part := _common([wanted.get(name) for name in node.outputs])) and (
            axes := axes_for(node, part.axis, forms)
        ):
            shrunk[node.outputs[0]] = asked = [None if axis is None else part._replace(axis=axis) for axis in axes]
        for name, own in zip(node.inputs, [*asked, *[None] * len(node.inputs)], strict=False):
            wanted[name] = _common([own, wanted.get(name, own)])
    parts: dict[str, str] = {}

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | None:
        result, made = node.outputs[0], list[Node]()

        def part_of(name: str, part: Part | None) -> str:
            return name if part is None else parts.get(name) or _slice(rewriter, made, node, name, part)

        if result in cuts and (node.inputs[0] in parts or node.op == "Last"):
            pair = part_of(node.inputs[0], cuts[result]), _integers(rewriter, forms[result].shape)
            return [*made, Node("Reshape", node.name, pair, node.outputs, {"allowzero": 1})]
        if result not in shrunk or (part := wanted[result]) is None:
            return None
        inputs = (*map(part_of, node.inputs, shrunk[result]), *node.inputs[len(shrunk[result]) :])
        parts.update({name: _name_for(rewriter, name, part) for name in node.outputs})
        attributes = dict(node.attributes)
        if node.op == "Reshape":
            inputs, attributes = (inputs[0], _integers(rewriter, forms[parts[result]].shape)), {"allowzero": 1}
        if "band" in attributes:
            edges = zip(attributes["band"], WHOLE_BAND, strict=True)
            attributes["band"] = tuple(edge if same(edge, far) else edge + part.start for edge, far in edges)
        return [*made, Node(node.op, node.name, inputs, tuple(parts[name] for name in node.outputs), attributes)]

    if cuts:
        rewriter.rewrite(rule)


def _common(parts: list[Part | None]) -> Part | None:
    first = parts[0]
    return first if first and all(part and same_shape(part, first) for part in parts) else None


def _integers(rewriter: Rewriter, values: Any) -> str:
    return rewriter.new_constant("sizes", symbolic.value_of(values, [len(values)]))


def _name_for(rewriter: Rewriter, whole: str, part: Part) -> str:
    form, name = rewriter.values.forms[whole], rewriter.new_name(whole)
    rewriter.values.learn(name, Form(with_size(form.shape, part.axis, part.length), form.dtype))
    return name


def _slice(rewriter: Rewriter, made: list[Node], origin: Node, name: str, part: Part) -> str:
    bounds = [_integers(rewriter, [bound]) for bound in (part.start, part.start + part.length, part.axis)]
    made.append(Node("Slice", origin.name, (name, *bounds), (_name_for(rewriter, name, part),), {}))
    return made[-1].outputs[0]


def cut_by(node: Node, forms: Mapping[str, Any]) -> Part | None:
    """Return the last positions that a node takes, or the single one."""
    if node.op not in ("Last", "Gather", "Slice"):
        return None
    shape, result = forms[node.inputs[0]].shape, forms[node.outputs[0]].shape
    if node.op == "Last":
        return Part(1, shape[1] - result[1], result[1])
    if node.op == "Gather":
        axis, index = axis_of(node.attributes.get("axis", 0), len(shape)), forms[node.inputs[1]]
        if not (0 < axis < len(shape) - 1 and isinstance(index, KNOWN) and same(index.size, 1) and all(shape)):
            return None
        length, start = shape[axis], index.item()
        return Part(axis, start if start >= 0 else start + length, 1) if -length <= start < length else None
    changed = [axis for axis, size in enumerate(shape) if not same(size, result[axis])]
    if len(changed) != 1 or not same(result[axis := changed[0]], 1) or not 0 < axis < len(shape) - 1 or not all(shape):
        return None
    bounds: Any = [forms[name] if name else None for name in node.inputs[1:]]
    moved = sliced(View(shape, (1,) * len(shape)), *bounds)
    return Part(axis, moved.offset, 1) if same_shape(moved.strides, (1,) * len(shape)) else None


def axes_for(node: Node, axis: int, forms: Mapping[str, Any]) -> list[int | None] | None:
    """Return the axis of each first input that a part of the result needs the same part of. None is for all of one."""
    shape = forms[node.outputs[0]].shape
    first = forms[node.inputs[0]].shape

    def broadcast_axis(name: str) -> int | None:
        own = forms[name].shape if name else ()
        place = axis - len(shape) + len(own)
        return place if place >= 0 and same(own[place], shape[axis]) else None

    if node.op in _ELEMENTWISE:
        return list(map(broadcast_axis, node.inputs))
    if node.op in ("Linear", "BlockedLinear") and axis < len(shape) - 1:
        own = first_operand(node)
        return [axis, *[None] * (own - 1), *map(broadcast_axis, node.inputs[own:])][: len(node.inputs)]
    if node.op == "Split" and axis != axis_of(node.attributes.get("axis", 0), len(shape)):
        return [axis]
    if node.op in _NORMS and axis < axis_of(node.attributes.get("axis", -1), len(shape)):
        return list(map(broadcast_axis, node.inputs))
    if node.op == "Attend" and axis == len(shape) - 2:
        return [len(first) - 2, None, None, broadcast_axis(node.input(3))]
    if node.op == "Transpose":
        return [permutation(len(shape), node.attributes.get("perm"))[axis]]
    if node.op == "Reshape":
        outer = math.prod(shape[:axis])
        places = (k for k, size in enumerate(first) if same(size, shape[axis]) and same(math.prod(first[:k]), outer))
        place = next(places, None)
        return None if place is None else [place]
    return None
