"""The hooks that open a scope for a call of a converted module, and close it. Pickles name them."""

from typing import Any

import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.torch.dropin import foreign
from mkldnn_py.torch.dropin.tensor import MkldnnTensor, ordinary, scope


def enter(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Open a scope. Inputs in an mkldnn layout become dense, as the model was written for."""
    if torch.compiler.is_compiling():
        return None
    if module in scope.modules:  # an interrupt, which runs no hook, has left it there
        del scope.modules[scope.modules.index(module) :]
    has_mkldnn = any(map(foreign.is_mkldnn, (*args, *kwargs.values())))
    if not scope.modules:
        scope.gives_mkldnn = has_mkldnn
    scope.modules.append(module)
    return (
        (tuple(map(foreign.to_dense, args)), {key: foreign.to_dense(x) for key, x in kwargs.items()})
        if has_mkldnn
        else None
    )


def leave(module: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
    """Close the scope. If it was the outermost, every deferred tensor that is still alive becomes an ordinary one."""
    if torch.compiler.is_compiling() or module not in scope.modules:
        return None
    del scope.modules[scope.modules.index(module) :]
    if scope.modules:
        return None
    made, scope.made = scope.made, []
    for reference in made:
        if type(tensor := reference()) is MkldnnTensor:
            ordinary(tensor)
    return _pytree.tree_map(foreign.to_mkldnn, output) if scope.gives_mkldnn else None


def watch(module: nn.Module) -> None:
    """Give a module the two hooks, unless it has them."""
    if enter not in module._forward_pre_hooks.values():
        module.register_forward_pre_hook(enter, with_kwargs=True, prepend=True)
        module.register_forward_hook(leave, always_call=True)
