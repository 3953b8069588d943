"""Turn a torch model into what the compiler takes."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from mkldnn_py.compiler import compiling as compiler
from mkldnn_py.errors import SourceError, UnsupportedError
from mkldnn_py.network import Network
from mkldnn_py.torch.exporting import comparison, sizes, tracing
from mkldnn_py.torch.exporting.example import Example, output_names


def traced(
    model: nn.Module, example: Example, dynamic_shapes: Any, step_inputs: Sequence[str] | None = None
) -> tuple[compiler.SourceNetwork, sizes.SizeKnowledge]:
    """Return a model's trace, with what torch has learned of its sizes. `step_inputs` are as for `tracing.trace`."""
    with tempfile.TemporaryDirectory() as folder:
        trace = tracing.trace(model, example, dynamic_shapes, path := os.path.join(folder, "model.onnx"), step_inputs)
        try:
            network = compiler.read_source(path)
        except (UnsupportedError, SourceError) as error:
            raise tracing.refusal(trace, str(error).removeprefix(f"{path}: ")) from None
    blueprint, knowledge = sizes.with_sizes(network.blueprint, trace, example.axis_names(model, dynamic_shapes))
    return network._replace(blueprint=blueprint), knowledge


def proven(
    model: nn.Module, example: Example, dynamic_shapes: Any, options: Mapping[str, Any]
) -> tuple[compiler.SourceNetwork, list[str]]:
    """Return a trace with the conditions under which it agrees with the model, and names for its outputs."""
    network, knowledge = traced(model, example, dynamic_shapes)
    shapes = dict(zip([port.name for port in network.blueprint.inputs], example.shapes, strict=True))
    winograd = options.get("winograd", True) and options.get("dtype") is None
    with tempfile.TemporaryDirectory() as folder:
        trial, usual = os.path.join(folder, "trial"), options.get("input_shapes")
        compiler.compile_network(network, trial, input_shapes=shapes if usual is None else usual, winograd=winograd)
        result = example.run(model)
        conditions = comparison.proven_conditions(model, Network(trial), example, result, knowledge)
    blueprint = network.blueprint._replace(conditions=conditions, expected=shapes if usual is None else {})
    return network._replace(blueprint=blueprint), output_names(result)
