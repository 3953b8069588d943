"""Copy a model with some of its parts replaced."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from mkldnn_py.torch.dropin import reports
from mkldnn_py.torch.dropin.fusion import FusedForward
from mkldnn_py.torch.dropin.modules import FoldedBatchNorm, refuse_unfolded_state
from mkldnn_py.torch.dropin.tracing import Signature


def own_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the parameters, buffers and tensor attributes of `module` itself."""
    for holder in (module._parameters, module._buffers, vars(module)):
        yield from ((name, value) for name, value in holder.items() if isinstance(value, torch.Tensor))


def substituted(model: nn.Module, replacements: Mapping[int, Any]) -> nn.Module:
    """Return a deep copy of `model` with `replacements` for the objects that have these ids."""
    memo = dict(replacements)
    for module in model.modules():
        for _, value in own_tensors(module):
            if not value.is_leaf and id(value) not in memo:  # weight norm leaves one, and deepcopy refuses it
                memo[id(value)] = value.detach().clone()
        for value in vars(module).values():
            if isinstance(value, (dict, set)) and not value:  # most of a module is empty tables of hooks
                memo.setdefault(id(value), value.copy())
    return copy.deepcopy(model, memo)


def densify_inputs(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Take inputs in torch's own mkldnn layout. Pickles name this hook."""

    def dense(value: Any) -> Any:
        return value.to_dense() if isinstance(value, torch.Tensor) and value.is_mkldnn else value

    return tuple(map(dense, args)), {name: dense(value) for name, value in kwargs.items()}


def finish(model: nn.Module, regions: Mapping[str, Signature], lines: list[reports.Line]) -> nn.Module:
    """Turn a copy whose layers were replaced into the converted model."""
    for parameter in model.parameters():
        parameter.requires_grad = False
    for name, signature in regions.items():
        module = model.get_submodule(name)
        vars(module)["forward"] = FusedForward(module, signature)
    if regions and any(isinstance(module, FoldedBatchNorm) for module in model.modules()):
        model.register_load_state_dict_pre_hook(refuse_unfolded_state)
    if model._modules and densify_inputs not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(densify_inputs, with_kwargs=True, prepend=True)
    vars(model)[reports.ATTRIBUTE] = tuple(map(tuple, lines))
    return model
