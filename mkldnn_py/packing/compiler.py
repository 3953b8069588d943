"""Compile an ONNX model into a network that runs by itself."""

import collections
import functools
import json
import math
import os
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.artifact import Artifact, container, files, manifest, writer
from mkldnn_py.errors import ArgumentError, SourceError
from mkldnn_py.network import checks, stored
from mkldnn_py.network.arguments import check_shapes
from mkldnn_py.network.binding import fused_graph
from mkldnn_py.network.blueprint import Blueprint, Node, Port, count_ops, pruned, summary
from mkldnn_py.network.inference import Values
from mkldnn_py.network.ops.operation import F32, MISTAKES, phantom
from mkldnn_py.network.passes import activations, batch_norm, constants, linear, padding
from mkldnn_py.network.passes import winograd as winograd_pass
from mkldnn_py.network.passes.rewriting import Wiring
from mkldnn_py.onednn.panels import panel_layout, winograd_layout
from mkldnn_py.packing import outputs, target
from mkldnn_py.packing.onnx_import import import_model
from mkldnn_py.packing.sources import find_source, folder, naming, onnx_file
from mkldnn_py.packing.sources.onnx_file import InputShapes
from mkldnn_py.packing.sources.sniff import identify
from mkldnn_py.packing.weight import Weight
from mkldnn_py.tensor import Tensor, lay_out
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.record import NETWORK, Record
from mkldnn_py.values.role import Role, make_role
from mkldnn_py.values.text import printable


