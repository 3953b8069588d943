"""Recurrent layers, whose weights are packed as a linear layer's."""

from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located, PackedWeight
from mkldnn_py.engine import calls, layouts
from mkldnn_py.ir.ops.operation import F32, INT64, require
from mkldnn_py.ir.ops.recurrent import DIRECTIONS, functions_in
from mkldnn_py.values.views import dense


def _recur(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    weight: Any,
    hidden: Located | None = None,
    memory: Located | None = None,
    lengths: Located | None = None,
    extra: Located | None = None,
    *,
    cell: str,
    direction: str,
    functions: str,
    clip: float,
) -> list[Located] | None:
    if not isinstance(weight, PackedWeight):
        return None
    require(weight.desc == layouts.panel_layout(weight.shape, 1, False), "its weights as compiling gives them")
    (steps, batch, _), size = x.shape, weight.shape[1]
    states = [b.new(dense((len(DIRECTIONS[direction]), batch, size))) for _ in range(2)]
    for state, given in zip(states, (hidden, memory), strict=True):
        if given is None:
            b.fill(state, b.constant(0, F32))
        else:
            b.copy(given, state)
    options = [each and b.in_layout(each) for each in (lengths and b.apply("Cast", lengths, to=INT64.name), extra)]
    call = calls.recur(
        (steps, batch, size), cell, direction, clip, functions_in(functions), [bool(each) for each in options]
    )
    x, result = b.in_layout(x), b.new(dense(forms[0].shape))
    b.add(call, x, weight.buffer, *[each or x for each in options], result, *states)
    return [result, *states]


RULES: dict[str, Rule] = {"Recur": _recur}
