"""The weights of an ONNX model."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mkldnn_py.artifact import container, files
from mkldnn_py.errors import ArgumentError, SourceError, import_extra
from mkldnn_py.packing.checkpoint import Checkpoint, Locate, Member
from mkldnn_py.packing.sources import onnx_graph
from mkldnn_py.packing.weight import Weight
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import FLOATS, Array, to_data_type

InputShapes: TypeAlias = Mapping[str, Sequence[int]] | Sequence[int]


def load_model(path: str) -> tuple[Any, Any]:
    """Return the onnx module, and a model without its external data."""
    onnx = import_extra("onnx", "onnx", f"reading {path}")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except MemoryError:
        raise
    except Exception as error:  # protobuf's, whose class depends on its build
        raise ArgumentError(f"it starts like ONNX, but is damaged or something else: {error}") from None
    if not model.HasField("graph"):
        raise ArgumentError("it starts like ONNX, but holds no graph")
    return onnx, model


def tensor_values(onnx: Any, path: str, tensor: Any, locate: Locate) -> Array:
    """Return the values of a tensor of the model at `path`, wherever they are stored."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return _inline(onnx, path, tensor)
    shape = tuple(integer(size, "a shape", tensor.name) for size in tensor.dims)
    entry = container.plain_entry(tensor.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), shape)
    return _external(tensor.name, tensor, entry, locate)()


def read(path: str, locate: Locate, input_shapes: InputShapes | None) -> Checkpoint:
    """Return the weights, wherever they stand, with the geometry of the layers of the main graph."""
    onnx, model = load_model(path)
    graph = model.graph
    layers = onnx_graph.layers(graph)
    checkpoint = Checkpoint(metadata={entry.key: entry.value for entry in model.metadata_props})
    checkpoint.left_out = [f"the graph ({len(graph.node)} nodes, with its small constants)"]
    for tensor in graph.sparse_initializer:
        checkpoint.lose(tensor.values.name, "sparse")
    reasons = onnx_graph.reasons_to_stay_dense(model, layers)
    tensors = onnx_graph.tensors(onnx, model, {name for layer in layers for name in layer.parameters} | reasons.keys())
    shapes = {name: tuple(integer(size, "a shape", name) for size in tensor.dims) for name, tensor in tensors.items()}
    weights = onnx_graph.weights(layers, shapes, onnx_graph.source_shapes(model, layers, input_shapes))
    for name, tensor in tensors.items():
        try:
            entry = container.plain_entry(name, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), shapes[name])
        except (KeyError, TypeError):
            checkpoint.lose(name, "safetensors lacks its type", tensor.data_type != onnx.TensorProto.STRING)
            continue
        load = functools.partial(_inline, onnx, path, tensor)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            load = _external(name, tensor, entry, locate)
        weight = Weight(entry.shape, to_data_type(entry.dtype))
        if name in weights and weight.data_type in FLOATS:
            weight = weights[name]._replace(data_type=weight.data_type)
        elif name in reasons and len(entry.shape) > 1:
            checkpoint.left_out.append(f"the packing of {name} ({reasons[name]})")
        checkpoint.members[name] = Member(entry.dtype, entry.shape, load, None, weight)
    return checkpoint


def _inline(onnx: Any, path: str, tensor: Any) -> Array:
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError) as error:
        raise SourceError(f"{path}: tensor {tensor.name!r} is damaged: {error}") from None


def _external(name: str, tensor: Any, entry: container.Entry, locate: Locate) -> functools.partial[Array]:
    """Check where a tensor's bytes are. onnx's own loader refuses the links that the hub's cache is made of."""
    where = {item.key: item.value for item in tensor.external_data}
    path, offset = locate(where.get("location", "")), int(where.get("offset", 0))
    size = files.require_regular(path).st_size
    if offset < 0 or int(where.get("length", entry.nbytes)) != entry.nbytes or offset + entry.nbytes > size:
        raise ArgumentError(f"tensor {name!r} needs {entry.nbytes:,} bytes at {offset:,} of {path}, which has {size:,}")
    return functools.partial(_read_external, path, offset, entry)


def _read_external(path: str, offset: int, entry: container.Entry) -> Array:
    return np.fromfile(path, entry.dtype, math.prod(entry.shape), offset=offset).reshape(entry.shape)
