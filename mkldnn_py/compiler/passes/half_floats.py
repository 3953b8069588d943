"""Let a model of 16-bit floats compute in float32. Its inputs and outputs keep their types."""

from typing import Any

import numpy as np

from mkldnn_py.compiler.passes.rewriting import rewriter_for
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops.operation import F32, HALVES


def _cast(name: str, x: str, result: str, dtype: np.dtype[Any]) -> Node:
    return Node("Cast", name, (x,), (result,), {"to": dtype.name})


def widened(blueprint: Blueprint) -> Blueprint:
    """Return a model that has 16-bit weights with all its values in float32, and any other as it is.

    The constants are replaced in place, one at a time.
    """
    constants = blueprint.constants
    halves = [name for name, value in constants.items() if value.dtype.name in HALVES]
    if not any(constants[name].ndim > 1 for name in halves):
        return blueprint
    for name in halves:
        constants[name] = np.asarray(constants[name]).astype(F32)
    rewriter = rewriter_for(blueprint)
    wide = {port.name: rewriter.new_name(port.name) for port in blueprint.inputs if port.dtype.name in HALVES}
    nodes = [_cast(name, name, new, F32) for name, new in wide.items()]
    for node in blueprint.nodes:
        node = node._replace(inputs=tuple(wide.get(name, name) for name in node.inputs))
        if node.op == "Cast" and node.attributes["to"] in HALVES:  # it still rounds, and overflows
            rounded = rewriter.new_name(node.outputs[0])
            nodes += [node._replace(outputs=(rounded,)), _cast(node.name, rounded, node.outputs[0], F32)]
        else:
            types = {key: F32.name for key in ("dtype", "output_dtype") if node.attributes.get(key) in HALVES}
            nodes.append(node._replace(attributes={**node.attributes, **types}))
    results = list(blueprint.results)
    for index, (port, name) in enumerate(zip(blueprint.outputs, blueprint.results, strict=True)):
        if port.dtype.name in HALVES:
            results[index] = rewriter.new_name(name)
            nodes.append(_cast(port.name, wide.get(name, name), results[index], port.dtype))
    return blueprint._replace(nodes=nodes, results=tuple(results))
