"""Which layers can be converted without changing what the model does."""

import dis
import inspect
import itertools
import types
from collections import defaultdict
from collections.abc import Iterator

from torch import nn

from mkldnn_py.onednn import cache
from mkldnn_py.torch.dropin.modules import KINDS
from mkldnn_py.torch.tensors import FLOAT_TYPES

_HOOKS = tuple(name for name in vars(nn.Module()) if name.endswith("_hooks"))
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def customised(module: nn.Module) -> str | None:
    """Return how this instance differs from others of its class."""
    state = vars(module)
    if any(state.get(name) for name in _HOOKS):
        return "it has hooks"
    if any(callable(value) and callable(getattr(type(module), name, None)) for name, value in state.items()):
        return "it overrides a method"
    return None


def obstacles(model: nn.Module) -> dict[nn.Module, str | None]:
    """Return every convolution and linear layer, with the reason to leave it dense if there is one."""
    found = {module: _own_obstacle(module) for module in model.modules() if isinstance(module, tuple(KINDS))}
    owners = defaultdict(list)
    for module in model.modules():
        for layer in _read_by(module):
            if layer in found:
                found[layer] = found[layer] or f"{type(module).__name__} reads its weight"
        for value in (*module._parameters.values(), *module._buffers.values(), *vars(module).values()):
            if isinstance(value, nn.Parameter):
                owners[id(value)].append(module)
    for _ in range(2):  # leaving a layer for its bias's sake can in turn tie down a weight
        for tied in (modules for modules in owners.values() if len(modules) > 1):
            forms = {(type(module), getattr(module, "groups", 1)) for module in tied}
            if len(forms) > 1 or any(found.get(module, "no layer") for module in tied):
                found |= {m: found[m] or "it is tied to a module that stays dense" for m in tied if m in found}
    return found


def _own_obstacle(layer: nn.Module) -> str | None:
    if type(layer) not in KINDS:
        return f"{type(layer).__name__} is a subclass, and may behave differently"
    if reason := customised(layer):
        return reason
    if layer._parameters.keys() != {"weight", "bias"} or layer._buffers or layer._modules:
        return "it has other parameters, buffers or modules"
    for value in layer.parameters():
        if type(value) is not nn.Parameter or value.is_sparse or not value.is_cpu or value.dtype not in FLOAT_TYPES:
            return f"its parameters are {type(value).__name__}, {value.dtype}, on {value.device}"
    return None


def _read_by(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the descendants whose ``.weight`` the forward of `module` seems to read.

    One that is missed still works, from a dense copy at each call.
    """
    if not module._modules:
        return
    kind: type = type(module)
    receivers = _weight_receivers(kind)
    for path, layer in module.named_modules() if receivers else ():
        parts = path.split(".")
        in_container = all(
            isinstance(module.get_submodule(".".join(parts[:k])), _CONTAINERS) for k in range(1, len(parts))
        )
        if path and (parts[-1] in receivers or (None in receivers and in_container)):
            yield layer


@cache.memoized(256)
def _weight_receivers(kind: type) -> frozenset[str | None]:
    """Return each `name` of ``name.weight`` in `forward` and the methods that it calls; None if it is no attribute."""
    receivers: set[str | None] = set()
    names, seen = ["forward"], set()
    while names:
        if (name := names.pop()) in seen:
            continue
        seen.add(name)
        members = [vars(base).get(name) for base in kind.__mro__ if base is not nn.Module]
        functions = [inspect.unwrap(member) for member in members if isinstance(member, types.FunctionType)]
        codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
            names += code.co_names
            for before, after in itertools.pairwise(dis.get_instructions(code)):
                if after.opname == "LOAD_ATTR" and after.argval == "weight" and before.argval != "self":
                    receivers.add(before.argval if before.opname == "LOAD_ATTR" else None)
    return frozenset(receivers)
