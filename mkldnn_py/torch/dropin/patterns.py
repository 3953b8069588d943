"""What the nodes of a traced graph are, as far as fusion cares."""

import operator
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from mkldnn_py.onednn import activations
from mkldnn_py.torch.dropin.eligibility import customised
from mkldnn_py.torch.dropin.modules import PackedLayer
from mkldnn_py.torch.dropin.tracing import callee

Eltwise = tuple[Any, ...]  # the arguments of Attr.eltwise

# The activations that are traced: the module of each, and the parameters that follow its input.
_ACTIVATIONS: dict[str, tuple[type[nn.Module], tuple[str, ...]]] = {
    "relu": (nn.ReLU, ("inplace",)),
    "relu6": (nn.ReLU6, ("inplace",)),
    "leaky_relu": (nn.LeakyReLU, ("negative_slope", "inplace")),
    "elu": (nn.ELU, ("alpha", "inplace")),
    "hardtanh": (nn.Hardtanh, ("min_val", "max_val", "inplace")),
    "gelu": (nn.GELU, ("approximate",)),
    "silu": (nn.SiLU, ("inplace",)),
    "mish": (nn.Mish, ("inplace",)),
    "hardswish": (nn.Hardswish, ("inplace",)),
    "hardsigmoid": (nn.Hardsigmoid, ("inplace",)),
    "sigmoid": (nn.Sigmoid, ()),
    "tanh": (nn.Tanh, ()),
}
_RANKED = (
    "max_pool{}d",
    "avg_pool{}d",
    "adaptive_avg_pool{}d",
    "MaxPool{}d",
    "AvgPool{}d",
    "AdaptiveAvgPool{}d",
    "BatchNorm{}d",
)
# Operations that take any strides, return a new tensor, and keep the memory format of their first operand.
_FORMAT_BLIND = {
    *_ACTIVATIONS,
    *(name.format(rank) for name in _RANKED for rank in (1, 2, 3) if rank < 3 or "avg" not in name.lower()),
    *("add", "sub", "mul", "div", "truediv", "cat", "mean", "interpolate", "Upsample", "GroupNorm", "PReLU"),
}
_SPELLINGS: dict[Any, str] = {
    **{getattr(space, name): name.rstrip("_") for space in (operator, functional, torch, nn) for base in _FORMAT_BLIND
       for name in (base, f"{base}_") if hasattr(space, name)},
    **{name: name.rstrip("_") for base in _FORMAT_BLIND for name in (base, f"{base}_")},
    **{getattr(operator, f"i{name}"): name for name in ("add", "sub", "mul", "truediv")},
    **{module: name for name, (module, _) in _ACTIVATIONS.items()},
}  # fmt: skip
_IN_PLACE = (operator.iadd, operator.isub, operator.imul, operator.itruediv)


def name_of(node: fx.Node) -> str | None:
    """Return the name of a format-blind operation, however it is spelled."""
    target = callee(node)
    if node.op not in ("call_function", "call_method") or "out" in node.kwargs or not node.args:
        return None
    if isinstance(target, nn.Module):
        return None if customised(target) or getattr(target, "return_indices", False) else _SPELLINGS.get(type(target))
    return _SPELLINGS.get(target)


def _parameters(node: fx.Node) -> dict[str, Any]:
    names, target = _ACTIVATIONS[name_of(node) or ""][1], callee(node)
    if isinstance(target, nn.Module):
        return {name: getattr(target, name) for name in names}
    return {**dict(zip(names, node.args[1:], strict=False)), **node.kwargs}


def is_in_place(node: fx.Node) -> bool:
    """Tell whether a format-blind operation overwrites, and returns, its first operand."""
    target = callee(node)
    if name_of(node) in _ACTIVATIONS and _parameters(node).get("inplace"):
        return True
    return target in _IN_PLACE or getattr(target, "__name__", str(target)).endswith("_")


def eltwise_of(node: fx.Node) -> Eltwise | None:
    """Return the post-op that does what `node` does, if there is one."""
    if (name := name_of(node)) not in _ACTIVATIONS or len(node.all_input_nodes) != 1:
        return None
    given = {key: value for key, value in _parameters(node).items() if key != "inplace"}
    step = activations.recognise("torch", name, **given)
    return None if step is None else (step.name, *activations.parameters_of(step))


def is_plain_add(node: fx.Node) -> bool:
    """Tell whether `node` adds two different values."""
    return name_of(node) == "add" and len(node.args) == len(node.all_input_nodes) == 2 and not node.kwargs


def layer_of(node: fx.Node) -> PackedLayer | None:
    """Return the packed layer that `node` calls with one input."""
    target = callee(node)
    simple = len(node.args) == 1 and isinstance(node.args[0], fx.Node) and not node.kwargs
    return target if isinstance(target, PackedLayer) and simple and not customised(target) else None


def reads_shape(node: fx.Node) -> bool:
    """Tell whether `node` looks only at a tensor's shape or type."""
    if node.target is getattr:
        return node.args[1] in ("shape", "ndim", "dtype", "device")
    return node.op == "call_method" and node.target in ("size", "dim")


def is_private(node: Any) -> bool:
    """Tell whether a value has one user and shares its memory with nothing else."""
    while isinstance(node, fx.Node) and len(node.users) == 1:
        if layer_of(node) or (name_of(node) and not is_in_place(node)):
            return True
        node = node.args[0] if name_of(node) else None
    return False


def is_harmless(node: fx.Node) -> bool:
    """Tell whether `node` is known to write to no value that others can see."""
    if name_of(node):
        return not is_in_place(node) or is_private(node.args[0])
    return bool(layer_of(node)) or reads_shape(node)
