"""Let linear layers skip the positions of a batch that reach no output, as behind a mask and a pooling.

Which those are is worked out in each call, from the very masks and factors that hide them. So it holds for any mask.
"""

from typing import Any

import numpy as np

from mkldnn_py.compiler.passes.post_ops import first_operand
from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.compiler.passes.unread_rows import axes_for, cut_by
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import symbolic
from mkldnn_py.ir.model import Blueprint, Node, needed
from mkldnn_py.ir.ops.movement import permutation
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.sizes import magnitude, same, same_shape

_LAYERS = ("Linear", "BlockedLinear")
_HIDDEN, _SHOWN = -1e30, -1e20  # a key with the first has no weight beside one with the second
_UNSAFE = ("sqrt", "log", "pow", "div", "exp", "Div", "Pow")  # these can make NaN of a row that was skipped
_MASK = "attention_mask"


def is_zeroed(blueprint: Blueprint) -> bool:
    """Tell whether a network is one that `zeroed` gave."""
    return any(node.outputs == (f"{_MASK}~factor",) for node in blueprint.nodes)


def zeroed(blueprint: Blueprint) -> Blueprint:
    """Return a network whose outputs with a vector for each position are 0 where the attention mask is."""
    mask = next((port.shape for port in blueprint.inputs if port.name == _MASK and len(port.shape or ()) == 2), None)
    chosen = [k for k, port in enumerate(blueprint.outputs) if len(port.shape or ()) == 3 and port.dtype == F32]
    if mask is None or not chosen:
        raise ArgumentError(f"zero_padding needs an input {_MASK!r} of two axes, and a float32 output of three")
    truths, floats, factor, axis = (f"{_MASK}~{name}" for name in ("truths", "floats", "factor", "axis"))
    if is_zeroed(blueprint):
        return blueprint
    nodes = [
        Node("Cast", _MASK, (_MASK,), (truths,), {"to": "bool"}),
        Node("Cast", _MASK, (truths,), (floats,), {"to": F32.name}),
        Node("Unsqueeze", _MASK, (floats, axis), (factor,), {}),
    ]
    results = list(blueprint.results)
    for k in chosen:
        nodes.append(Node("Mul", blueprint.outputs[k].name, (results[k], factor), (f"{results[k]}~zeroed~{k}",), {}))
        results[k] = nodes[-1].outputs[0]
    constants = blueprint.constants | {axis: np.array([2])}
    return blueprint._replace(nodes=[*blueprint.nodes, *nodes], results=tuple(results), constants=constants)


class _Needs:
    """Follows, from the outputs back, the axis along which only some positions of each value are needed."""

    def __init__(self, rewriter: Rewriter, grid: tuple[int, int]) -> None:
        self._forms: Any = rewriter.values.forms
        self._makers, self._grid = {node.outputs[0]: node for node in rewriter.nodes}, grid
        self.axes: dict[str, int | None] = dict.fromkeys(rewriter.results)  # None stands for all positions
        self.masks, self.factors, self.positions = dict[str, None](), dict[str, None](), set[int]()
        for node in reversed(rewriter.nodes):
            asked = self._passed_on(node) or self._hidden_by(node)
            if node.op == "Attend" and self._has_mask(node):
                self.masks[self._unexpanded(node.inputs[3])] = None
                asked = [asked[0] if asked else None, 3, 2]
            for name, axis in zip(node.inputs, [*asked, *[None] * len(node.inputs)], strict=False):
                self.axes[name] = axis if self.axes.get(name, axis) == axis else None

    def _unexpanded(self, name: str) -> str:
        node = self._makers.get(name)
        is_repeated = node and node.op == "Expand" and self._forms[node.inputs[0]].ndim == self._forms[name].ndim
        return self._unexpanded(node.inputs[0]) if node and is_repeated else name

    def _has_mask(self, attend: Node) -> bool:
        if not attend.input(3) or "band" in attend.attributes or any(self._forms[x].ndim != 4 for x in attend.inputs):
            return False
        mask, keys, values = (self._forms[x].shape for x in (self._unexpanded(attend.inputs[3]), *attend.inputs[1:3]))
        return all(same_shape(sizes, self._grid) for sizes in (mask[::3], keys[::3], values[:3:2]))

    def _passed_on(self, node: Node) -> list[int | None]:
        """The batch must stay outermost."""
        axis, shape = self.axes.get(node.outputs[0]), node.outputs[0] and self._forms[node.outputs[0]].shape
        if not axis or any(self.axes.get(name) != axis for name in node.outputs) or not _stays_finite(node):
            return []
        if node.op == "Reshape":
            return [own or None for own in axes_for(node, axis, self._forms) or ()]
        if node.op == "Transpose" and permutation(len(shape), node.attributes.get("perm"))[0]:
            return []
        found = zip(node.inputs, axes_for(node, axis, self._forms) or (), strict=False)
        return [
            own if own and self._forms[x].ndim == len(shape) and same(self._forms[x].shape[0], shape[0]) else None
            for x, own in found
        ]

    def _hidden_by(self, node: Node) -> list[int | None]:
        """Note a factor that may be 0, or the one position that a node reads."""
        for x, other in either_order(node) if node.op == "Mul" else ():
            shape, factor = self._forms[x].shape, self._unexpanded(other)
            fits = same_shape(self._forms[factor].shape, (*self._grid, 1)) and same_shape(shape[:-1], self._grid)
            if fits and self._forms[x].dtype == F32 and magnitude(shape[-1]) > 1:
                self.factors[factor] = None
                return [1 if name == x else None for name in node.inputs]
        cut = cut_by(node, self._forms)
        if not (cut and isinstance(cut.start, int) and same(cut.length, 1)):
            return []
        if not same_shape(self._forms[node.inputs[0]].shape[: cut.axis + 1 : cut.axis], self._grid):
            return []
        self.positions.add(cut.start)
        return [cut.axis]


