"""The hooks of a converted model, which open a scope for each call and close it. Pickles name them."""

from typing import Any

import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.artifact.container import Container
from mkldnn_py.torch.dropin import foreign
from mkldnn_py.torch.dropin.reports import ATTRIBUTE
from mkldnn_py.torch.dropin.tensor import (
    MkldnnTensor,
    give_memory,
    is_parameter,
    ordinary,
    packed_value,
    replace_contents,
    scope,
)

_SOURCE = "_mkldnn_py_source"


class _SourceFile:
    """The file that a loaded model's tensors lie in. A copy of the model has tensors of its own, and gets None."""

    def __init__(self, file: Container) -> None:
        self.confirm = file.confirm

    def __reduce__(self) -> Any:
        self.confirm()
        return type(None), ()


def note_source(model: nn.Module, file: Container) -> None:
    """Let each call of a loaded model, or of one of its main parts, see that its file is unchanged."""
    for module in model.modules():
        if enter in module._forward_pre_hooks.values():
            vars(module)[_SOURCE] = _SourceFile(file)
    file.confirm()


def enter(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Open a scope. Inputs in an mkldnn layout become dense, as the model was written for."""
    if torch.compiler.is_compiling():
        return None
    if module in scope.modules:  # an interrupt, which runs no hook, has left it there
        _pop(module)
    for parameter in module.parameters() if torch._C._is_tracing() and isinstance(module, nn.Module) else ():
        give_memory(parameter)
    has_mkldnn = any(map(foreign.is_mkldnn, (*args, *kwargs.values())))
    scope.modules.append(module)
    scope.given_mkldnn.append(has_mkldnn)
    if not has_mkldnn:
        return None
    return tuple(map(foreign.to_dense, args)), {key: foreign.to_dense(x) for key, x in kwargs.items()}


def _pop(module: nn.Module) -> bool:
    """Close a module's scope and those inside it. Tell whether it was given inputs in an mkldnn layout."""
    place = scope.modules.index(module)
    had_mkldnn = scope.given_mkldnn[place]
    del scope.modules[place:], scope.given_mkldnn[place:]
    return had_mkldnn


def leave(module: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
    """Close the scope. After a whole model or the outermost part, every living wrapper becomes ordinary."""
    if torch.compiler.is_compiling() or module not in scope.modules:
        return None
    had_mkldnn = _pop(module)
    if not scope.modules or ATTRIBUTE in vars(module):
        made, scope.made = scope.made, []
        for reference in made:
            if type(tensor := reference()) is MkldnnTensor and (plain := ordinary(tensor)) is not tensor:
                replace_contents(tensor, plain.detach())
    if (source := vars(module).get(_SOURCE)) is not None:
        source.confirm()
    if not had_mkldnn:
        return None
    return _pytree.tree_map_only(torch.Tensor, lambda x: foreign.to_mkldnn(ordinary(x)), output)


def plain_state(module: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    """Put dense copies of a module's packed weights in its `state_dict`, unless that was to keep the parameters."""
    for name in module._parameters:
        if packed_value(value := state.get(prefix + name)) is not None and not is_parameter(value):
            state[prefix + name] = ordinary(value)


def watch(module: nn.Module) -> None:
    """Give a module the two hooks, unless it has them."""
    if enter not in module._forward_pre_hooks.values():
        module.register_forward_pre_hook(enter, with_kwargs=True, prepend=True)
        module.register_forward_hook(leave, always_call=True)


def unwatch(module: nn.Module) -> None:
    """Take all of these hooks from a module."""
    for hooks in (module._forward_pre_hooks, module._forward_hooks, module._state_dict_hooks):
        for key in [key for key, hook in hooks.items() if hook in (enter, leave, plain_state)]:
            del hooks[key]
    vars(module).pop(_SOURCE, None)


def keep_state_plain(module: nn.Module) -> None:
    """Give a module with packed weights the hook for its `state_dict`, unless it has it."""
    if plain_state not in module._state_dict_hooks.values():
        module._register_state_dict_hook(plain_state)
