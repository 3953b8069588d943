"""Compile a torch model into a network, by way of ONNX."""

import inspect
import os
import tempfile
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.artifact.files import PathLike, as_path
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, UnsupportedError, import_extra
from mkldnn_py.network import Network
from mkldnn_py.onednn.inputs import as_array
from mkldnn_py.packing import NetworkReport, compile_network
from mkldnn_py.values.dtypes import Array

# Options that wait until the float network has agreed with the model.
_FOR_THE_LAST_STEP = ("dtype", "calibration", "reduce_range", "isa", "progress", "output_names")
_TOLERANCE = {4: 1e-3, 8: 1e-3, 2: 2e-2}  # of an output's largest magnitude, by the bytes of its floats
_DIFFER_IN_TRAINING = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


def export(
    model: nn.Module, example_inputs: Any, path: PathLike, *, dynamic_shapes: Any = None, **options: Any
) -> NetworkReport:
    """Write a model as a file that `mkldnn_py.Network` runs without torch.

    The model is traced on the example. Nothing is written unless the network then agrees with it on that example.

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
    path = as_path(path)
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"export: model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training and isinstance(module, _DIFFER_IN_TRAINING):
            raise ArgumentError(f"export: {name or 'the model'} is in training mode; call model.eval() first")
    kwargs = _in_order(model, example_inputs) if isinstance(example_inputs, Mapping) else {}
    args = () if kwargs else tuple(example_inputs) if isinstance(example_inputs, (tuple, list)) else (example_inputs,)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        source, trial = os.path.join(folder, "model.onnx"), os.path.join(folder, "trial")
        _write_onnx(model, _copied(args), _copied(kwargs), source, dynamic_shapes)
        arrays = _arrays((args, kwargs))
        if "input_shapes" not in options:
            options["input_shapes"] = dict(zip(_input_names(source), [x.shape for x in arrays], strict=False))
        last = {name: options.pop(name) for name in _FOR_THE_LAST_STEP if name in options}
        winograd = options.pop("winograd", True)
        compile_network(source, trial, winograd=winograd and last.get("dtype") is None, **options)
        result = model(*_copied(args), **_copied(kwargs))
        _require_agreement(Network(trial), arrays, _arrays(result))
        if last.get("output_names") is None:
            last["output_names"] = _output_names(result)
        return compile_network(trial, path, winograd=winograd, **last)


def _in_order(model: nn.Module, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Put keywords in the order of `forward`'s parameters, which is then that of the network's inputs."""
    return {
        name: keywords[name] for name in (*inspect.signature(model.forward).parameters, *keywords) if name in keywords
    }


def _copied(arguments: Any) -> Any:
    """A model may write to its inputs."""
    return _pytree.tree_map_only(torch.Tensor, torch.clone, arguments)


def _arrays(values: Any) -> list[Array]:
    return [as_array(x, "export")[0] for x in _pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def _write_onnx(model: nn.Module, args: Any, kwargs: Any, path: str, dynamic_shapes: Any) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about torch's own insides
            warnings.filterwarnings("ignore", ".*The axis name")  # that inputs share one, as they were asked to
            torch.onnx.export(
                model, args, path, kwargs=kwargs, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UnsupportedError(f"export: torch cannot trace this model to ONNX: {cause}") from error


def _input_names(source: str) -> list[str]:
    graph = import_extra("onnx", "export", "export").load(source, load_external_data=False).graph
    return [value.name for value in graph.input]


def _output_names(result: Any) -> list[str]:
    """Torch names each output after its last op, which changes with the model's depth."""
    count = len(_arrays(result))
    named = result if isinstance(result, Mapping) else result._asdict() if hasattr(result, "_fields") else {}
    names = [key for key, x in named.items() if isinstance(key, str) and key and isinstance(x, torch.Tensor)]
    if len(names) == count:
        return names
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def _require_agreement(network: Network, inputs: list[Array], expected: list[Array]) -> None:
    advice = "It is traced, so it may not branch on values, keep state or draw random numbers"
    results = network.run(None, {port.name: x for port, x in zip(network.inputs, inputs, strict=False)})
    if [(y.shape, y.dtype) for y in results] != [(y.shape, y.dtype) for y in expected]:
        raise UnsupportedError(
            f"export: the network's outputs differ from the model's in number, shape or type. {advice}"
        )
    for port, ours, theirs in zip(network.outputs, results, expected, strict=True):
        tolerance = 0.0 if theirs.dtype.kind in "biu" else _TOLERANCE[theirs.itemsize]
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        if not np.allclose(ours, theirs, 0, tolerance * largest, equal_nan=True):
            with np.errstate(invalid="ignore"):
                gap = np.abs(ours - theirs).max()
            raise UnsupportedError(
                f"export: on the example, output {port.name!r} differs from the model's by {gap:.3g}, "
                f"where its largest value is {largest:.3g}. {advice}"
            )