class NetworkReport(NamedTuple):
    """What `compile_network` wrote. It prints as a few lines.

    Attributes
    ----------
    inputs, outputs : tuple of Port
    ops : dict of str to int
        How many nodes of each op the file holds.
    packed : list of str
        The names of the packed weights.
    nbytes : int
        The size of the file.
    winograd : dict of str to int
        The nodes that run by Winograd's method, each with the side of its squares: 2 or 4.
    winograd_bytes : int
        What that adds to the file.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    ops: dict[str, int]
    packed: list[str]
    nbytes: int
    winograd: dict[str, int]
    winograd_bytes: int

    def __str__(self) -> str:
        lines = summary(self.inputs, self.outputs, self.ops)
        lines.append(f"{len(self.packed)} packed weights, {self.nbytes / 1e6:.1f} MB")
        for side in sorted(set(self.winograd.values()), reverse=True):
            names = [name for name, own in self.winograd.items() if own == side]
            lines.append(
                textwrap.shorten(
                    f"Winograd F({side}x{side}) in {len(names)}: {', '.join(names)}", 300, placeholder=" ..."
                )
            )
        if self.winograd:
            lines.append(f"Winograd's weights add {self.winograd_bytes / 1e6:.1f} MB")
        return "\n".join(map(printable, lines))


def compile_network(
    source: Any,
    output: files.PathLike,
    *,
    input_shapes: InputShapes | None = None,
    winograd: bool = True,
    isa: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> NetworkReport:
    """Write a model as one file that `Network` runs. If that fails, a file that was at `output` is left whole.

    Parameters
    ----------
    source
        An ONNX file, a folder or ``hf://owner/name[/file]`` that holds one, or a compiled file to lay out again.
    output
        It may be the source's own path only if that is a compiled file.
    input_shapes : optional
        The usual shapes of the inputs by name, or one shape for all of them. Free sizes stay free.
    winograd : bool
        Store 3x3 weights transformed, where that is faster at the usual shapes. They take up to 4 times the bytes.
    isa : str, optional
        Choose layouts for a lower instruction set.
    progress : callable, optional
        Called with the bytes written and the total.

    Raises
    ------
    UnsupportedError
        Naming every op that the model needs and networks lack, with its nodes.
    """
    output = files.as_path(output, "output")
    blueprint, metadata = read_source(source, output)
    blueprint = _expecting(blueprint, input_shapes)
    forms = _usual_forms(blueprint)
    before = winograd_pass.sides_in(blueprint)
    sides = {} if not winograd else before if forms is None else winograd_pass.choose(blueprint, forms)
    blueprint, roles = _with_roles(winograd_pass.with_sides(blueprint, sides))
    plan = target.resolve({name: _weight(blueprint.constants[name].shape, role) for name, role in roles.items()}, isa)
    tensors = {
        name: _packed(value, plan.weights[name])
        if name in roles
        else _transformed(value)
        if name in sides
        else writer.pending_value(name, value)
        for name, value in blueprint.constants.items()
    }
    extensions = {NETWORK: stored.to_json(blueprint)}
    try:
        stored.checked(json.loads(json.dumps(extensions[NETWORK])), blueprint.constants)
    except (ValueError, TypeError) as error:
        raise SourceError(f"the model cannot be stored as a network: {error}") from None
    writer.write(
        output,
        tensors,
        aliases={},
        metadata=metadata,
        packed_by=plan.target,
        extensions=extensions,
        requires=(NETWORK,),
        progress=progress,
    )
    return NetworkReport(
        blueprint.inputs,
        blueprint.outputs,
        count_ops(blueprint),
        [*roles, *sides],
        os.path.getsize(output),
        {
            node.name: sides[node.inputs[1]]
            for node in blueprint.nodes
            if node.op == "WinogradConv" and node.inputs[1] in sides
        },
        sum(
            4 * math.prod(shape[:2]) * (math.prod(shape[2:]) - 9)
            for shape in (blueprint.constants[name].shape for name in sides)
        ),
    )


def difference(artifact: Artifact, source: Any) -> str | None:
    """Say how a compiled file differs from what compiling `source` gives, if it does."""
    ours, theirs = stored.read(artifact), read_source(source)[0]
    sides = {
        name: side
        for name, side in winograd_pass.sides_in(ours).items()
        if name in theirs.constants and theirs.constants[name].shape[2:] == (3, 3)
    }
    theirs = _with_roles(winograd_pass.with_sides(theirs, {**winograd_pass.sides_in(theirs), **sides}))[0]
    if stored.to_json(ours)["nodes"] != stored.to_json(theirs)["nodes"] or ours.results != theirs.results:
        return "its graph is not the one that this release makes of the source"
    for name in {**ours.constants, **theirs.constants}:
        pair = [side.constants.get(name) for side in (ours, theirs)]
        first, second = (x.to_dense() if isinstance(x, Tensor) else np.asarray(x) for x in pair)
        # Folded constants can differ in their last bits from one CPU to another.
        if (first.shape, first.dtype) != (second.shape, second.dtype) or not (
            np.allclose(first, second, 1e-6, 0, equal_nan=True)
            if first.dtype.kind == "f"
            else np.array_equal(first, second)
        ):
            return f"tensor {name!r} differs from what the source gives"
    return None


def read_source(source: Any, output: str | None = None) -> tuple[Blueprint, dict[str, str]]:
    """Return the blueprint of a source after the passes that need no shapes, and its metadata."""
    path, locate, parts = find_source(source, folder.choose_onnx)
    with naming(path):
        kind = identify(path)
        if kind == "safetensors" and manifest.KEY in container.Container(path).metadata:
            artifact = Artifact(path)
            return stored.read(artifact), dict(artifact.metadata)
        if kind != "onnx":
            raise ArgumentError("it holds weights but no graph; compile its PyTorch model with mkldnn_py.torch.export")
        onnx, model = onnx_file.load_model(path)
        blueprint = import_model(onnx, model, lambda tensor: onnx_file.tensor_values(onnx, path, tensor, locate))
    if output is not None:
        outputs.protect(output, parts)
    metadata = {entry.key: entry.value for entry in model.metadata_props if entry.key != manifest.KEY}
    del model
    return _simplified(blueprint), metadata


def _simplified(blueprint: Blueprint) -> Blueprint:
    wiring = Wiring(blueprint.nodes, blueprint.results, Values(blueprint), [port.name for port in blueprint.inputs])
    for rule in (
        constants.fold,
        constants.fold,
        constants.deduplicator(),
        activations.recognise,
        padding.absorb,
        linear.recognise,
        batch_norm.fold,
    ):
        wiring.rewrite(rule)
    linear.join_siblings(wiring)
    return pruned(blueprint._replace(nodes=wiring.nodes, results=wiring.results, constants=dict(wiring.values.known)))


def _expecting(blueprint: Blueprint, given: InputShapes | None) -> Blueprint:
    """Note the usual shapes."""
    names = [port.name for port in blueprint.inputs]
    listed = given if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
    if unknown := [name for name in listed if name not in names]:
        raise ArgumentError(f"input_shapes: there is no input {unknown[0]!r}; the inputs are {', '.join(names)}")
    expected: dict[str, Any] = {
        port.name: port.shape
        for port in blueprint.inputs
        if port.shape is not None and all(isinstance(size, int) for size in port.shape)
    }
    expected |= {
        **blueprint.expected,
        **{name: integers(shape, f"the shape of {name!r}", "input_shapes") for name, shape in listed.items()},
    }
    blueprint = blueprint._replace(inputs=_with_true_names(blueprint.inputs, expected), expected=expected)
    check_shapes(blueprint.inputs, expected, "input_shapes")
    return blueprint


def _usual_forms(blueprint: Blueprint) -> dict[str, Array] | None:
    """Try the network on the usual shapes, if those are known, and return a phantom of each value.

    A first axis that is still free counts as a batch of 1, if the network then runs.
    """
    shapes: dict[str, Any] = {
        port.name: (1, *port.shape[1:])
        for port in blueprint.inputs
        if port.shape and all(isinstance(size, int) for size in port.shape[1:])
    }
    shapes |= blueprint.expected
    if any(port.name not in shapes for port in blueprint.inputs) or checks.deciding_inputs(blueprint)[0]:
        return None
    try:
        inputs = {port.name: phantom(shapes[port.name], port.dtype) for port in blueprint.inputs}
        return fused_graph(blueprint, inputs, set()).values.forms
    except MISTAKES as error:
        if shapes != blueprint.expected:
            return None
        raise SourceError(f"the model cannot run on inputs of the shapes {shapes}: {error}") from None


def _with_true_names(ports: tuple[Port, ...], expected: Mapping[str, Shape]) -> tuple[Port, ...]:
    """Where the usual shapes give one name two sizes, the model has misnamed them: tell them apart."""
    sizes = collections.defaultdict(set)
    for port in ports:
        for name, size in zip(port.shape or (), expected.get(port.name, ()), strict=False):
            sizes[name].add(size)
    return tuple(
        port._replace(
            shape=port.shape
            and tuple(
                f"{port.name}_{axis}" if isinstance(size, str) and len(sizes[size]) > 1 else size
                for axis, size in enumerate(port.shape)
            )
        )
        for port in ports
    )


def _role_of(node: Node, weight: Any) -> Role | None:
    """Return what to pack a node's weight for, if oneDNN can run it. The padding does not decide a layout."""
    if weight is None or weight.dtype != F32 or 0 in weight.shape:
        return None
    kind = {"Conv": "conv", "ConvTranspose": "conv_transpose", "Linear": "linear"}[node.op]
    given = node.attributes
    geometry = {
        "stride": given.get("strides", 1),
        "dilation": given.get("dilations", 1),
        "groups": given.get("group", 1),
    }
    if pads := given.get("pads"):
        geometry["padding"] = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=False))
    try:
        return make_role(node.op, kind, weight.shape, None, "read", **geometry)
    except ArgumentError:
        return None


