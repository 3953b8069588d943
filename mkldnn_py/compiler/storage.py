"""Store in 16 bits the weights that are exact in them, and a table in the panels of the layer that shares it."""

import collections
from typing import Any

import numpy as np

from mkldnn_py.compiler.passes import tables, winograd
from mkldnn_py.engine import layouts
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops.operation import F32, HALVES
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array, numpy_dtype

_LEAST = 1 << 12  # elements; a smaller weight stays in the cache anyway
_CHUNK = 1 << 16
TINY = 2.0**-63  # a layer with such weights needs its guard against subnormals, which reads float32


def _takes_halves(node: Node, constants: dict[str, Any]) -> bool:
    weight = constants.get(node.input(1))
    if node.op == "Conv" and weight is not None and 3 <= len(weight.shape) <= 5:
        return not layouts.is_depthwise(weight.shape, node.attributes.get("group", 1))
    return node.op in ("Linear", "Rows")


def _is_exact_in(values: Array, dtype: np.dtype[Any]) -> bool:
    flags: Any = ["external_loop", "buffered"]
    for part in np.nditer(values, flags, buffersize=_CHUNK):
        chunk = np.asarray(part)
        with np.errstate(over="ignore"):
            if (
                not np.array_equal(chunk.astype(dtype).astype(F32), chunk)
                or ((np.abs(chunk) < TINY) & (chunk != 0)).any()
            ):
                return False
    return True


def _narrowest(values: Any) -> Any:
    if not isinstance(values, np.ndarray) or values.dtype != F32 or values.size < _LEAST:
        return values
    return next((values.astype(dtype) for dtype in map(numpy_dtype, HALVES) if _is_exact_in(values, dtype)), values)


def compacted(blueprint: Blueprint) -> Blueprint:
    """Return a network that gives the same bits from fewer bytes."""
    constants = dict(blueprint.constants)
    multiplied = {node.inputs[1] for node in blueprint.nodes if node.op == "Linear"}
    nodes, other_uses = [], collections.Counter(blueprint.results)
    for node in blueprint.nodes:
        if table := tables.table_of(node, constants):
            node = tables.as_rows(node, table)
        other_uses.update(name for k, name in enumerate(node.inputs) if k != 1 or not _takes_halves(node, constants))
        nodes.append(node)
    constants |= {name: _narrowest(value) for name, value in constants.items() if not other_uses[name]}
    is_needed = [
        node.op == "Rows" and (node.inputs[1] in multiplied or constants[node.inputs[1]].dtype != F32) for node in nodes
    ]
    nodes = [new if needs else old for old, new, needs in zip(blueprint.nodes, nodes, is_needed, strict=True)]
    return blueprint._replace(nodes=nodes, constants=constants)


def expanded(blueprint: Blueprint) -> Blueprint:
    """Return a network that was read from a compiled file as it was before `compacted`."""
    constants, nodes = dict(blueprint.constants), []
    for node in blueprint.nodes:
        is_table = node.op == "Rows" and len(node.inputs) == 2
        weight = constants.get(node.input(1)) if is_table or node.op in ("Conv", "Linear") else None
        if weight is not None and (is_table or weight.dtype.name in HALVES):
            constants[node.inputs[1]] = _dense(weight).astype(F32, copy=False)
        nodes.append(Node("Gather", node.name, node.inputs[::-1], node.outputs, {}) if is_table else node)
    return blueprint._replace(nodes=nodes, constants=constants)


def with_dense_weights(blueprint: Blueprint) -> Blueprint:
    """Return an `expanded` network as it was before its weights were packed."""
    blueprint = winograd.with_sides(blueprint, {})
    return blueprint._replace(constants={name: _dense(value) for name, value in blueprint.constants.items()})


def _dense(value: Any) -> Array:
    return value.to_dense() if isinstance(value, Tensor) else np.asarray(value)
