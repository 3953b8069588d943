"""Join the layers of a block that can run depth first, such as expand, depthwise and project."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler.passes.linear import JOINED
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.compiler.steps import Action, LoweredStep
from mkldnn_py.compiler.storage import TINY
from mkldnn_py.engine import layer_calls, layouts
from mkldnn_py.ir.model import Node, PendingWeight, count_readers
from mkldnn_py.ir.ops.operation import F32, Formed
from mkldnn_py.ir.ops.windows import layer_slides
from mkldnn_py.values.sizes import magnitude, same

_LEAST_BYTES = 192 << 10  # of a map that is worth keeping out of memory
_MOST_WEIGHT_BYTES = 256 << 10  # of a chain, as each band reads them all
_SOURCE, _RESULT = 0, 3  # among the arguments of a layer


def planned(rewriter: Rewriter) -> list[range]:
    """Return the positions of the nodes in each chain."""
    nodes, forms, found = rewriter.nodes, rewriter.values.forms, []
    readers, start = count_readers(nodes, rewriter.results), 0
    while start < len(nodes):
        kinds, weight_bytes = "", 0
        for end, node in enumerate(nodes[start : start + 3], start):
            between = nodes[end - 1].outputs[0]
            follows = node.input(0) == between and readers[between] == 1 and _is_large(forms[between])
            if (kinds and not follows) or not (kind := _kind(rewriter, node)):
                break
            weight_bytes += forms[node.inputs[1]].nbytes
            if weight_bytes > _MOST_WEIGHT_BYTES or not any(x.startswith(kinds + kind) for x in ("pdp", "dpp", "pp")):
                break
            kinds += kind
        count = max(len(kinds) - (kinds.endswith("pp") and _expands(rewriter, start + len(kinds) - 1)), 1)
        found += [range(start, start + count)] * (count > 1)
        start += count
    return found


def _is_large(x: Formed) -> bool:
    return magnitude(math.prod(x.shape[1:]) * x.dtype.itemsize) > _LEAST_BYTES


def _expands(rewriter: Rewriter, position: int) -> bool:
    """Tell whether a depthwise layer reads a node's result, so that the next chain had better start with it."""
    return any(_kind(rewriter, node) == "d" for node in rewriter.nodes[position + 1 : position + 2])


def _kind(rewriter: Rewriter, node: Node) -> str:
    """Return "p" for a pointwise layer, "d" for a depthwise one, and "" for any other node."""
    forms = rewriter.values.forms
    if node.op not in ("Conv", "ConvSums") or forms[node.inputs[0]].ndim != 4 or not all(forms[node.inputs[0]].shape):
        return ""
    weight: Any = rewriter.values.packed.get(node.inputs[1], rewriter.values.known.get(node.inputs[1]))
    if weight is None or forms[node.inputs[1]].nbytes > _MOST_WEIGHT_BYTES:
        return ""
    geometry = {name: value for name, value in node.attributes.items() if name != "post_ops"}
    axes, groups = layer_slides(forms[node.inputs[0]].shape, weight.shape, False, **geometry), geometry.get("group", 1)
    is_pointwise = groups == 1 and all(
        x.kernel == x.stride == 1 and same(x.before, 0) and same(x.after, 0) for x in axes
    )
    kind = "d" if layouts.is_depthwise(weight.shape, groups) else "p" if is_pointwise else ""
    return "" if kind and weight.dtype == F32 and _has_tiny_values(weight) else kind


def _has_tiny_values(weight: Any) -> bool:
    """Such a layer needs its guard against subnormals, which reads its whole source first."""
    weight = weight.make() if isinstance(weight, PendingWeight) else weight
    sizes = np.abs(weight if isinstance(weight, np.ndarray) else weight.to_dense())
    return bool(((sizes < TINY) & (sizes > 0)).any())


def joined(steps: Sequence[LoweredStep]) -> list[LoweredStep]:
    """Return the steps of a chain as one, unless they need copies between them."""
    actions = [step.actions[-1] for step in steps if step.actions]
    is_plain = len(actions) == len(steps) and all(each.call.operator in layer_calls.CHAINED for each in actions)
    if not is_plain or any(len(step.actions) > 1 for step in steps[1:]):
        return list(steps)
    for step, before, after in zip(steps, actions, actions[1:], strict=False):
        (made, _), (read, _) = before.places[_RESULT], after.places[_SOURCE]
        if (
            made is not read
            or made.is_shared
            or not made.is_temporary
            or not (step.result and step.result.fills_buffer)
        ):
            return list(steps)
    whole = LoweredStep(steps[-1].node._replace(name=JOINED.join(step.node.name for step in steps)), steps[0].source)
    call = layer_calls.chain([each.call for each in actions])
    whole.actions = [*steps[0].actions[:-1], Action(call, tuple(place for each in actions for place in each.places))]
    whole.result, whole.fused = steps[-1].result, tuple(name for step in steps for name in step.fused)
    return [whole]
