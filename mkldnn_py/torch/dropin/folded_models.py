"""What the files, pickles and state dicts of release 0.1 need. It folded batch norms into convolutions."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from mkldnn_py.artifact import Artifact
from mkldnn_py.errors import UnsupportedError
from mkldnn_py.torch.dropin import calls, copying, file_tensors, foreign
from mkldnn_py.torch.dropin.file_tensors import FileTensor
from mkldnn_py.torch.dropin.modules import PACKED_CLASSES, FoldedBatchNorm, PackedLayer, format_strides, kind_of
from mkldnn_py.torch.dropin.names import joined
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.torch.dropin.tensor import lasting
from mkldnn_py.values.arguments import field

_OLD_FIELDS = ("_original", "_shared", "_layer", "is_folded", "_kind", "_description")
_GAINED_BIAS = "_mkldnn_py_gained_bias"


class SharedWeight:
    """The `tensor`, `dtype` and `channels_last` of tied layers, until `restore_layer` has made a weight of them."""


def restore_layer(layer: PackedLayer, state: dict[str, Any]) -> None:
    """Fill a layer from a pickle of `PackedLayer` itself, which held its weight and bias outside its parameters."""
    old = {name: state.pop(name, None) for name in _OLD_FIELDS}
    shared, bias = old["_shared"], old["_layer"].bias
    nn.Module.__setstate__(layer, state)
    layer.__class__ = PACKED_CLASSES[getattr(nn, old["_original"])]
    if "weight" not in vars(shared):
        strides = format_strides(shared.tensor.shape, shared.channels_last)
        shared.weight = lasting(PackedValue(shared.tensor, shared.dtype, strides, is_folded=old["is_folded"]), True)
    values = None if bias is None else nn.Parameter(torch.tensor(bias, dtype=shared.dtype, device="cpu"), False)
    layer._parameters.update(weight=shared.weight, bias=values)
    calls.keep_state_plain(layer)


class FusedForward:
    """What stood for the ``forward`` of a traced `module`. It now runs the module's own, in a scope."""

    module: nn.Module

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.module).forward.__get__(self.module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        calls.enter(self, (), {})  # type: ignore[arg-type]
        try:
            return type(self.module).forward(self.module, *args, **kwargs)
        finally:
            calls.leave(self, (), None)  # type: ignore[arg-type]


def densify_inputs(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The hook by which those models take inputs in an mkldnn layout."""
    return tuple(map(foreign.to_dense, args)), {name: foreign.to_dense(value) for name, value in kwargs.items()}


def refuse_unfolded_state(model: nn.Module, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
    """Raise before anything is loaded, if `state` has a batch norm that `model` has folded."""
    for name, module in model.named_modules(prefix=prefix.removesuffix(".")):
        if isinstance(module, FoldedBatchNorm) and any(key.startswith(f"{name}.") for key in state):
            raise UnsupportedError(f"{name} is folded; load these weights into the dense model and convert it again")


def adopt_folded_state(had_example: bool, *arguments: Any) -> None:
    """The name and the signature under which stored models hold `take_folded_state`."""
    take_folded_state(*arguments)


def take_folded_state(model: nn.Module, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
    """Let a model load the state of a folded one: its convolutions gain a bias, and those batch norms do nothing.

    A state may also just leave batch norms out, so each needs evidence. That is the version of a `FoldedBatchNorm` in
    the state's metadata or, where that is lost, a new bias of the norm's size.
    """
    modules = dict(model.named_modules(prefix=prefix.removesuffix(".")))
    owners = {key.rpartition(".")[0] for key in state}
    absent = {
        name: each
        for name, each in modules.items()
        if isinstance(each, nn.modules.batchnorm._BatchNorm) and name not in owners and each.track_running_stats
    }
    layers = {name: each for name, each in modules.items() if isinstance(each, PackedLayer)}
    for name, layer in layers.items():
        if f"{name}.weight" in state and f"{name}.bias" not in state and vars(layer).pop(_GAINED_BIAS, False):
            layer.bias = None
    gaining = [layer for name, layer in layers.items() if layer.bias is None and f"{name}.bias" in state]
    versions = {name: getattr(state, "_metadata", {}).get(name, {}).get("version") for name in absent}
    folded = {name: norm for name, norm in absent.items() if versions[name] == FoldedBatchNorm._version}
    gained = sorted(state[f"{name}.bias"].numel() for name, layer in layers.items() if layer in gaining)
    if not any(versions.values()) and gained == sorted(norm.num_features for norm in absent.values()):
        folded = absent
    if not layers.keys() <= owners or len(gaining) > len(folded):
        return
    for layer in gaining:
        layer.bias = torch.zeros(layer.out_channels, dtype=layer.weight.dtype)  # type: ignore[call-overload]
        vars(layer)[_GAINED_BIAS] = True
    for name, norm in folded.items():
        identity = {"weight": 1, "running_var": 1 - norm.eps}
        state.update(
            {f"{name}.{key}": torch.full_like(x, identity.get(key, 0)) for key, x in norm.state_dict().items()}
        )


def read_layers(artifact: Artifact, layers: dict[str, Any]) -> dict[str, FileTensor]:
    """Describe a file that lists layers with their memory format, and holds their biases as float32."""
    forms = {}
    for name, layer in layers.items():
        strides = format_strides(artifact[key := joined(name, "weight")].shape, field(layer, "channels_last", bool))
        forms[key] = {**layer, "strides": list(strides), "swapped": False, "fused": []}
    tensors = file_tensors.read(artifact, forms)
    for name in layers:
        if (bias := joined(name, "bias")) in tensors:
            tensors[bias] = tensors[bias]._replace(dtype=tensors[joined(name, "weight")].dtype)
    return tensors


def skeleton(model: nn.Module, tensors: dict[str, FileTensor], folded: list[str], layers: Collection[str]) -> nn.Module:
    """Return `model` as folding left it. Convolutions have gained a bias, and `layers` each have one of their own."""
    modules = dict(model.named_modules())
    replacements: dict[int, Any] = {id(x): x for module in modules.values() for _, x in copying.own_tensors(module)}
    for name in folded:
        if not hasattr(modules.get(name), "running_var"):
            raise ValueError(f"the model has no batch norm {name}")
        replacements[id(modules[name])] = FoldedBatchNorm()
    result = copying.substituted(model, replacements)
    for name, module in result.named_modules():
        has_gained = kind_of(module) in ("conv", "conv_transpose") and module.bias is None
        if joined(name, "bias") in tensors and (has_gained or (name in layers and kind_of(module))):
            outputs: Any = module.out_features if kind_of(module) == "linear" else module.out_channels
            module.bias = nn.Parameter(torch.empty(outputs, device="meta"))
    return result
