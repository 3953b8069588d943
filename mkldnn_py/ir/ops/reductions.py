"""Ops that reduce, rank or accumulate along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import (
    INT64,
    Form,
    Formed,
    Known,
    Operation,
    axes_of,
    axis_of,
    integers_of,
    is_float,
    require,
    same_form,
    widened,
    with_size,
)
from mkldnn_py.values.dtypes import Array, Shape


def reduced_axes(rank: int, axes: Known | None, noop_with_empty_axes: int = 0) -> Shape:
    """Return the axes that a Reduce op works on."""
    if axes is None or not axes.size:
        return () if noop_with_empty_axes else tuple(range(rank))
    return axes_of(integers_of(axes), rank)


def _without(shape: Shape, axes: Shape, keepdims: int) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes]


def _reduction(function: Callable[[Array, Shape], Any], widens: bool = True) -> Operation:
    def form(x: Formed, axes: Known | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Form:
        return Form(_without(x.shape, reduced_axes(x.ndim, axes, noop_with_empty_axes), keepdims), x.dtype)

    def meaning(x: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        chosen = reduced_axes(x.ndim, axes, noop_with_empty_axes)
        result = function(x.astype(np.float64) if widens and is_float(x.dtype) else x, chosen)
        return np.reshape(result, _without(x.shape, chosen, keepdims))

    return Operation(meaning, form, (1,))


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the least and the greatest value of a type."""
    if is_float(dtype):
        return -math.inf, math.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _log_sum_exp(x: Array, axes: Shape) -> Any:
    x = x.astype(np.float64)
    shift = np.nan_to_num(x.max(axes, keepdims=True, initial=-np.inf), nan=0, posinf=0, neginf=0)
    return np.log(np.exp(x - shift).sum(axes, keepdims=True)) + shift


def _require_numbers(x: Array) -> None:
    """A position cannot be NaN, and any other would pass for an answer."""
    require(not is_float(x.dtype) or not np.isnan(x).any(), "numbers to rank, but there is a NaN")


def _position_of(find: Callable[..., Any]) -> Operation:
    def meaning(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        _require_numbers(x := widened(x))
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))

    def form(x: Formed, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Form:
        return Form(_without(x.shape, (axis_of(axis, x.ndim),), keepdims), INT64)

    return Operation(meaning, form)


def _top(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    _require_numbers(keys := widened(x))
    if largest:
        keys = -keys if is_float(x.dtype) else ~keys
    order = np.argsort(keys, axis, "stable").take(np.arange(k.item()), axis)
    return np.take_along_axis(x, order, axis), order


def _top_form(x: Formed, k: Known, *, axis: int = -1, **others: int) -> tuple[Form, Form]:
    axis, [count] = axis_of(axis, x.ndim), integers_of(k)
    require(0 <= count <= x.shape[axis], f"k from 0 to {x.shape[axis]}, not {count}")
    return Form(with_size(x.shape, axis, count), x.dtype), Form(with_size(x.shape, axis, count), INT64)


def _accumulation(join: np.ufunc) -> Operation:
    def meaning(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        direction = slice(None, None, -1 if reverse else 1)
        totals = join.accumulate(
            np.moveaxis(x, axis.item(), 0)[direction].astype(float if is_float(x.dtype) else x.dtype)
        )
        if exclusive:
            totals = np.concatenate([np.full_like(totals[:1], join.identity), totals[:-1]])
        return np.moveaxis(totals[direction], 0, axis.item())

    return Operation(meaning, same_form)


def softmax(x: Array, axis: Any) -> Array:
    """Return the softmax of floats."""
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    result: Array = powers / powers.sum(axis, keepdims=True)
    return result


def _log_softmax(x: Array, axis: int) -> Any:
    """The largest value's own 1 is left out of the sum, where it would swamp the others."""
    shifted = x - x.max(axis, keepdims=True)
    is_largest = shifted == 0
    others = (np.exp(shifted) - is_largest).sum(axis, keepdims=True) + (is_largest.sum(axis, keepdims=True) - 1)
    return shifted - np.log1p(others)


def _hardmax(x: Array, axis: int) -> Array:
    _require_numbers(x)
    result = np.zeros(x.shape, x.dtype)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _over_rows(function: Callable[[Array, int], Any]) -> Operation:
    def meaning(x: Array, *, axis: int = -1, flattens: int = 0) -> Any:
        """Before opset 13 the op `flattens`: it takes all the axes from `axis` on as one."""
        if flattens:
            return function(widened(x).reshape(math.prod(x.shape[:axis]), -1), 1).reshape(x.shape)
        return function(widened(x), axis)

    def form(x: Formed, *, axis: int = -1, flattens: int = 0) -> Form:
        axis_of(axis, x.ndim)
        return same_form(x)

    return Operation(meaning, form)


OPS: dict[str, Operation] = {
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(lambda x, axes: x.prod(axes, np.float64 if is_float(x.dtype) else None), False),
    "ReduceMean": _reduction(lambda x, axes: x.sum(axes) / np.float64(math.prod(x.shape[axis] for axis in axes))),
    "ReduceMax": _reduction(lambda x, axes: x.max(axes, initial=extremes(x.dtype)[0])),
    "ReduceMin": _reduction(lambda x, axes: x.min(axes, initial=extremes(x.dtype)[1])),
    "ReduceL1": _reduction(lambda x, axes: abs(x).sum(axes)),
    "ReduceL2": _reduction(lambda x, axes: np.sqrt(np.square(x, dtype=np.float64).sum(axes))),
    "ReduceSumSquare": _reduction(lambda x, axes: np.square(x).sum(axes)),
    "ReduceLogSum": _reduction(lambda x, axes: np.log(x.sum(axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ArgMax": _position_of(np.argmax),
    "ArgMin": _position_of(np.argmin),
    "TopK": Operation(_top, _top_form, (1,)),
    "CumSum": _accumulation(np.add),
    "CumProd": _accumulation(np.multiply),
    "LogCumSumExp": Operation(lambda x, *, axis=0: np.logaddexp.accumulate(widened(x), axis), same_form),
    "Softmax": _over_rows(softmax),
    "LogSoftmax": _over_rows(_log_softmax),
    "Hardmax": _over_rows(_hardmax),
}
