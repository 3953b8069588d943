"""A blueprint as JSON in an artifact's manifest. docs/format.md describes it."""

import reprlib
from typing import Any

from mkldnn_py.artifact.reader import Artifact, in_place
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import borrowing, checks, stored_ports
from mkldnn_py.ir.conditions import condition_from_json
from mkldnn_py.ir.model import Blueprint, Node, element_type
from mkldnn_py.ir.stored_ports import DEFAULTS, number_from_json, number_to_json, port_to_json
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import field, integers
from mkldnn_py.values.record import CONDITIONS


def to_json(blueprint: Blueprint) -> dict[str, Any]:
    """Return all of a blueprint but its constants, which are the artifact's tensors."""
    return {
        "inputs": list(map(port_to_json, blueprint.inputs)),
        "outputs": list(map(port_to_json, blueprint.outputs)),
        "results": blueprint.results,
        "expected": blueprint.expected,
        **({CONDITIONS: blueprint.conditions} if blueprint.conditions else {}),
        **({DEFAULTS: stored_ports.defaults_to_json(blueprint.defaults)} if blueprint.defaults else {}),
        "nodes": list(map(node_to_json, blueprint.nodes)),
    }


def node_to_json(node: Node) -> list[Any]:
    """Return a node as it is stored."""
    return [*node[:4], {name: number_to_json(value) for name, value in node.attributes.items()}]


def read(artifact: Artifact, *, with_constants: bool = True) -> Blueprint:
    """Check and return the blueprint of a compiled file. Without its constants, no tensor is read."""
    names = stored_ports.constant_names(artifact) if stored_ports.holds_network(artifact) else []
    constants: Any = {name: in_place(artifact, name) if with_constants else None for name in names}
    for name, place in borrowing.borrowed_by(artifact).items():
        constants[name] = in_place(*place) if with_constants else None
    with stored_ports.reading(artifact) as data:
        return checked(data, constants)


def checked(data: dict[str, Any], constants: dict[str, Any]) -> Blueprint:
    """Return the blueprint that parsed JSON describes, or raise what is wrong with it."""
    blueprint = _from_json(data, constants)
    for mistake in checks.dataflow_mistakes(blueprint):
        raise ArgumentError(mistake)
    for value in constants.values():
        if value is not None and not isinstance(value, Tensor):
            element_type(value.dtype.name)
    return blueprint


def _from_json(data: dict[str, Any], constants: dict[str, Any]) -> Blueprint:
    inputs, outputs = stored_ports.ports_from_json(data)
    results, nodes = _names(field(data, "results", list)), field(data, "nodes", list)
    if len(results) != len(outputs) or len(nodes) > limits.NODES:
        raise ArgumentError(f"it needs a value for each output, and at most {limits.NODES:,} nodes")
    expected = {name: integers(shape, "expected", "network") for name, shape in field(data, "expected", dict).items()}
    listed = field(data, CONDITIONS, list) if CONDITIONS in data else []
    conditions = tuple(condition_from_json(each, inputs) for each in listed)
    return Blueprint(
        inputs,
        outputs,
        results,
        list(map(node_from_json, nodes)),
        constants,
        expected,
        conditions,
        stored_ports.defaults_from_json(data, inputs),
    )


def _names(data: object) -> tuple[str, ...]:
    if not isinstance(data, list) or not all(type(name) is str for name in data):
        raise ArgumentError(f"expected a list of names, not {reprlib.repr(data)}")
    return tuple(data)


def node_from_json(data: object) -> Node:
    """Check and return a stored node."""
    if not isinstance(data, list) or len(data) != 5 or not isinstance(data[4], dict):
        raise ArgumentError(f"a node is an op, a name, inputs, outputs and attributes, not {reprlib.repr(data)}")
    op, name = _names(data[:2])
    node = Node(op, name, _names(data[2]), _names(data[3]), {key: _attribute(value) for key, value in data[4].items()})
    if mistake := checks.call_mistake(node):
        raise ArgumentError(f"{node}: {mistake}")
    return node


def _attribute(data: object) -> Any:
    if isinstance(data, dict):
        return number_from_json(data)
    if isinstance(data, list) and all(type(item) is int for item in data):
        return tuple(data)
    if type(data) not in (int, float, str):
        raise ArgumentError(f"an attribute is a number, text or a list of integers, not {reprlib.repr(data)}")
    return data
