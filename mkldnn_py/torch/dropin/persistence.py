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
from mkldnn_py.tensor import Tensor
from mkldnn_py.torch.dropin import copying, reports
from mkldnn_py.torch.dropin.fusion import FusedForward
from mkldnn_py.torch.dropin.modules import KINDS, FoldedBatchNorm, PackedLayer, SharedWeight
from mkldnn_py.torch.tensors import to_torch_dtype
from mkldnn_py.values.arguments import field
from mkldnn_py.values.dtypes import Array

_EXTENSION = "torch"


def _key(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


def save(path: files.PathLike, model: nn.Module) -> None:
    """Write a model from `to_mkldnn` as one artifact, with its packed weights and its fusions. Nothing is pickled."""
    lines = reports.report(model)
    tensors: dict[str, Any] = {}
    described: dict[str, Any] = {"layers": {}, "folded": [], "regions": {}, "training": [], "report": lines}
    for name, module in model.named_modules():
        own: dict[str, Any] = dict(copying.own_tensors(module))
        if isinstance(module, PackedLayer):
            own = {"weight": module.layer.weight, "bias": module.layer.bias}
            shared = module._shared
            described["layers"][name] = {
                "dtype": str(shared.dtype),
                "channels_last": shared.channels_last,
                "folded": module.is_folded,
            }
        elif isinstance(module, FoldedBatchNorm):
            described["folded"].append(name)
        if isinstance(forward := vars(module).get("forward"), FusedForward):
            described["regions"][name] = forward.signature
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
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise ArtifactError(f"{artifact.path}: it does not describe this model: {error}") from error


def _rebuild(artifact: Artifact, described: Any, model: nn.Module) -> nn.Module:
    layers, folded = field(described, "layers", dict), set(field(described, "folded", list))
    modules = dict(model.named_modules())
    if faults := list(_misfits(artifact, modules, layers, folded)):
        more = f"; and {len(faults) - 12} more" if len(faults) > 12 else ""
        raise ArtifactError(f"{artifact.path}: it does not fit this model: {'; '.join(faults[:12])}{more}")
    replacements: dict[int, Any] = {}
    made: dict[int, Any] = {}  # by the id of the artifact's value, so that ties come back
    for name, module in modules.items():
        if name in folded:
            replacements[id(module)] = FoldedBatchNorm()
        elif name in layers:
            weight, form = artifact[_key(name, "weight")], layers[name]
            shared = SharedWeight(weight, to_torch_dtype(form["dtype"]), field(form, "channels_last", bool))
            bias = artifact.get(_key(name, "bias"))
            replacements[id(module)] = PackedLayer(
                module, made.setdefault(id(weight), shared), bias, field(form, "folded", bool)
            )
        else:
            for key, old in copying.own_tensors(module):
                new = _mapped(array := artifact[_key(name, key)])
                new = nn.Parameter(new, requires_grad=False) if isinstance(old, nn.Parameter) else new
                if replacements.setdefault(id(old), made.setdefault(id(array), new)) is not made[id(array)]:
                    raise ArtifactError(f"{artifact.path}: {_key(name, key)} is tied in the model, but not in the file")
    fast, training = copying.substituted(model, replacements), set(field(described, "training", list))
    for name, module in fast.named_modules():
        vars(module)["training"] = name in training
    regions = {name: tuple(map(tuple, signature)) for name, signature in field(described, "regions", dict).items()}
    return copying.finish(fast, regions, [reports.Line(*line) for line in field(described, "report", list)])


def _misfits(artifact: Artifact, modules: dict[str, Any], layers: dict[str, Any], folded: set[str]) -> Iterator[str]:
    expected: dict[str, tuple[int, ...]] = {}
    for name, module in modules.items():
        if (name in layers and type(module) not in KINDS) or (name in folded and not hasattr(module, "running_var")):
            yield f"{name} is a {type(module).__name__} in the model"
        elif name not in folded:
            expected |= {_key(name, key): tuple(value.shape) for key, value in copying.own_tensors(module)}
            if name in layers and layers[name]["folded"]:
                expected[_key(name, "bias")] = (module.out_channels,)
            held = {key: v for key, v in vars(module).items() if key[:1] != "_" and isinstance(v, (list, tuple, dict))}
            for key, value in held.items():
                if any(item.is_meta for item in _pytree.tree_leaves(value) if type(item) is torch.Tensor):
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
        array = array.to_dense()
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    data: torch.Tensor = torch.from_dlpack(_dlpack.export(array.reshape(-1).view(np.uint8), False, False))  # type: ignore[attr-defined]
    return data.view(dtype).view(array.shape)
