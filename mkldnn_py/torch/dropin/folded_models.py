"""What the pickles and state dicts of release 0.1 need. It folded batch norms into convolutions."""

import inspect
from typing import Any

import torch
from torch import nn

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.torch.dropin import calls, foreign
from mkldnn_py.torch.dropin.modules import FoldedBatchNorm, PackedLayer

_GAINED_BIAS = "_mkldnn_py_gained_bias"


class SharedWeight:
    """The `tensor`, `dtype` and `channels_last` of tied layers, until `PackedLayer` has made a weight of them."""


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


def adopt_folded_state(
    had_example: bool, model: nn.Module, state: dict[str, Any], prefix: str, *arguments: Any
) -> None:
    """Let a model load the state of a folded one: its convolutions gain a bias, and those batch norms do nothing.

    A state that merely leaves batch norms out is told apart by their version in its metadata. Without that, it is
    taken as folded if it brings a new bias, or if the model was converted with an example, as folding needed.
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
    versions = {getattr(state, "_metadata", {}).get(name, {}).get("version") for name in absent}
    if (
        not layers.keys() <= owners
        or len(gaining) > len(absent)
        or not (versions == {1} or (versions == {None} and (gaining or had_example)))
    ):
        return
    for layer in gaining:
        layer.bias = torch.zeros(layer.out_channels, dtype=layer.weight.dtype)  # type: ignore[call-overload]
        vars(layer)[_GAINED_BIAS] = True
    for name, norm in absent.items():
        identity = {"weight": 1, "running_var": 1 - norm.eps}
        state.update(
            {f"{name}.{key}": torch.full_like(x, identity.get(key, 0)) for key, x in norm.state_dict().items()}
        )
