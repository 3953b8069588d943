"""Give the layers of a network their packed weights."""

import functools
from typing import Any

from mkldnn_py.artifact import manifest, writer
from mkldnn_py.compiler.passes import winograd
from mkldnn_py.compiler.passes.rewriting import Rewriter, rewriter_for
from mkldnn_py.engine.layouts import is_depthwise, is_depthwise_of_bytes, panel_layout, winograd_layout
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Blueprint, Node, pruned
from mkldnn_py.ir.ops import NARROW
from mkldnn_py.ir.ops.operation import F32, HALVES
from mkldnn_py.ir.roles import role_of
from mkldnn_py.tensor import Tensor, lay_out
from mkldnn_py.values.dtypes import Array, to_data_type
from mkldnn_py.values.record import Record
from mkldnn_py.values.role import Role

_LAYERS = ("Conv", "ConvTranspose", "Linear", "ConvSums", "LinearSums", "Recur")


def _role_of(node: Node, weight: Any) -> Role | None:
    """Return what to pack a node's weight for, if a kernel takes it packed. The padding does not decide a layout."""
    types = (
        ("int8", "bfloat16")
        if node.op in NARROW
        else (F32.name, *HALVES)
        if node.op in ("Conv", "Linear")
        else (F32.name,)
    )
    if weight is None or weight.dtype.name not in types or 0 in weight.shape:
        return None
    given = {name: node.attributes[name] for name in node.attributes.keys() & {"strides", "dilations", "group", "pads"}}
    if (
        node.op == "ConvSums"
        and not isinstance(weight, Tensor)
        and is_depthwise_of_bytes(weight, given.get("group", 1))
    ):
        return None
    if node.op == "Conv" and weight.dtype != F32 and is_depthwise(weight.shape, given.get("group", 1)):
        return None
    try:
        return role_of(node.op, given, weight.shape)
    except ArgumentError:
        return None


def with_roles(blueprint: Blueprint) -> tuple[Blueprint, dict[str, Role]]:
    """Give each layer a weight of its own for each role, and return the roles by the names of those."""
    roles: dict[str, Role] = {}
    names: dict[tuple[str, Role], str] = {}
    rewriter = rewriter_for(blueprint)
    values = dict(blueprint.constants)

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | None:
        role = _role_of(node, values.get(node.inputs[1])) if node.op in _LAYERS else None
        if role is None:
            return None
        old = node.inputs[1]
        key = old, role._replace(padding=())
        if key not in names:
            names[key] = (
                old if rewriter.readers[old] == 1 or isinstance(values[old], Tensor) else rewriter.new_name(old)
            )
            values[names[key]], roles[names[key]] = values[old], role
        return [node._replace(inputs=(node.inputs[0], names[key], *node.inputs[2:]))]

    rewriter.rewrite(rule)
    matrices = {old: new for (old, role), new in names.items() if role.kind == "linear"}
    nodes = [
        node._replace(inputs=(node.inputs[0], matrices[node.inputs[1]]))
        if node.op == "Rows" and node.inputs[1] in matrices
        else node
        for node in rewriter.nodes
    ]
    return pruned(blueprint._replace(nodes=nodes, constants=values)), roles


def _record(value: Any, role: Role | None, is_narrow: bool = False) -> Record:
    """A weight without a role is one of Winograd's."""
    if role is None:
        return Record(value.shape, winograd_layout(value.shape))
    desc = panel_layout(value.shape, role.groups, role.geometry.transposed, to_data_type(value.dtype), is_narrow)
    return Record(value.shape, desc, role.groups, role.geometry.transposed, role)


def packed_for(node: Node, weight: Array) -> Tensor:
    """Return the weight of one layer, packed."""
    if (role := _role_of(node, weight)) is None:
        raise ArgumentError("its weight is empty, or its geometry is past a limit")
    return _laid_out(weight, _record(weight, role, node.op in NARROW))


def packed(blueprint: Blueprint) -> Blueprint:
    """Return a network with the weights of its layers packed."""
    blueprint, roles = with_roles(blueprint)
    constants, narrow = blueprint.constants, _narrow_weights(blueprint)
    tensors = {
        name: _laid_out(constants[name], _record(constants[name], role, name in narrow)) for name, role in roles.items()
    }
    return blueprint._replace(constants=constants | tensors)


def _narrow_weights(blueprint: Blueprint) -> set[str]:
    return {node.inputs[1] for node in blueprint.nodes if node.op in NARROW}


def _laid_out(value: Any, known: Record) -> Tensor:
    return lay_out(value, known.desc, known.groups, known.transposed, known.role, None)


def pending_constants(blueprint: Blueprint) -> tuple[Blueprint, dict[str, writer.Pending]]:
    """Return the network as it is stored, and a way to make each of its constants. Weights have a record."""
    blueprint, roles = with_roles(blueprint)
    transformed, narrow, pending = winograd.sides_in(blueprint), _narrow_weights(blueprint), {}
    for name, value in blueprint.constants.items():
        if name in roles or name in transformed:
            known = _record(value, roles.get(name), name in narrow)
            make = functools.partial(_laid_out, value, known)
            pending[name] = writer.Pending(
                manifest.packed_entry(known), make, known, manifest.Origin(value.dtype, value.shape)
            )
        else:
            pending[name] = writer.pending_value(name, value)
    return blueprint, pending
