"""Copy a model with some of its parts replaced."""

import copy
import functools
import gc
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

_SHARED_ANYWAY: tuple[type, ...] = (
    type,
    types.FunctionType,
    types.ModuleType,
    types.BuiltinFunctionType,
    torch.Tensor,
    str,
    int,
    float,
)


def own_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the parameters, buffers and tensor attributes of `module` itself."""
    for holder in (module._parameters, module._buffers, vars(module)):
        yield from ((name, value) for name, value in holder.items() if isinstance(value, torch.Tensor))


def on_meta(value: torch.Tensor) -> torch.Tensor:
    """Return a tensor or parameter like `value` that has no values."""
    hollow = torch.empty(value.shape, dtype=value.dtype, device="meta")
    return nn.Parameter(hollow, requires_grad=False) if isinstance(value, nn.Parameter) else hollow


def substituted(model: nn.Module, replacements: Mapping[int, Any]) -> nn.Module:
    """Return a deep copy of `model` with `replacements` for the objects that have these ids.

    What cannot be copied, such as a lock or a file, is shared with the original.
    """
    memo = dict(replacements)
    for module in model.modules():
        for _, value in own_tensors(module):
            if not value.is_leaf and id(value) not in memo:  # weight norm leaves one, and deepcopy refuses it
                memo[id(value)] = value.detach().clone()
        for value in vars(module).values():
            if isinstance(value, (dict, set)) and not value:  # most of a module is empty tables of hooks
                memo.setdefault(id(value), value.copy())
    try:
        return copy.deepcopy(model, dict(memo))
    except (TypeError, RuntimeError):
        return copy.deepcopy(model, dict(_uncopyable(model)) | memo)


def _uncopyable(model: nn.Module) -> Iterator[tuple[int, Any]]:
    """Yield the id of each object in a model that deepcopy refuses, and what stands for it."""
    waiting, seen = [model], {id(model)}
    for item in waiting:
        if isinstance(item, torch.Tensor) and not item.is_leaf:
            yield id(item), item.detach().clone()
        if isinstance(item, _SHARED_ANYWAY):
            continue
        try:
            if not isinstance(item, nn.Module):
                item.__reduce_ex__(4)
        except (TypeError, RuntimeError):
            yield id(item), item
            continue
        waiting += [part for part in gc.get_referents(item) if id(part) not in seen and not seen.add(id(part))]  # type: ignore[func-returns-value]


def holder_of_original(model: nn.Module) -> str | None:
    """Return the name of a module with a hook or a function that refers to the model, and so would in a copy too."""
    own = {id(module) for module in model.modules()}
    for name, module in model.named_modules():
        candidates = (*module._forward_hooks.values(), *module._forward_pre_hooks.values(), *vars(module).values())
        for function in (each.func if isinstance(each, functools.partial) else each for each in candidates):
            if isinstance(function, types.FunctionType):
                held = gc.get_referents(*function.__closure__ or (), function.__defaults__)
                if not own.isdisjoint(map(id, held)):
                    return str(name)
    return None
