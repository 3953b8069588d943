"""The weights of an ONNX model, with the geometry of their layers. The model need not be one that we can run."""

import collections
import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mkldnn_py.checkpoints.checkpoint import Checkpoint, Locate, Member
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.errors import ArgumentError, Error
from mkldnn_py.ir.inference import Values
from mkldnn_py.ir.input_shapes import InputShapes, expecting
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.onnx.file import OnnxFile
from mkldnn_py.ir.onnx.importer import Importer
from mkldnn_py.ir.ops import OPS
from mkldnn_py.ir.ops.operation import MISTAKES, Form
from mkldnn_py.ir.roles import KINDS, role_of
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import FLOATS, Array, Shape, to_data_type

_RESHAPING = ("Cast", "CastLike", "DequantizeLinear", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SETTING_FLOATS = 8  # a constant with no more is a setting of some op, such as the scales of Resize


def read(path: str, locate: Locate, input_shapes: InputShapes | None) -> Checkpoint:
    """Return the initializers, the constants that layers take, and all other sizeable floats."""
    file = OnnxFile(path, locate)
    importer = Importer(file, functools.partial(_value_if_small, file))
    nodes, shapes = _without_identities(importer.blueprint.nodes), _known_shapes(file, importer, input_shapes)
    uses, taken = collections.defaultdict(list), set(importer.initializers)
    for node in nodes:
        if node.op in KINDS and node.input(1):
            uses[node.inputs[1]].append(node)
            taken.update(node.inputs[1:])
    reasons = _reasons_to_stay_dense(nodes, uses)
    taken |= reasons.keys()

    left_out = [f"the graph ({len(file.model.graph.node)} nodes, with its small constants)"]
    checkpoint = Checkpoint(metadata=file.metadata, left_out=left_out)
    for name, tensor in importer.tensors.items():
        if not hasattr(tensor, "data_type"):
            checkpoint.lose(name, "sparse")
            continue
        try:
            entry = file.entry(tensor)
        except (KeyError, TypeError):
            checkpoint.lose(name, "safetensors lacks its type", tensor.data_type != file.onnx.TensorProto.STRING)
            continue
        if name not in taken and ("float" not in entry.dtype.name or math.prod(entry.shape) <= _SETTING_FLOATS):
            continue
        weight = Weight(entry.shape, to_data_type(entry.dtype))
        if name in reasons and len(entry.shape) > 1:
            left_out.append(f"the packing of {name} ({reasons[name]})")
        elif name in uses and weight.data_type in FLOATS:
            weight = _for_layers(weight, uses[name], shapes)
        checkpoint.members[name] = Member(entry.dtype, entry.shape, file.reader(tensor), None, weight)
    return checkpoint


def _value_if_small(file: OnnxFile, tensor: Any) -> Array:
    """Large values decide no shape, and are read only when they are packed."""
    entry = file.entry(tensor)
    is_small = math.prod(entry.shape) <= limits.SETTING_ELEMENTS
    return file.reader(tensor)() if is_small else np.broadcast_to(np.zeros((), entry.dtype), entry.shape)


def _without_identities(nodes: list[Node]) -> list[Node]:
    """Return the nodes, with their inputs traced back through Identity nodes."""
    same: dict[str, str] = {}
    for node in nodes:
        if node.op == "Identity" and node.outputs:
            same[node.outputs[0]] = same.get(node.input(0), node.input(0))
    return [node._replace(inputs=tuple(same.get(name, name) for name in node.inputs)) for node in nodes]


def _known_shapes(file: OnnxFile, importer: Importer, given: InputShapes | None) -> dict[str, Shape]:
    """Return the shapes that the model declares in full, and those that follow from them and from the `given`."""
    blueprint = expecting(importer.blueprint, given)
    small = {name: value for name, value in importer.constants.items() if value.size <= limits.SETTING_ELEMENTS}
    values = Values(blueprint._replace(constants=small))
    values.forms.update(importer.constants)
    for port in (*[importer.port(value, "value") for value in file.model.graph.value_info], *blueprint.inputs):
        shape: Any = blueprint.expected.get(port.name, port.shape)
        if shape and all(isinstance(size, int) and size for size in shape):
            values.forms.setdefault(port.name, Form(shape, port.dtype))
    for node in blueprint.nodes:
        if node.op in OPS and all(name in values.forms for name in filter(None, node.inputs)):
            with contextlib.suppress(ArgumentError):  # what follows gets general layouts
                values.infer(node)
    return {name: form.shape for name, form in values.forms.items() if form.size}


def _reasons_to_stay_dense(nodes: list[Node], uses: Mapping[str, list[Node]]) -> dict[str, str]:
    makers = {node.outputs[0]: node for node in nodes if node.op in _RESHAPING and node.inputs and node.outputs}
    reasons = {}
    for name, layers in uses.items():
        for layer in layers:
            factors = {key: layer.attributes.get(key, 1) for key in ("alpha", "beta")[: 2 if layer.input(2) else 1]}
            if listed := " and ".join(f"{key}={value:g}" for key, value in factors.items() if value != 1):
                reasons[name] = f"its Gemm has {listed}, which a Linear layer would not apply"
        while (node := makers.pop(name, None)) is not None:
            reasons[name := node.inputs[0]] = f"it reaches its layer through {node.op}"
    return reasons


def _for_layers(dense: Weight, layers: list[Node], shapes: Mapping[str, Shape]) -> Weight:
    """Return how to pack a weight so that it serves all the layers that share it."""
    uses = {(KINDS[node.op], KINDS[node.op] == "linear" and not node.attributes.get("transB")) for node in layers}
    _, swapped = uses.pop()
    shape = dense.source_shape[::-1] if swapped else dense.source_shape
    try:
        role, *others = [role_of(node.op, node.attributes, shape, shapes.get(node.inputs[0])) for node in layers]
    except (Error, *MISTAKES):  # a batched MatMul, say, which is no plain weight
        return dense
    if any((other.geometry, other.origin) != (role.geometry, role.origin) for other in others):
        role = role._replace(origin="guessed", input_size=None)
    elif any(other != role for other in others):
        role = role._replace(input_size=None)
    return dense if uses else dense._replace(role=role, swapped=swapped)
