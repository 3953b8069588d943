"""`export`: trace a model, compare the network with it, and only then write the file."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import nn, no_grad

from mkldnn_py.artifact.files import PathLike, as_path
from mkldnn_py.compiler import compiling as compiler
from mkldnn_py.compiler.network_report import NetworkReport
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, import_extra
from mkldnn_py.torch.exporting import pretrained
from mkldnn_py.torch.exporting.example import Example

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
        A tensor, a tuple of arguments, or a dict of keyword arguments. A model of transformers or timm needs none.
        One that generates is written with its cache and with free sizes, unless ``use_cache`` is off.
    path
    dynamic_shapes : optional
        The sizes that stay free, as for ``torch.onnx.export``: ``({0: "batch"},)`` frees one input's batch.
    **options
        Those of `mkldnn_py.compile_network`. Without ``output_names``, outputs take the keys or fields of the model's
        result, or else are ``output``, or ``output_0`` and so on.
    """
    import_extra("onnxscript", "export", "export")
    from mkldnn_py.torch.exporting import decoders, sources

    path = as_path(path)
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"export: model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training and isinstance(module, _DIFFER_IN_TRAINING):
            raise ArgumentError(f"export: {name or 'the model'} is in training mode; call model.eval() first")
    with no_grad():
        if _generates(model, example_inputs):
            return decoders.export(model, path, options)
        if example_inputs is None:
            logging.getLogger("mkldnn_py").info("Tracing the model, and comparing the network with it")
            example_inputs, free = pretrained.example_for(model, options.get("input_shapes"))
            dynamic_shapes = dynamic_shapes or free
            if not options.get("input_shapes"):
                options["input_shapes"] = {name: (1, *x.shape[1:]) for name, x in example_inputs.items()}
        network, names = sources.proven(model, Example.of(model, example_inputs), dynamic_shapes, options)
    if options.get("output_names") is None:
        options["output_names"] = names
    return compiler.compile_network(network, path, **options)


def _generates(model: Any, example_inputs: Any) -> bool:
    """Tell whether a model is to be exported with its cache."""
    if not pretrained.is_of_transformers(model) or not model.can_generate():
        return False
    usually = getattr(model.config.get_text_config(decoder=True), "use_cache", False)
    given = example_inputs.get("use_cache") if isinstance(example_inputs, Mapping) else None
    return bool(example_inputs is None or (usually if given is None else given))
