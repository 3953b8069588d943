"""A blueprint as JSON in an artifact's manifest. docs/format.md describes it."""

import math
import reprlib
from typing import Any

from mkldnn_py.artifact.reader import Artifact, in_place, parts
from mkldnn_py.errors import ArgumentError, ArtifactError
from mkldnn_py.ir import checks
from mkldnn_py.ir.conditions import condition_from_json
from mkldnn_py.ir.model import Blueprint, Node, Port, element_type
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import field, integer, integers
from mkldnn_py.values.record import CONDITIONS, NETWORK


def to_json(blueprint: Blueprint) -> dict[str, Any]:
    """Return all of a blueprint but its constants, which are the artifact's tensors."""
    return {
        "inputs": [_port_to_json(port) for port in blueprint.inputs],
        "outputs": [_port_to_json(port) for port in blueprint.outputs],
        "results": blueprint.results,
        "expected": blueprint.expected,
        **({CONDITIONS: blueprint.conditions} if blueprint.conditions else {}),
        "nodes": [
            [*node[:4], {name: _attribute_to_json(value) for name, value in node.attributes.items()}]
            for node in blueprint.nodes
        ],
    }


def _port_to_json(port: Port) -> dict[str, Any]:
    return {"name": port.name, "dtype": port.dtype.name, "shape": port.shape}


def _attribute_to_json(value: Any) -> Any:
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def holds_network(artifact: Artifact) -> bool:
    """Tell whether an artifact is a compiled network."""
    return NETWORK in parts(artifact)[1].requires


def read(artifact: Artifact, *, with_constants: bool = True) -> Blueprint:
    """Check and return the blueprint of a compiled file. Without its constants, no tensor is read."""
    if not holds_network(artifact):
        raise ArtifactError(f"{artifact.path}: it holds weights but no network; make one with `mkldnn-py compile`")
    constants: Any = {name: in_place(artifact, name) if with_constants else None for name in artifact}
    try:
        return checked(field(parts(artifact)[1].extensions, NETWORK, dict), constants)
    except (ValueError, TypeError) as error:
        raise ArtifactError(f"{artifact.path}: its network is damaged, or needs a newer release: {error}") from None


def checked(data: dict[str, Any], constants: dict[str, Any]) -> Blueprint:
    """Return the blueprint that parsed JSON describes, or raise what is wrong with it."""
    blueprint = _from_json(data, constants)
    for mistake in checks.dataflow_mistakes(blueprint):
        raise ArgumentError(mistake)
    for node in checks.deciding_inputs(blueprint)[1]:
        raise ArgumentError(f"the shapes of {node} depend on values")
    for value in constants.values():
        if value is not None and not isinstance(value, Tensor):
            element_type(value.dtype.name)
    return blueprint


def _from_json(data: dict[str, Any], constants: dict[str, Any]) -> Blueprint:
    inputs, outputs = (tuple(map(_port, field(data, side, list))) for side in ("inputs", "outputs"))
    results, nodes = _names(field(data, "results", list)), field(data, "nodes", list)
    if len(results) != len(outputs) or max(len(inputs), len(outputs)) > limits.PORTS or len(nodes) > limits.NODES:
        raise ArgumentError(
            f"it needs a value for each output, at most {limits.PORTS:,} ports and {limits.NODES:,} nodes"
        )
    expected = {name: integers(shape, "expected", "network") for name, shape in field(data, "expected", dict).items()}
    listed = field(data, CONDITIONS, list) if CONDITIONS in data else []
    conditions = tuple(condition_from_json(each, inputs) for each in listed)
    return Blueprint(inputs, outputs, results, list(map(_node, nodes)), constants, expected, conditions)


def _port(data: object) -> Port:
    shape = None
    if field(data, "shape", object) is not None:
        shape = tuple(
            size if isinstance(size, str) else integer(size, "a size", "network") for size in field(data, "shape", list)
        )
    return Port(field(data, "name", str), element_type(field(data, "dtype", str)), shape)


def _names(data: object) -> tuple[str, ...]:
    if not isinstance(data, list) or not all(type(name) is str for name in data):
        raise ArgumentError(f"expected a list of names, not {reprlib.repr(data)}")
    return tuple(data)


def _node(data: object) -> Node:
    if not isinstance(data, list) or len(data) != 5 or not isinstance(data[4], dict):
        raise ArgumentError(f"a node is an op, a name, inputs, outputs and attributes, not {reprlib.repr(data)}")
    op, name = _names(data[:2])
    node = Node(op, name, _names(data[2]), _names(data[3]), {key: _attribute(value) for key, value in data[4].items()})
    if mistake := checks.call_mistake(node):
        raise ArgumentError(f"{node}: {mistake}")
    return node


def _attribute(data: object) -> Any:
    if isinstance(data, dict):
        return float(field(data, "float", str))
    if isinstance(data, list) and all(type(item) is int for item in data):
        return tuple(data)
    if type(data) not in (int, float, str):
        raise ArgumentError(f"an attribute is a number, text or a list of integers, not {reprlib.repr(data)}")
    return data
