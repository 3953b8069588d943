"""Runs of ATen nodes that are one op to oneDNN Graph, whose patterns would not match across them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from mkldnn_py.graph import LogicalTensor
from mkldnn_py.onednn import kernels
from mkldnn_py.torch.backend import folding, lowering
from mkldnn_py.torch.backend.lowering import Lowering, Unmapped, shape_of

aten = torch.ops.aten
Weights = Mapping[fx.Node, torch.Tensor]
_VIEWS = (aten.view.default, aten._unsafe_view.default)


class NodeRun(NamedTuple):
    """Nodes that each feed only the next, and how to add their op to a graph."""

    nodes: list[fx.Node]
    lower: Callable[[Lowering], LogicalTensor]


def find_runs(graph: fx.Graph, weights: Weights) -> list[NodeRun]:
    """Return every operation of `graph` once, most of them as a run of one, in the order of their last nodes."""
    runs: dict[fx.Node, NodeRun] = {}
    for node in (node for node in graph.nodes if node.op == "call_function"):
        run = _conv_and_norm(node, weights) or _linear(node, weights)
        if run is None or not all(inner in runs and len(runs[inner].nodes) == 1 for inner in run.nodes[:-1]):
            run = _alone(node)
        for inner in run.nodes[:-1]:
            del runs[inner]
        runs[node] = run
    return list(runs.values())


def _alone(node: fx.Node) -> NodeRun:
    return NodeRun([node], lambda op: lowering.lower(node, op))


def _feeder(value: Any, *targets: Any) -> bool:
    """Tell whether `value` comes from one of `targets` on f32 tensors, and has one reader."""
    made = isinstance(value, fx.Node) and value.target in targets and len(value.users) == 1
    return made and all(map(lowering.is_float, (value, *value.all_input_nodes)))


def _conv_and_norm(node: fx.Node, weights: Weights) -> NodeRun | None:
    """Match a convolution and the batch norm behind it, both with constant parameters."""
    if not lowering.is_inference_norm(node) or not _feeder(node.args[0], aten.convolution.default):
        return None
    conv, *statistics = lowering.arguments(node)[:5]
    x, weight, bias, *geometry = lowering.arguments(conv)
    if not all(value is None or value in weights for value in (weight, bias, *statistics)):
        return None

    def lower(op: Lowering) -> LogicalTensor:
        norm, epsilon = [weights.get(value) for value in statistics], lowering.arguments(node)[-1]
        *_, transposed, _, groups = geometry
        folded = folding.fold(weights[weight], weights.get(bias), norm, epsilon, groups, transposed)
        if not folded[1].isfinite().all():  # as it is when a factor is not
            raise Unmapped("its batch norm divides by zero or is not finite")
        return lowering.convolution(op, x, *folded, *geometry)

    return NodeRun([conv, node], lower)


def _linear(node: fx.Node, weights: Weights) -> NodeRun | None:
    """Match a product with a constant weight, between the views that flatten and restore the leading axes."""
    product: Any = node.args[0] if node.target in _VIEWS else None
    if not _feeder(product, aten.addmm.default, aten.mm.default) or product.kwargs or not lowering.is_float(node):
        return None
    *bias, rows, matrix = product.args
    swapped = matrix.target is aten.t.default
    weight = matrix.args[0] if swapped else matrix
    if not _feeder(rows, *_VIEWS) or weight not in weights or rows in bias:
        return None
    shape, (features, outputs) = shape_of(x := rows.args[0]), shape_of(matrix)
    fits = shape[-1:] == (features,) and shape_of(node) == (*shape[:-1], outputs)
    if not fits or len(shape) < 3 or any(shape_of(term) != (outputs,) for term in bias):
        return None

    def lower(op: Lowering) -> LogicalTensor:
        values = weights[weight].t() if swapped else weights[weight]
        if len(shape) <= 5 and kernels.linear_prefers_conv(math.prod(shape[1:-1])):
            return op("conv", x, values.t()[(..., *[None] * (len(shape) - 2))], *bias, channels_last=True)
        return op("matmul", x, values, *bias)

    return NodeRun([rows, product, node], lower)
