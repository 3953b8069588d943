"""Store a converted model as an artifact, and build one over the mapping of any artifact."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from mkldnn_py.artifact import Artifact, files, writer
from mkldnn_py.artifact.reader import VerifiedMeanwhile, parts
from mkldnn_py.errors import ArgumentTypeError, ArtifactError, Error
from mkldnn_py.torch.dropin import calls, convert, copying, file_tensors, folded_models, reports
from mkldnn_py.torch.dropin.absent import AbsentTensor
from mkldnn_py.torch.dropin.filling import Filling
from mkldnn_py.torch.dropin.modules import FoldedBatchNorm
from mkldnn_py.torch.dropin.names import joined
from mkldnn_py.torch.dropin.tensor import packed_value
from mkldnn_py.values.arguments import field
from mkldnn_py.values.record import NETWORK

_EXTENSION = "torch"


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
                described["weights"][joined(name, key)] = dict(
                    zip(file_tensors.FORM_FIELDS, (str(dtype), *rest), strict=True)
                )
        if isinstance(module, FoldedBatchNorm):
            described["folded"].append(name)
        if module.training:
            described["training"].append(name)
        if any(getattr(value, "is_quantized", False) for value in own.values()) or "_packed_params" in vars(module):
            raise ArgumentTypeError(f"save: {name or 'the model'} is a quantized torch module; use torch.save")
        tensors |= {joined(name, key): value for key, value in own.items() if not isinstance(value, AbsentTensor)}
    stored, aliases = writer.gather(tensors)
    writer.write(files.as_path(path), stored, aliases=aliases, metadata={}, extensions={_EXTENSION: described})


def load(
    path: files.PathLike, model: nn.Module, *, verify: bool = True, prefix: str | None = None, strict: bool = True
) -> nn.Module:
    """Return a converted model that runs from the mapping of an artifact, so that processes share its weights.

    Parameters
    ----------
    path
        What `save` or `mkldnn_py.pack` wrote.
    model
        The dense model, for its structure: it may be on the meta device, and it is left untouched.
    verify : bool
        Check the checksum of every tensor that is taken.
    prefix : str, optional
        Take only the file's names that start with it. By default the one that fits best is found.
    strict : bool
        With False, leave out the tensors that the model lacks, and keep the model's own where the file has none.

    Raises
    ------
    ArtifactError
        If the file is damaged, or does not fit `model`; the message names the keys that differ.

    Warns
    -----
    RepackWarning
        Once, if any weights cannot run as they are stored.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"load: expected the dense torch.nn.Module, not {type(model).__name__}")
    if not isinstance(prefix, str | None):
        raise ArgumentTypeError(f"load: prefix must be a str, not {type(prefix).__name__}")
    takes_all = strict and prefix is None
    with VerifiedMeanwhile(path) if verify and takes_all else nullcontext(Artifact(path, verify=verify)) as artifact:
        filling, fast = _filled(artifact, model, prefix, strict)
    calls.note_source(fast, parts(artifact)[0])
    filling.warn_of_copies()
    return fast


def _filled(artifact: Artifact, model: nn.Module, prefix: str | None, strict: bool) -> tuple[Filling, nn.Module]:
    extensions = parts(artifact)[1].extensions
    if NETWORK in extensions:
        raise ArtifactError(
            f"{artifact.path}: it is a compiled network, which needs no model; open it with mkldnn_py.Network"
        )
    try:
        with torch.inference_mode(False):
            if _EXTENSION in extensions:
                return _from_saved(artifact, extensions[_EXTENSION], model, prefix, strict)
            filling = Filling(model, artifact.path, is_saved=False, strict=strict)
            return filling, convert.finish(filling.run(file_tensors.read(artifact, {}), prefix).eval(), filling.lines)
    except Error:
        raise
    except (ValueError, TypeError, AttributeError, KeyError, RuntimeError) as error:
        raise ArtifactError(f"{artifact.path}: it does not describe this model: {error}") from error


def _from_saved(
    artifact: Artifact, described: Any, model: nn.Module, prefix: str | None, strict: bool
) -> tuple[Filling, nn.Module]:
    if "weights" in described:
        tensors = file_tensors.read(artifact, field(described, "weights", dict))
    else:
        tensors = folded_models.read_layers(artifact, field(described, "layers", dict))
    if (folded := field(described, "folded", list)) or "layers" in described:
        model = folded_models.skeleton(model, tensors, folded, described.get("layers", ()))
    filling = Filling(model, artifact.path, is_saved=True, strict=strict)
    fast = filling.run(tensors, prefix)
    if any(name != key for name, key in filling.keys.items()):
        return filling, convert.finish(fast.eval(), filling.lines)
    training = set(field(described, "training", list))
    for name, module in fast.named_modules():
        vars(module)["training"] = name in training
    return filling, convert.finish(fast, [reports.Line(*line) for line in field(described, "report", list)])
