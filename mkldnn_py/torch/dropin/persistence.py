"""Store a converted model as an artifact, and rebuild it over the mapping."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.artifact import Artifact, files, writer
from mkldnn_py.artifact.reader import parts
from mkldnn_py.errors import ArgumentTypeError, ArtifactError
from mkldnn_py.onednn import _dlpack
from mkldnn_py.quantization import real_values
from mkldnn_py.tensor import Tensor
from mkldnn_py.torch.dropin import convert, copying, reports
from mkldnn_py.torch.dropin.modules import FoldedBatchNorm, format_strides, kind_of
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.torch.dropin.tensor import lasting, packed_value
from mkldnn_py.torch.tensors import to_torch_dtype
from mkldnn_py.values.arguments import field
from mkldnn_py.values.dtypes import Array

_EXTENSION = "torch"
_FIELDS = ("dtype", "strides", "swapped", "folded", "fused")  # of a packed weight


def _key(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


def save(path: files.PathLike, model: nn.Module) -> None:
    """Write a model from `to_mkldnn` as one artifact, with its packed weights. Nothing is pickled."""
    reports.report(model)  # which refuses any other model
    tensors: dict[str, Any] = {}
    described: dict[str, Any] = {
        "weights": {},
        "folded": [],
        "training": [],
        "report": getattr(model, reports.ATTRIBUTE),
    }
    for name, module in model.named_modules():
        own: dict[str, Any] = dict(copying.own_tensors(module))
        for key, value in own.items():
            if (packed := packed_value(value)) is not None:
                own[key], dtype, *rest, _ = packed.fields()
                described["weights"][_key(name, key)] = dict(zip(_FIELDS, (str(dtype), *rest), strict=True))
        if isinstance(module, FoldedBatchNorm):
            described["folded"].append(name)
        if module.training:
            described["training"].append(name)
        if any(getattr(value, "is_quantized", False) for value in own.values()) or "_packed_params" in vars(module):
            raise ArgumentTypeError(f"save: {name or 'the model'} is a quantized torch module; use torch.save")
        tensors |= {_key(name, key): value for key, value in own.items() if value is not None}
    stored, aliases = writer.gather(tensors)
    writer.write(files.as_path(path), stored, aliases=aliases, metadata={}, extensions={_EXTENSION: described})


def load(path: files.PathLike, model: nn.Module, *, verify: bool = True) -> nn.Module:
    """Rebuild a converted model over the mapping of an artifact, so that processes share its weights.

    Parameters
    ----------
    path
        What `save` wrote.
    model
        The dense model, for its structure only: it may be on the meta device, and it is left untouched.
    verify : bool
        Check the checksum of every tensor.

    Raises
    ------
    ArtifactError
        If the file is damaged, or does not fit `model`; the message names the keys that differ.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"load: expected the dense torch.nn.Module, not {type(model).__name__}")
    artifact = Artifact(path, verify=verify)
    described = parts(artifact)[1].extensions.get(_EXTENSION)
    if described is None:
        raise ArtifactError(f"{artifact.path}: mkldnn_py.torch.save did not write it; open it with mkldnn_py.load")
    try:
        with torch.inference_mode(False):
            return _rebuild(artifact, described, model)
    except ArtifactError:
        raise
    except (ValueError, TypeError, AttributeError, KeyError, RuntimeError) as error:
        raise ArtifactError(f"{artifact.path}: it does not describe this model: {error}") from error


def _forms(artifact: Artifact, described: Any) -> dict[str, Any]:
    """Return the fields of each packed weight. Release 0.1 listed layers, and their memory format."""
    if "weights" in described:
        return field(described, "weights", dict)
    forms = {}
    for name, layer in field(described, "layers", dict).items():
        strides = format_strides(artifact[key := _key(name, "weight")].shape, field(layer, "channels_last", bool))
        forms[key] = {**layer, "strides": list(strides), "swapped": False, "fused": []}
    return forms


