"""Read the geometry of layers from an ONNX graph."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from mkldnn_py.errors import ArgumentError, Error
from mkldnn_py.packing.sources import onnx_shapes
from mkldnn_py.packing.weight import Weight
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.role import Role, make_role

_KINDS = {"Conv": "conv", "ConvTranspose": "conv_transpose", "Gemm": "linear", "MatMul": "linear"}
_RESHAPING = ("Cast", "CastLike", "DequantizeLinear", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SETTING_FLOATS = 8  # a constant with no more is a setting of some op, such as the scales of Resize
_INSIDE = "it is used inside a function, a branch or a loop"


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
            item.name: list(item.ints) or item.s.decode(errors="replace") or item.f or item.i for item in node.attribute
        }
        if len(node.input) > 1:
            found.append(WeightUse(node.op_type, node.input[0], [same.get(n, n) for n in node.input[1:]], attributes))
    return found


def _inner_bodies(model: Any) -> Iterator[Any]:
    """Yield the functions of a model, and its branches and loops at any depth."""
    bodies = [model.graph, *model.functions]
    for body in bodies:
        bodies += [attribute.g for node in body.node for attribute in node.attribute if attribute.HasField("g")]
    yield from bodies[1:]


def tensors(onnx: Any, model: Any, fed: Collection[str]) -> dict[str, Any]:
    """Return the initializers, the constants that are `fed` to layers, and all other sizeable floats, by name."""

    def is_sizeable(tensor: Any) -> bool:
        return "FLOAT" in _type_name(onnx, tensor) and math.prod(tensor.dims) > _SETTING_FLOATS

    found = {tensor.name: tensor for tensor in model.graph.initializer}
    found |= {name: tensor for name, tensor in constants(model.graph) if name in fed or is_sizeable(tensor)}
    for number, body in enumerate(_inner_bodies(model)):
        own = [(tensor.name, tensor) for tensor in getattr(body, "initializer", ())]
        for name, tensor in (*own, *((name, tensor) for name, tensor in constants(body) if is_sizeable(tensor))):
            found[f"{body.name}#{number}/{name}" if name in found else name] = tensor
    return found


def _type_name(onnx: Any, tensor: Any) -> str:
    known = tensor.data_type in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(tensor.data_type)) if known else ""


def reasons_to_stay_dense(model: Any, found: list[WeightUse]) -> dict[str, str]:
    """Return, by name, why a value that may be a weight is not packed for a layer."""
    graph, reasons = model.graph, {}
    makers = {node.output[0]: node for node in _standard(graph, *_RESHAPING) if node.input}
    for layer in found:
        name = layer.parameters[0]
        if factors := _factors(layer):
            reasons[name] = f"its Gemm has {factors}, which a Linear layer would not apply"
        while (node := makers.pop(name, None)) is not None:
            reasons[name := node.input[0]] = f"it reaches its layer through {node.op_type}"
    functions = {(each.domain, each.name) for each in model.functions}
    callers = [node for node in graph.node if (node.domain, node.op_type) in functions]
    inner = [node for body in _inner_bodies(model) for node in body.node]
    return {name: _INSIDE for node in (*callers, *inner) for name in node.input} | reasons


def _factors(layer: WeightUse) -> str:
    names = ("alpha", "beta") if any(layer.parameters[1:]) else ("alpha",)
    return " and ".join(f"{name}={layer.attributes[name]:g}" for name in names if layer.attributes.get(name, 1) != 1)


def source_shapes(model: Any, found: list[WeightUse], given: Any) -> dict[str, Shape]:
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
    shapes = onnx_shapes.declared(model.graph)
    if shapes.keys().isdisjoint(inputs) or all(layer.source in shapes for layer in found):
        return shapes
    outline = _without_weights(model)
    most_bytes = limits.INFERENCE_BYTES + 256 * len(outline)
    if (inferred := onnx_shapes.inferred(outline, most_bytes, limits.INFERENCE_SECONDS)) is None:
        raise ArgumentError(
            f"working out its shapes failed within the limit of {most_bytes >> 20} MiB and "
            f"{limits.INFERENCE_SECONDS} seconds"
        )
    return shapes | inferred


def _without_weights(model: Any) -> bytes:
    """Return a model without the values of its large initializers, which decide no shape."""
    outline = type(model)(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    for part in ("node", "input", "output", "value_info"):
        getattr(outline.graph, part).extend(getattr(model.graph, part))
    for tensor in model.graph.initializer:
        is_small = math.prod(tensor.dims) <= limits.SETTING_ELEMENTS
        hollow = type(tensor)(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        outline.graph.initializer.append(tensor if is_small else hollow)
    return bytes(outline.SerializeToString())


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
            role = None if _factors(layer) else role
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
        if source is None and "output_shape" in given:
            return bare
        geometry |= _transposed_padding(bare, weight, source, given.get("output_shape"), auto_pad)
    return make_role(layer.op, kind, weight, source, "read", **geometry)


def _transposed_padding(bare: Role, weight: Shape, source: Any, output: Any, auto_pad: str) -> dict[str, Any]:
    """Return the padding that cuts a transposed convolution down to the size asked for, or that fills it up."""
    rank = len(weight) - 2
    if output is None:  # stride times the input, whatever that is
        source, output = (1, weight[0], *[1] * rank), bare.stride
    full = bare.geometry.output_shape(weight, source, "ConvTranspose")[2:]
    excess = [size - wanted for size, wanted in zip(full, output[-rank:], strict=False)]
    step = 1 if auto_pad == "same_upper" else -1
    return {
        "padding": [(cut // 2, cut - cut // 2)[::step] for cut in (max(each, 0) for each in excess)],
        "output_padding": [own + max(-each, 0) for own, each in zip(bare.output_padding, excess, strict=False)],
    }
