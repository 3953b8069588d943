"""Read the geometry of layers from an ONNX graph."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mkldnn_py.errors import ArgumentError, Error
from mkldnn_py.packing.weight import Weight
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.role import Role, make_role

_KINDS = {"Conv": "conv", "ConvTranspose": "conv_transpose", "Gemm": "linear", "MatMul": "linear"}


class WeightUse(NamedTuple):
    """A node that takes a weight."""

    op: str
    source: str
    parameters: list[str]  # the weight, and the bias if there is one
    attributes: dict[str, Any]


def _standard(graph: Any, *ops: str) -> Iterator[Any]:
    """Yield the nodes of these types. Another domain may use the same names for something else."""
    return (node for node in graph.node if node.op_type in ops and node.domain in ("", "ai.onnx") and node.output)


def constants(graph: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and tensor of each Constant node."""
    for node in _standard(graph, "Constant"):
        yield from ((node.output[0], attribute.t) for attribute in node.attribute if attribute.name == "value")


def layers(graph: Any) -> list[WeightUse]:
    """Return the layers, with their parameters traced back through Identity nodes."""
    same: dict[str, str] = {}
    for node in _standard(graph, "Identity"):
        same.update((node.output[0], same.get(name, name)) for name in node.input[:1])
    found = []
    for node in _standard(graph, *_KINDS):
        attributes = {
            item.name: list(item.ints) or item.s.decode(errors="replace") or item.i for item in node.attribute
        }
        if len(node.input) > 1:
            found.append(WeightUse(node.op_type, node.input[0], [same.get(n, n) for n in node.input[1:]], attributes))
    return found


def unread_parts(graph: Any) -> list[str]:
    """List what an artifact will not hold."""
    parts = [f"the graph ({len(graph.node)} nodes, with the constants that feed no layer)"]
    parts += [f"{tensor.values.name} (sparse)" for tensor in graph.sparse_initializer]
    inner = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return parts + [f"{tensor.name} (inside a subgraph)" for subgraph in inner for tensor in subgraph.initializer]


def infer_shapes(onnx: Any, model: Any, given: Any) -> dict[str, Shape]:
    """Return the shapes that are fully known, once those of the inputs are filled in."""
    initializers = {tensor.name for tensor in model.graph.initializer}
    inputs = {value.name: value for value in model.graph.input if value.name not in initializers}
    if given is not None and not isinstance(given, Mapping):
        given = dict.fromkeys(inputs, given)
    for name, sizes in (given or {}).items():
        if name not in inputs:
            raise ArgumentError(f"it has no input {name!r}; its inputs are {', '.join(inputs)}")
        dims, shape = inputs[name].type.tensor_type.shape.dim, integers(sizes, f"the shape of {name!r}", "input", 1)
        if len(dims) != len(shape) or any(0 < dim.dim_value != size for dim, size in zip(dims, shape, strict=True)):
            raise ArgumentError(
                f"input {name!r} is {[dim.dim_value or dim.dim_param or '?' for dim in dims]}, not {shape}"
            )
        for dim, size in zip(dims, shape, strict=True):
            dim.dim_value = size
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = model.graph  # the layouts will be general ones
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    shapes = {name: tuple(dim.dim_value for dim in kind.shape.dim) for name, kind in types.items()}
    return {name: shape for name, shape in shapes.items() if shape and min(shape) > 0}


def weights(found: list[WeightUse], tensors: Mapping[str, Shape], shapes: Mapping[str, Shape]) -> dict[str, Weight]:
    """Return how to pack each tensor that is a layer's weight. The caller fills in its type."""
    uses: dict[str, list[Weight]] = {}
    for layer in found:
        if (shape := tensors.get(layer.parameters[0])) is not None:
            swapped = _KINDS[layer.op] == "linear" and not layer.attributes.get("transB")
            try:
                role = _role(layer, shape[::-1] if swapped else shape, shapes.get(layer.source))
            except Error:  # a batched MatMul, say, which is no plain weight
                role = None
            uses.setdefault(layer.parameters[0], []).append(Weight(shape, DataType.undef, role, swapped))
    return {name: weight for name, shared in uses.items() if (weight := _common(shared)) is not None}


def _common(uses: list[Weight]) -> Weight | None:
    """Return what holds for all the nodes that share a weight."""
    roles = [use.role for use in uses if use.role is not None]
    if len(roles) < len(uses) or len({role.kind for role in roles}) > 1 or len({use.swapped for use in uses}) > 1:
        return None
    role = roles[0]
    if len({(other.geometry, other.origin) for other in roles}) > 1:
        role = role._replace(origin="guessed")
    return uses[0]._replace(role=role if len(set(roles)) == 1 else role._replace(input_size=None))


def _role(layer: WeightUse, weight: Shape, source: Shape | None) -> Role:
    kind, given, rank = _KINDS[layer.op], layer.attributes, len(weight) - 2
    if kind == "linear":
        source = source[::-1] if source and given.get("transA") else source
        return make_role(layer.op, kind, weight, source and (math.prod(source[:-1]), source[-1]), "read")
    pads, auto_pad = given.get("pads") or [0] * 2 * rank, str(given.get("auto_pad", "")).lower()
    geometry = {
        "stride": given.get("strides", 1),
        "dilation": given.get("dilations", 1),
        "groups": given.get("group", 1),
        "output_padding": given.get("output_padding", 0),
        "padding": list(zip(pads[:rank], pads[rank:], strict=False)) if auto_pad in ("", "notset") else auto_pad,
    }
    if kind == "conv_transpose" and (auto_pad.startswith("same") or "output_shape" in given):
        bare = make_role(layer.op, kind, weight, None, "guessed", **{**geometry, "padding": 0})
        geometry["padding"] = _transposed_padding(bare, weight, source, given.get("output_shape"), auto_pad)
        if geometry["padding"] is None:
            return bare
    return make_role(layer.op, kind, weight, source, "read", **geometry)


def _transposed_padding(bare: Role, weight: Shape, source: Shape | None, output: Any, auto_pad: str) -> object:
    """Return the padding that cuts a transposed convolution down to the size asked for, or None if none does."""
    rank = len(weight) - 2
    if output is None:  # stride times the input, whatever that is
        source, output = (1, weight[0], *[1] * rank), bare.stride
    if source is None:
        return None
    full = bare.geometry.output_shape(weight, source, "ConvTranspose")[2:]
    totals = [size - wanted for size, wanted in zip(full, output[-rank:], strict=False)]
    step = 1 if auto_pad == "same_upper" else -1
    return [(total // 2, total - total // 2)[::step] for total in totals] if min(totals) >= 0 else None
