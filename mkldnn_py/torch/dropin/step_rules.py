"""The rules for elementwise functions. They become steps, which run inside the layer before them if they can."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mkldnn_py.reorder import contiguous
from mkldnn_py.torch.dropin import foreign
from mkldnn_py.torch.dropin._floats import normalizing
from mkldnn_py.torch.dropin.deferred import Deferred, ValueForm
from mkldnn_py.torch.dropin.layer_rules import is_plain, is_watched, snapshot, wants_gradient
from mkldnn_py.torch.dropin.tensor import RULES, deferred, deferred_value, rebind, scope, spellings
from mkldnn_py.torch.tensors import borrow
from mkldnn_py.values import activations, cache
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.post_op import NO_STEPS, Chain, OperandKind, operand_kind
from mkldnn_py.values.views import View, dense

# Takes a deferred value and the function's other arguments. Returns the function's steps, or None.
Extension = Callable[..., Chain | None]

_MOST_FUNCTIONS = 12  # in one chain
_NUMBERS = (int, float)
_SETTINGS = {*_NUMBERS, bool, str, type(None)}
_SCALE_AND_SHIFT = NO_STEPS.then_with("mul", None, "channel").then_with("add", None, "channel").post_ops


@cache.memoized(256)
def _recognised(name: str, *args: Any, inplace: bool = False, **kwargs: Any) -> Chain | None:
    step = activations.recognise("torch", name, *args, **kwargs)
    return None if step is None or math.isnan(step.alpha) or math.isnan(step.beta) else NO_STEPS.then(step)


def _activation(name: str, value: Deferred, *args: Any, **kwargs: Any) -> Chain | None:
    return _recognised(name, *args, **kwargs) if _SETTINGS.issuperset(map(type, (*args, *kwargs.values()))) else None


def _may_read(*tensors: Any) -> bool:
    """Tell whether nothing needs to see torch's own function, be it of these ordinary tensors or of any."""
    return not wants_gradient(*tensors) and not is_watched()


@cache.memoized(1024)
def _operand_kind(form: ValueForm, shape: Shape, strides: Shape) -> tuple[Shape, OperandKind] | None:
    """Return an operand's shape with all axes, and its kind, if the result has the shape and strides of `form`."""
    full = (*[1] * (len(form.shape) - len(shape)), *shape)
    if len(full) > len(form.shape) or any(size not in (1, own) for size, own in zip(full, form.shape, strict=True)):
        return None
    # An operand decides the result's strides only along axes that the first argument leaves open.
    if 1 in form.shape[1:] and len(shape) > 1 and not dense(shape).lies_like(View(shape, strides)):
        return None
    return full, operand_kind(*[tuple([sizes[axis] for axis in form.to_last]) for sizes in (full, form.shape)])


def _arithmetic(name: str, value: Deferred, other: Any) -> Chain | None:
    form, source = value.form, deferred_value(other)
    if type(other) in _NUMBERS:
        return NO_STEPS.then_with(name, np.array([other], np.float32), "scalar") if abs(other) < 1e38 else None
    if source is not None and source.form is form:
        return NO_STEPS.then_with(name, source.read(), "full")
    if not (source or (is_plain(other) and _may_read(other))):
        return None
    if (found := _operand_kind(form, tuple(other.shape), other.stride())) is None:
        return None
    given = (source.read() if source else borrow(other)).reshape(found[0]).transpose(form.to_last)
    operand = contiguous(given)
    return NO_STEPS.then_with(name, operand.copy() if operand is given and not source else operand, found[1])


def _batch_norm(
    value: Deferred,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Chain | None:
    form = value.form
    if training or form.axis != 1 or type(eps) not in _NUMBERS or not eps > 0 or not _may_read():
        return None
    operands = normalizing(weight, bias, running_mean, running_var, eps, form.shape[1])
    return None if operands is None else Chain(_SCALE_AND_SHIFT, operands)


def _native_batch_norm(value: Deferred, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Chain | None:
    return _batch_norm(value, mean, variance, weight, bias, *rest[:3])


def _prelu(value: Deferred, weight: Any) -> Chain | None:
    form = value.form
    if not (is_plain(weight) and _may_read(weight)) or weight.shape not in ((1,), form.axis == 1 and form.shape[1:2]):
        return None
    return NO_STEPS.then_with("prelu", snapshot(weight), "scalar" if weight.numel() == 1 else "channel")


def _step(name: str, extend: Extension, func: Any, *args: Any, **kwargs: Any) -> Any:
    """The rule for an elementwise function of its first argument."""
    if not args or "out" in kwargs:
        return NotImplemented
    in_place = func in _IN_PLACE or kwargs.get("inplace", False)
    if name in ("add", "mul") and len(args) == 2 and not in_place and not kwargs and _is_ahead(args[1], args[0]):
        args = args[::-1]
    value = deferred_value(args[0])
    if value is None:
        return foreign.call(func, args, kwargs, in_place)
    if not scope.modules or not value.form.has_clear_format:
        return NotImplemented
    if value.depth >= _MOST_FUNCTIONS:
        value.values()
    try:
        steps = extend(value, *args[1:], **kwargs)
    except TypeError:  # an argument that it does not know
        return NotImplemented
    if steps is None:
        return NotImplemented
    result = value.then(name, steps)
    return rebind(args[0], result) if in_place else deferred(result)


def _is_ahead(second: Any, first: Any) -> bool:
    """Tell whether a function that commutes should start from its second argument, and may: the first sets strides."""
    value, other = deferred_value(second), deferred_value(first)
    if value is None or not isinstance(first, torch.Tensor):
        return False
    if other is not None and other.form is value.form:
        return other.array is not None
    if first.shape == value.form.shape:
        return other is None and first.stride() == value.form.strides
    return first.numel() < second.numel() and first.is_contiguous() and (first.numel() == 1 or second.is_contiguous())


def _dropout(func: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return input if not training and 0 <= p <= 1 and (func is functional.dropout or input.ndim == 4) else NotImplemented


_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}
_EXTENSIONS: dict[str, Extension] = {
    **{form.name: functools.partial(_activation, form.name) for _, form in activations.spellings("torch")},
    **{name: functools.partial(_arithmetic, name) for name in _OPERATORS},
    "batch_norm": _batch_norm,
    "prelu": _prelu,
}
_IN_PLACE = {func for name in _EXTENSIONS for func in spellings(f"{name}_") + spellings(f"__i{_OPERATORS.get(name)}__")}

for _name, _extend in _EXTENSIONS.items():
    _forms = (_name, f"{_name}_", f"__{_OPERATORS.get(_name)}__", f"__i{_OPERATORS.get(_name)}__")
    RULES.update({func: functools.partial(_step, _name, _extend) for form in _forms for func in spellings(form)})
RULES[torch.batch_norm] = functools.partial(_step, "batch_norm", _native_batch_norm)
RULES.update(dict.fromkeys((functional.dropout, functional.dropout2d), _dropout))
