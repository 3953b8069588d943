"""Read an ONNX model for a session, which tells of it as the file does, and is as lenient as ONNX Runtime."""

import json
from collections.abc import Callable
from typing import Any

from mkldnn_py.checkpoints.sources import naming
from mkldnn_py.compiler.compiling import SourceNetwork
from mkldnn_py.compiler.passes.simplifying import simplified
from mkldnn_py.ir.model import LOOSE, Port
from mkldnn_py.ir.onnx.file import OnnxFile
from mkldnn_py.ir.onnx.importer import import_model
from mkldnn_py.onnxruntime.models import DESCRIPTION, ORIGIN

_FIRST_WITH_DEFAULTS = 4  # the version of ONNX's format before which all initializers had to be listed as inputs


def read_model(path: str, locate: Callable[[str], str], origin: str) -> SourceNetwork:
    """Return the model, in which sizes of one name may differ."""
    with naming(origin):
        blueprint = import_model(file := OnnxFile(path, locate))
    metadata = {DESCRIPTION: json.dumps(_description(file, blueprint.outputs)), ORIGIN: ascii(origin)[1:-1]}
    del file
    return SourceNetwork(simplified(blueprint._replace(inputs=tuple(map(_loose, blueprint.inputs)))), metadata, None)


def _loose(port: Port) -> Port:
    if port.shape is None:
        return port
    return port._replace(shape=tuple(size + LOOSE if isinstance(size, str) else size for size in port.shape))


def _description(file: OnnxFile, outputs: tuple[Port, ...]) -> dict[str, Any]:
    model, graph = file.model, file.model.graph
    stored = {tensor.name for tensor in graph.initializer} | {x.values.name for x in graph.sparse_initializer}

    def declared(value: Any) -> list[Any]:
        tensor = value.type.tensor_type
        shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in tensor.shape.dim
        ]
        return [value.name, f"tensor({file.onnx.TensorProto.DataType.Name(tensor.elem_type).lower()})", shape]

    defaults = stored if model.ir_version >= _FIRST_WITH_DEFAULTS else set()
    return {
        "inputs": [declared(value) for value in graph.input if value.name not in stored],
        "overridable_initializers": [declared(value) for value in graph.input if value.name in defaults],
        "outputs": [[x.name, port.type, declared(x)[2]] for x, port in zip(graph.output, outputs, strict=True)],
        "meta": {
            "producer_name": model.producer_name,
            "graph_name": graph.name,
            "domain": model.domain,
            "description": model.doc_string,
            "graph_description": graph.doc_string,
            "version": model.model_version,
            "custom_metadata_map": file.metadata,
        },
    }