def _tensor(stored: Array | Tensor, form: Any, is_parameter: bool) -> torch.Tensor:
    """Return what stands for a stored value. The file may have been packed again, with other weights or types."""
    if form is not None and isinstance(stored, Tensor):
        fields: list[Any] = [
            field(form, name, kind) for name, kind in zip(_FIELDS, (str, list, bool, bool, list), strict=True)
        ]
        return lasting(PackedValue(stored, to_torch_dtype(fields[0]), *fields[1:]), is_parameter)
    values = _mapped(stored)
    if form is not None:
        values = (values.t() if form["swapped"] else values).to(to_torch_dtype(form["dtype"]))
    return nn.Parameter(values, requires_grad=False) if is_parameter else values


def _rebuild(artifact: Artifact, described: Any, model: nn.Module) -> nn.Module:
    forms, folded = _forms(artifact, described), set(field(described, "folded", list))
    modules = dict(model.named_modules())
    if faults := list(_misfits(artifact, modules, forms, folded)):
        more = f"; and {len(faults) - 12} more" if len(faults) > 12 else ""
        raise ArtifactError(f"{artifact.path}: it does not fit this model: {'; '.join(faults[:12])}{more}")
    replacements: dict[int, Any] = {id(modules[name]): FoldedBatchNorm() for name in folded}
    made: dict[int, Any] = {}  # by the id of the artifact's value, so that ties come back
    for name, module in modules.items():
        for key, old in () if name in folded else copying.own_tensors(module):
            stored = artifact[key := _key(name, key)]
            new = made.setdefault(id(stored), _tensor(stored, forms.get(key), isinstance(old, nn.Parameter)))
            # Release 0.1 stored a packed layer's bias as float32, once for each layer.
            is_old_bias = "layers" in described and name in described["layers"] and key == _key(name, "bias")
            if not is_old_bias and replacements.setdefault(id(old), new) is not new:
                raise ArtifactError(f"{artifact.path}: {key} is tied in the model, but not in the file")
    fast, training = copying.substituted(model, replacements), set(field(described, "training", list))
    for name, module in fast.named_modules():
        vars(module)["training"] = name in training
        if _key(name, "bias") in artifact and (name in described.get("layers", ()) or _has_gained_bias(module)):
            module.bias = nn.Parameter(_mapped(artifact[_key(name, "bias")]).to(module.weight.dtype), False)
    return convert.finish(fast, [reports.Line(*line) for line in field(described, "report", list)])


def _has_gained_bias(module: Any) -> bool:
    """Tell whether the bias that a file has for a module must have come from folding."""
    return kind_of(module) in ("conv", "conv_transpose") and module.bias is None


def _misfits(artifact: Artifact, modules: dict[str, Any], forms: dict[str, Any], folded: set[str]) -> Iterator[str]:
    expected: dict[str, tuple[int, ...]] = {}
    for name, module in modules.items():
        if name in folded and not hasattr(module, "running_var"):
            yield f"{name} is a {type(module).__name__} in the model"
        elif name not in folded:
            for key, value in copying.own_tensors(module):
                step = -1 if forms.get(_key(name, key), {}).get("swapped") else 1
                expected[_key(name, key)] = tuple(value.shape)[::step]
            if _key(name, "weight") in forms and _key(name, "bias") in artifact and _has_gained_bias(module):
                expected[_key(name, "bias")] = (module.out_channels,)
            held = {key: v for key, v in vars(module).items() if key[:1] != "_" and isinstance(v, (list, tuple, dict))}
            for key, container in held.items():
                if any(item.is_meta for item in _pytree.tree_leaves(container) if type(item) is torch.Tensor):
                    yield f"{_key(name, key)} holds meta tensors that are not stored; make them buffers"
    yield from (f"the model lacks {name}" for name in sorted(folded - modules.keys()))
    yield from (f"the model lacks {key}" for key in artifact if key not in expected)
    for key, shape in expected.items():
        if key not in artifact:
            yield f"the file lacks {key}"
        elif artifact[key].shape != shape:
            yield f"{key} is {artifact[key].shape} in the file and {shape} in the model"


def _mapped(array: Array | Tensor) -> torch.Tensor:
    """Return a tensor on the file's copy-on-write mapping."""
    if isinstance(array, Tensor):  # the file was packed again, with this weight too
        array = array.to_dense() if array.quantization is None else real_values(array, "load", "weight")
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    data: torch.Tensor = torch.from_dlpack(_dlpack.export(array.reshape(-1).view(np.uint8), False, False))  # type: ignore[attr-defined]
    return data.view(dtype).view(array.shape)
