"""`export`: trace a model, compare the network with it, and only then write the file."""

import os
import tempfile
from typing import Any

from torch import nn, no_grad

from mkldnn_py.artifact.files import PathLike, as_path
from mkldnn_py.compiler import compiling as compiler
from mkldnn_py.compiler.network_report import NetworkReport
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, SourceError, UnsupportedError, import_extra
from mkldnn_py.network import Network
from mkldnn_py.torch.exporting.example import Example, output_names

_DIFFER_IN_TRAINING = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


def export(
    model: nn.Module, example_inputs: Any, path: PathLike, *, dynamic_shapes: Any = None, **options: Any
) -> NetworkReport:
    """Write a model as a file that `mkldnn_py.Network` runs without torch.

    The model is traced on the example. Nothing is written unless the network then agrees with it there, on a blank
    input, and at several other sizes. The network refuses the sizes at which the trace does not hold.

    Parameters
    ----------
    model
        In eval mode.
    example_inputs
        A tensor, a tuple of arguments, or a dict of keyword arguments.
    path
    dynamic_shapes : optional
        The sizes that stay free, as for ``torch.onnx.export``: ``({0: "batch"},)`` frees one input's batch.
    **options
        Those of `mkldnn_py.compile_network`. Without ``output_names``, outputs take the keys or fields of the model's
        result, or else are ``output``, or ``output_0`` and so on.
    """
    import_extra("onnxscript", "export", "export")
    from mkldnn_py.torch.exporting import comparison, sizes, tracing

    path = as_path(path)
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"export: model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training and isinstance(module, _DIFFER_IN_TRAINING):
            raise ArgumentError(f"export: {name or 'the model'} is in training mode; call model.eval() first")
    example = Example.of(model, example_inputs)
    with tempfile.TemporaryDirectory() as folder, no_grad():
        source, trial = os.path.join(folder, "model.onnx"), os.path.join(folder, "trial")
        trace = tracing.trace(model, example, dynamic_shapes, source)
        try:
            network = compiler.read_source(source)
        except (UnsupportedError, SourceError) as error:
            raise tracing.refusal(trace, str(error).removeprefix(f"{source}: ")) from None
        blueprint, knowledge = sizes.with_sizes(network.blueprint, trace, example.axis_names(model, dynamic_shapes))
        if options.get("input_shapes") is None:
            options["input_shapes"] = dict(zip([port.name for port in blueprint.inputs], example.shapes, strict=True))
        winograd = options.get("winograd", True) and options.get("dtype") is None
        network = network._replace(blueprint=blueprint)
        compiler.compile_network(network, trial, input_shapes=options["input_shapes"], winograd=winograd)
        result = example.run(model)
        conditions = comparison.proven_conditions(model, Network(trial), example, result, knowledge)
        if options.get("output_names") is None:
            options["output_names"] = output_names(result)
        return compiler.compile_network(
            network._replace(blueprint=blueprint._replace(conditions=conditions)), path, **options
        )