def _with_roles(blueprint: Blueprint) -> tuple[Blueprint, dict[str, Role]]:
    """Give each layer a weight of its own for each role, and return the roles by the names of those."""
    roles: dict[str, Role] = {}
    names: dict[tuple[str, Role], str] = {}
    wiring = Wiring(blueprint.nodes, blueprint.results, Values(blueprint), [port.name for port in blueprint.inputs])
    values = dict(blueprint.constants)

    def rule(wiring: Wiring, node: Node) -> list[Node] | None:
        role = _role_of(node, values.get(node.inputs[1])) if node.op in batch_norm.LAYERS else None
        if role is None:
            return None
        old = node.inputs[1]
        key = old, role._replace(padding=())
        if key not in names:
            names[key] = old if wiring.readers[old] == 1 or isinstance(values[old], Tensor) else wiring.new_name(old)
            values[names[key]], roles[names[key]] = values[old], role
        return [node._replace(inputs=(node.inputs[0], names[key], *node.inputs[2:]))]

    wiring.rewrite(rule)
    return pruned(blueprint._replace(nodes=wiring.nodes, constants=values)), roles


def _weight(shape: Shape, role: Role) -> Weight:
    return Weight(shape, DataType.f32, role, desc=panel_layout(shape, role.geometry))


def _packed(value: Any, weight: Weight) -> writer.Pending:
    assert weight.role is not None
    known = Record(weight.shape, weight.desc, weight.role.groups, weight.role.geometry.transposed, weight.role)
    make = functools.partial(lay_out, value, known.desc, known.groups, known.transposed, known.role, None)
    return writer.Pending(manifest.packed_entry(known), make, known, manifest.Origin(F32, weight.shape))


def _transformed(value: Any) -> writer.Pending:
    known = Record(value.shape, winograd_layout(value.shape), 1, False, None)
    make = functools.partial(lay_out, value, known.desc, 1, False, None, None)
    return writer.Pending(manifest.packed_entry(known), make, known, manifest.Origin(F32, value.shape))
