"""Decide which 3x3 convolutions are stored as Winograd's transformed weights, and store them so."""

import math
from collections.abc import Mapping

import numpy as np

from mkldnn_py.compiler.passes.exactness import exact_values
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops.operation import F32, Formed
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import winograd
from mkldnn_py.values.dtypes import Array, Shape

# Costs in multiplications, fitted to two cores with AVX2 and with AVX-512.
_FETCH = 9  # one weight, from memory
_TRANSFORM = 22  # one point of one channel, in either direction
_WORTH_ITS_BYTES = 0.85  # of the next smaller form's cost
_FEW_CHANNELS = 16

Sides = Mapping[str, int]  # of the squares that layers compute at once, by the names of their weights


def _cost(weight: Shape, result: Shape, side: int) -> float:
    """Estimate a layer's time. Side 1 is the direct convolution. Fetching weights partly hides behind the sums."""
    outputs, inputs = weight[:2]
    batch = max(result[0] // 2, 1)  # an example has 2 only to keep its batch free
    patches = batch * math.prod(-(-size // side) for size in result[2:])
    return (side + 2) ** 2 * (
        inputs * outputs * math.hypot(patches, _FETCH) + (side > 1) * _TRANSFORM * patches * (inputs + outputs)
    )


def _is_plain_3x3(node: Node, weight: Shape) -> bool:
    given = node.attributes
    steps = {*given.get("strides", ()), *given.get("dilations", ()), given.get("group", 1)}
    return node.op == "WinogradConv" or (node.op == "Conv" and weight[2:] == (3, 3) and steps == {1})


def _bears_rounding(weight: Array | Tensor) -> bool:
    """Weights that count or take differences give exact sums, which the transforms would not."""
    sizes = np.abs(weight.to_dense() if isinstance(weight, Tensor) else weight)
    if not np.isfinite(sizes).all():
        return False
    are_whole = (sizes * 256 == np.floor(sizes * 256)).all()
    are_alike = ((sizes == 0) | (sizes == sizes.max())).all()
    return not (are_whole or are_alike)


def could_serve(blueprint: Blueprint) -> bool:
    """Tell whether a network has any 3x3 convolution of the right kind."""
    weights = ((node, blueprint.constants.get(node.input(1))) for node in blueprint.nodes)
    return any(weight is not None and _is_plain_3x3(node, weight.shape) for node, weight in weights)


def choose(blueprint: Blueprint, forms: Mapping[str, Formed]) -> Sides:
    """Return the side that suits each weight whose readers could all take it transformed, at the usual sizes."""
    results: dict[str, list[Shape]] = {}
    others, exact = set(blueprint.results), exact_values(blueprint.nodes, blueprint.constants)
    for node in blueprint.nodes:
        weight = blueprint.constants.get(name := node.input(1))
        fits = weight is not None and weight.dtype == F32 and _is_plain_3x3(node, weight.shape)
        fits = fits and node.outputs[0] not in exact
        if fits and node.outputs[0] in forms:
            results.setdefault(name, []).append(forms[node.outputs[0]].shape)
        others.update(node.inputs[:1] + node.inputs[2:] if fits else node.inputs)
    sides = {}
    for name, shapes in results.items():
        weight, best = blueprint.constants[name], 1
        if name not in others and min(weight.shape[:2]) >= _FEW_CHANNELS:
            costs = {side: sum(_cost(weight.shape, shape, side) for shape in shapes) for side in (1, *winograd.POINTS)}
            for side in winograd.POINTS:
                best = side if costs[side] < _WORTH_ITS_BYTES * costs[best] else best
        if best > 1 and _bears_rounding(weight):
            sides[name] = best
    return sides


def sides_in(blueprint: Blueprint) -> Sides:
    """Return the sides that the weights have now."""
    names = [node.inputs[1] for node in blueprint.nodes if node.op == "WinogradConv"]
    return {name: blueprint.constants[name].shape[-1] - 2 for name in names if name in blueprint.constants}


def with_sides(blueprint: Blueprint, sides: Sides) -> Blueprint:
    """Return the network with these weights transformed, and no others."""
    before, constants = sides_in(blueprint), dict(blueprint.constants)
    for name in {**before, **sides}:
        if before.get(name) != sides.get(name):
            filters = value.to_dense() if isinstance(value := constants[name], Tensor) else value
            filters = winograd.restore(filters) if name in before else filters
            constants[name] = winograd.transform(filters, sides[name]) if name in sides else filters

    def in_its_form(node: Node) -> Node:
        if node.op not in ("Conv", "WinogradConv") or not (node.inputs[1] in before or node.inputs[1] in sides):
            return node
        padding = {key: value for key, value in node.attributes.items() if key in ("pads", "auto_pad")}
        return node._replace(op="WinogradConv" if node.inputs[1] in sides else "Conv", attributes=padding)

    return blueprint._replace(nodes=list(map(in_its_form, blueprint.nodes)), constants=constants)