def _stays_finite(node: Node) -> bool:
    given = node.attributes
    names = node.op, given.get("function"), *(step.name for step in given.get("post_ops", ()))
    return given.get("epsilon", 1) > 0 and not any(name in _UNSAFE for name in names)


def skip(rewriter: Rewriter) -> None:
    """Give each layer whose result is needed only at some positions a truth for each."""
    forms = rewriter.values.forms
    first = next((node for node in rewriter.nodes if node.op == "Attend" and node.input(3)), None)
    if first is None or forms[first.inputs[1]].ndim != 4:
        return
    grid: Any = forms[first.inputs[1]].shape[::3]
    needs = _Needs(rewriter, grid)
    layers = {
        node.outputs[0]
        for node in rewriter.nodes
        if (node.op == "BlockedLinear" or (node.op == "Linear" and node.inputs[1] in rewriter.values.packed))
        and needs.axes[node.outputs[0]] == 1
        and same_shape(forms[node.outputs[0]].shape[:-1], grid)
        and _stays_finite(node)
    }
    early = needed(rewriter.nodes, [*needs.masks, *needs.factors])
    if len(layers) < 2 or not needs.masks or any(node.op in _LAYERS for node in early):
        return
    truths, moved = _truths(rewriter, early, first, needs, grid), {node.outputs for node in early}

    def skipping(node: Node) -> Node:
        inputs = (*map(node.input, range(max(first_operand(node), len(node.inputs)))), truths)
        return node._replace(inputs=inputs, attributes={**node.attributes, "skips_rows": True})

    others = [node for node in rewriter.nodes if node.outputs not in moved]
    rewriter.nodes = [*early, *[skipping(node) if node.outputs[0] in layers else node for node in others]]


def _truths(rewriter: Rewriter, made: list[Node], origin: Node, needs: _Needs, grid: tuple[int, int]) -> str:
    """Add the nodes that tell which positions are needed. All are, of a sample in which a query sees no key."""

    def add(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else rewriter.new_constant("padding", _constant(x)) for x in inputs]
        return rewriter.make(made, origin, op, *names, **attributes)

    found = [add("Cast", add("Squeeze", factor, [2]), to="bool") for factor in needs.factors]
    found += [add("Equal", add("Range", 0, grid[1], 1), position) for position in sorted(needs.positions)]
    for mask in needs.masks:
        is_hidden = add("LessOrEqual", add("ReduceMax", mask, [1, 2], keepdims=0), _HIDDEN)
        sees_some = add("Greater", add("ReduceMin", add("ReduceMax", mask, [3], keepdims=0), [1, 2]), _SHOWN)
        found.append(add("Not", add("And", is_hidden, add("Squeeze", sees_some, [2]))))
    truths = found.pop()
    for other in found:
        truths = add("Or", truths, other)
    return truths


def _constant(x: Any) -> Any:
    return (
        np.array(x, F32) if isinstance(x, float) else np.array(x) if isinstance(x, list) else symbolic.value_of([x], [])
    )
