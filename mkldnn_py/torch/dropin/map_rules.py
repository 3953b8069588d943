"""The rules for pooling, padding, resizing and joining, which leave a map's channels last."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mkldnn_py.engine import Program, calls
from mkldnn_py.engine.builder import alone
from mkldnn_py.torch.dropin import foreign
from mkldnn_py.torch.dropin.deferred import Deferred, Padded, form_of
from mkldnn_py.torch.dropin.layer_rules import is_plain, is_watched, wants_gradient
from mkldnn_py.torch.dropin.tensor import RULES, deferred, deferred_value, scope, spellings
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import Shape

_POOLS = ("max_pool", "avg_pool", "adaptive_avg_pool")
_RANKS = {func: axes + 2 for name in _POOLS for axes in (2, 3) for func in spellings(f"{name}{axes}d")}


def _as_held(item: Any) -> Any:
    """Return a deferred argument as a tensor on its channels-last values, which must not be written to."""
    if type(item) in (list, tuple):
        return type(item)(map(_as_held, item))
    return item if (value := deferred_value(item)) is None else torch.from_numpy(value.read())


def _over_positions(func: Any, *args: Any, **kwargs: Any) -> Any:
    """The rule for functions that give a new contiguous tensor for contiguous maps, whatever memory those have."""
    inputs = list(args[0]) if args and type(args[0]) in (list, tuple) else list(args[:1])
    first = next(filter(None, map(deferred_value, inputs)), None)
    if first is None:
        return foreign.call(func, args, kwargs, False)
    rank = len(first.form.shape)
    if not scope.modules or "out" in kwargs or first.form.axis != 1 or rank != _RANKS.get(func, max(rank, 4)):
        return NotImplemented
    if not all(map(_is_contiguous_map, inputs)) or wants_gradient(*inputs) or is_watched():
        return NotImplemented
    values = func(*map(_as_held, args), **{name: _as_held(item) for name, item in kwargs.items()})
    if values.ndim != rank or values.dtype is not torch.float32 or not values.numel():
        return values.clone(memory_format=torch.contiguous_format)
    form, array = form_of(tuple(values.shape), 1, False), values.numpy()
    return deferred(Deferred(form, array)) if form.held.holds(array) else values.contiguous()


def _is_contiguous_map(x: Any) -> bool:
    return bool(deferred_value(x) or is_plain(x)) and 1 not in x.shape[1:] and x.is_contiguous()


def _deferred_map(x: Any) -> Deferred | None:
    """Return what `x` holds, if it stands for contiguous maps with no axis of size 1 but the batch."""
    value = deferred_value(x)
    if value is None or not scope.modules or torch._C._is_tracing():
        return None
    shape, strides, axis, *_ = value.form
    return value if axis == 1 and len(shape) > 2 and strides[-1] == 1 and 1 not in shape[1:] else None


@cache.memoized(64)
def _averaging(shape: Shape) -> Program:
    return alone(calls.reduce((shape[0], math.prod(shape[2:]), shape[1]), "mean"), 2)


def _average(value: Deferred, keeps_axes: bool) -> torch.Tensor:
    shape = value.form.shape
    form = form_of(shape[:2] + (1,) * (len(shape) - 2) if keeps_axes else shape[:2], 1, False)
    result = Deferred(form, form.held.empty(np.dtype(np.float32)))
    _averaging(shape).execute(value.values(), result.array)
    return deferred(result)


def _adaptive_average(func: Any, *args: Any, **kwargs: Any) -> Any:
    value = _deferred_map(args[0]) if len(args) == 2 and not kwargs else None
    if value is not None and len(value.form.shape) == _RANKS[func] and args[1] in (1, (1,) * (_RANKS[func] - 2)):
        return _average(value, True)
    return _over_positions(func, *args, **kwargs)


def _mean(func: Any, input: Any, dim: Any = None, keepdim: bool = False, **others: Any) -> Any:
    value = _deferred_map(input)
    if value is None or others or type(dim) not in (list, tuple) or type(keepdim) is not bool:
        return NotImplemented
    rank = len(value.form.shape)
    is_global = all(type(axis) is int for axis in dim) and sorted(axis + rank * (axis < 0) for axis in dim) == list(
        range(2, rank)
    )
    return _average(value, keepdim) if is_global else NotImplemented


def _pad(func: Any, input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    source = _deferred_map(input)
    if (
        source is None
        or mode != "constant"
        or value not in (None, 0)
        or not all(type(size) is int and size >= 0 for size in pad)
    ):
        return NotImplemented
    shape = source.form.shape
    if len(pad) != 2 * len(shape[2:]):
        return NotImplemented
    padding = tuple(zip(pad[::2], pad[1::2], strict=True))[::-1]
    sizes = [size + sum(pair) for size, pair in zip(shape[2:], padding, strict=True)]
    return deferred(Padded(form_of((*shape[:2], *sizes), 1, False), source.read(), padding))


RULES.update(dict.fromkeys((*_RANKS, torch.cat, torch.concat, functional.interpolate), _over_positions))
RULES.update({func: _adaptive_average for axes in (2, 3) for func in spellings(f"adaptive_avg_pool{axes}d")})
RULES.update(dict.fromkeys(spellings("mean"), _mean))
RULES[functional.pad] = _pad
