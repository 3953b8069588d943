"""Take out of a decoder what it makes of its encoder's result alone: the keys and values of cross-attention."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mkldnn_py.ir.model import Blueprint, Node, Port, pruned
from mkldnn_py.ir.ops.movement import permutation
from mkldnn_py.ir.ops.operation import Formed
from mkldnn_py.values.sizes import same, simplest


def prelude_of(blueprint: Blueprint, remembered: Collection[str], forms: Mapping[str, Formed]) -> Blueprint:
    """Return the layers that read only these inputs, and what then puts their results in order by heads.

    Its outputs are the values that the other nodes read.
    """
    made: dict[str, str] = {}  # the op that makes each
    nodes, constants, read = [], dict(blueprint.constants), dict.fromkeys(blueprint.results)
    for node in blueprint.nodes:
        if node.op == "Reshape" and made.get(node.inputs[0]) not in (None, "Transpose"):
            sizes = _own_sizes(*[forms.get(name) for name in (node.inputs[0], node.outputs[0])])
            if sizes is not None:
                constants[name := f"{node.outputs[0]}~sizes"] = np.array(sizes)
                node = node._replace(inputs=(node.inputs[0], name), attributes={})
        if _belongs(node, remembered, made, forms) and all(name in constants for name in node.inputs[1:] if name):
            made |= dict.fromkeys(node.outputs, node.op)
            nodes.append(node)
        else:
            read |= dict.fromkeys(node.inputs)
    results = tuple(name for name in read if name in made)
    outputs = tuple(_port(name, forms[name]) for name in results)
    inputs = tuple(port for port in blueprint.inputs if port.name in remembered)
    return pruned(Blueprint(inputs, outputs, results, nodes, constants, {}))


def _belongs(node: Node, remembered: Collection[str], made: Mapping[str, str], forms: Mapping[str, Formed]) -> bool:
    if not node.inputs or node.outputs[0] not in forms:
        return False
    if node.op in ("Linear", "BlockedLinear"):
        return node.inputs[0] in remembered
    if node.op == "Transpose" and node.inputs[0] in made:  # attention reads the last axis side by side
        rank = forms[node.inputs[0]].ndim
        return rank > 0 and permutation(rank, node.attributes.get("perm"))[-1] == rank - 1
    return node.op in ("Split", "Reshape") and made.get(node.inputs[0]) not in (None, "Transpose")


def _own_sizes(before: Any, after: Any) -> list[int] | None:
    """Return the shape for a Reshape in terms of its own input, where a model may take sizes from any value."""
    if before is None or after is None:
        return None
    sizes = [
        0 if axis < before.ndim and same(size, before.shape[axis]) else simplest(size)
        for axis, size in enumerate(after.shape)
    ]
    return sizes if all(isinstance(size, int) for size in sizes) else None


def _port(name: str, form: Formed) -> Port:
    sizes = map(simplest, form.shape)
    return Port(name, form.dtype, [size if isinstance(size, int) else f"{name}_{k}" for k, size in enumerate(sizes)])
