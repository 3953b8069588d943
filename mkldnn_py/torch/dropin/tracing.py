"""Trace a module to a torch.fx graph, or refuse if the graph might not do what the module does.

fx's own tracer patches `nn.Module` for the whole process and takes ``x += y`` for ``x = x + y``.
This one runs a shadow copy of the module on fx's proxies, which is safe beside other threads.
"""

import operator
import random
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import fx, nn

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.torch.dropin.eligibility import customised
from mkldnn_py.torch.dropin.modules import FoldedBatchNorm, PackedLayer
from mkldnn_py.torch.dropin.snapshots import Snapshot, state_of

# For each argument of a call, its position or keyword, whether it is a tensor, and else its value.
Signature: TypeAlias = tuple[tuple[int | str, bool, Any], ...]

_CONSTANTS = (bool, int, float, str, type(None))
_NO_OPS = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_IN_PLACE = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")


class Untraceable(Exception):
    """The module must run its own forward."""


class _Proxy(fx.Proxy):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` looks here, and its answer for a proxy is not the one for a tensor."""
        frame = sys._getframe(1)
        asks = "isinstance" in frame.f_code.co_names
        if asks and not frame.f_globals.get("__name__", "").startswith(("torch.", "mkldnn_py.")):
            self.tracer.asked_type = True  # type: ignore[attr-defined]
        return _Proxy

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("tracer", "node"):
            raise Untraceable(f"it sets .{name} on a tensor")
        super().__setattr__(name, value)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


for _name in _IN_PLACE:
    setattr(_Proxy, f"__i{_name}__", _in_place(getattr(operator, f"i{_name}")))


class _Tracer(fx.proxy.GraphAppendingTracer):
    asked_type = False

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if torch.is_autocast_enabled("cpu"):
            raise Untraceable("it uses autocast")
        return _Proxy(node, self)

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, torch.Tensor):
            raise Untraceable("it makes a tensor that does not come from its inputs")
        return super().create_arg(a)

    def opaque(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> fx.Proxy:
        """Record a call of a module or a closure."""
        proxy = self.create_proxy("call_function", operator.call, args, kwargs)
        proxy.node.meta["callee"] = function
        return proxy


def callee(node: fx.Node) -> Any:
    """Return the module or function that a node calls, or the name of the method."""
    return node.meta.get("callee", node.target)


def signature_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature | None:
    """Describe a call whose arguments are tensors and plain constants."""
    items: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    if not all(type(value) in (torch.Tensor, *_CONSTANTS) for _, value in items):
        return None
    return tuple([(key, True, None) if type(value) is torch.Tensor else (key, False, value) for key, value in items])


def is_leaf(module: nn.Module) -> bool:
    """Tell whether a call of `module` is one node."""
    builtin = type(module).__module__.startswith(("torch.nn", "torch.ao")) and type(module) is not nn.Sequential
    return builtin or isinstance(module, PackedLayer)


def trace(root: nn.Module, signature: Signature) -> fx.Graph:
    """Return what `root` does with arguments of this signature."""
    if any(module.training for module in root.modules()):
        raise Untraceable("it is in training mode; call eval() first")
    tracer = _Tracer(fx.Graph())
    values = {
        key: tracer.create_proxy("placeholder", "x", (), {}) if tensor else value for key, tensor, value in signature
    }
    shadows: dict[nn.Module, nn.Module] = {}
    shadow = _shadow(root, tracer, shadows, is_root=True)
    before, generators = Snapshot(shadows.values()), _random_states()
    args = [value for key, value in values.items() if isinstance(key, int)]
    try:
        result = type(root).forward(shadow, *args, **{key: v for key, v in values.items() if isinstance(key, str)})
        tracer.graph.output(tracer.create_arg(_plain(result)))
    except Untraceable:
        raise
    except Exception as error:  # the model's own code ran on proxies, and may raise anything
        raise Untraceable(f"{type(error).__name__}: {str(error).partition(chr(10))[0][:100]}") from None
    if tracer.asked_type:
        raise Untraceable("it asks for the type of a traced value")
    if not before.holds():
        raise Untraceable("it changes its own attributes")
    if _random_states() != generators:
        raise Untraceable("it draws random numbers")
    for node in list(tracer.graph.nodes):
        if "unnormed" in node.meta and node.users:
            raise UnsupportedError(
                "this call reads a convolution's result without the batch norm that was folded into it; "
                "convert the model again with example_inputs that take this path"
            )
        if ("reads_attribute" in node.meta or "unnormed" in node.meta) and not node.users:
            tracer.graph.erase_node(node)
    return tracer.graph


def _random_states() -> object:
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), torch.get_rng_state().numpy().tobytes(), np.asarray(keys).tobytes(), position


def _plain(result: Any) -> Any:
    if type(result) in (tuple, list, dict):
        for item in result.values() if isinstance(result, dict) else result:
            _plain(item)
    elif not isinstance(result, (fx.Proxy, *_CONSTANTS)):
        raise Untraceable(f"it returns a {type(result).__name__}")
    return result


def _shadow(
    module: nn.Module, tracer: _Tracer, shadows: dict[nn.Module, nn.Module], is_root: bool = False
) -> nn.Module:
    if module in shadows:
        return shadows[module]
    shadows[module] = copy = object.__new__(type(module))
    state = vars(copy)
    state.update(state_of(module))
    state["_modules"] = {
        name: None if m is None else _shadow(m, tracer, shadows) for name, m in module._modules.items()
    }
    for holder in (state, state["_parameters"], state["_buffers"]):
        for name in [name for name, value in holder.items() if isinstance(value, torch.Tensor)]:
            holder[name] = tracer.opaque(lambda name=name: getattr(module, name), (), {})
            holder[name].node.meta["reads_attribute"] = module
    if not is_root and type(module) in _NO_OPS and not customised(module):
        state["_compiled_call_impl"] = lambda input: input
    elif type(module) is FoldedBatchNorm:
        then = (lambda x: tracer.opaque(module, (x,), {})) if customised(module) else (lambda x: x)
        state["_compiled_call_impl"] = lambda input: then(input.node.meta.get("unnormed", input))
    elif isinstance(module, PackedLayer) and module.is_folded:
        state["_compiled_call_impl"] = lambda *args, **kwargs: _unnormed(tracer, tracer.opaque(module, args, kwargs))
    elif not is_root and (is_leaf(module) or customised(module)):
        state["_compiled_call_impl"] = lambda *args, **kwargs: tracer.opaque(module, args, kwargs)
    else:
        state["_compiled_call_impl"] = lambda *args, **kwargs: type(module).forward(copy, *args, **kwargs)
    return copy


def _unnormed(tracer: _Tracer, result: fx.Proxy) -> fx.Proxy:
    """Return a stand-in for what a folded convolution gave before folding, which only its batch norm may read."""
    stand_in = tracer.opaque(lambda: result, (), {})
    stand_in.node.meta["unnormed"] = result
    return stand_in
