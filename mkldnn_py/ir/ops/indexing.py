"""Ops that read or write where their indices say."""

import math
from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import (
    Form,
    Formed,
    Known,
    Operation,
    axis_of,
    common_type,
    is_float,
    require,
    with_size,
)
from mkldnn_py.values.dtypes import Array

_JOINS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _require_indices(indices: Formed) -> None:
    require(indices.dtype.kind == "i", f"int32 or int64 indices, not {indices.dtype}")


def _gather_form(x: Formed, indices: Formed, *, axis: int = 0) -> Form:
    _require_indices(indices)
    return Form(with_size(x.shape, axis_of(axis, x.ndim), *indices.shape), x.dtype)


def element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    """Return the NumPy index that takes `indices` along `axis`, and each element's own position along the others."""
    own = np.indices(indices.shape, sparse=True)
    return tuple(indices if other == axis_of(axis, indices.ndim) else own[other] for other in range(indices.ndim))


def _gather_elements_form(x: Formed, indices: Formed, *, axis: int = 0) -> Form:
    _require_indices(indices)
    require(x.ndim == indices.ndim > axis_of(axis, x.ndim), "indices with as many axes as the data")
    return Form(indices.shape, x.dtype)


def tuple_index(indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """Return the NumPy index for indices whose last axis lists coordinates."""
    return (*np.indices(indices.shape[:-1], sparse=True)[:batch_dims], *np.moveaxis(indices, -1, 0))


def _gather_nd_form(x: Formed, indices: Formed, *, batch_dims: int = 0) -> Form:
    _require_indices(indices)
    require(0 <= batch_dims < indices.ndim and x.shape[:batch_dims] == indices.shape[:batch_dims], "equal batch axes")
    require(1 <= indices.shape[-1] <= x.ndim - batch_dims, "no more coordinates than the data has axes")
    return Form((*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :]), x.dtype)


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction == "mean":
        totals = _scattered(x.astype(np.float64 if is_float(x.dtype) else object), index, updates, "add")
        counts = _scattered(np.ones(x.shape, np.int64), index, np.ones(updates.shape, np.int64), "add")
        result = totals / counts if is_float(x.dtype) else totals // counts
    else:
        _JOINS[reduction].at(result, index, updates)
    return result


def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none", appends: int = 0
) -> Array:
    """If it `appends`, `x` is a cache, of which it replaces only positions that hold nothing yet."""
    return _scattered(x, element_index(indices, axis), updates, reduction)


def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scattered(x, tuple_index(indices), updates, reduction)


def _scatter_form(gather_form: Any) -> Any:
    def form(x: Formed, indices: Formed, updates: Formed, *, reduction: str = "none", **attributes: Any) -> Form:
        attributes = {name: value for name, value in attributes.items() if name == "axis"}
        require(reduction in ("none", "mean", *_JOINS), f"a known reduction, not {reduction!r}")
        require(gather_form(x, indices, **attributes).shape == updates.shape, "an update for each index")
        return Form(x.shape, common_type(x, updates))

    return form


def _tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    result = cache.copy()
    positions = np.arange(update.shape[axis]) + (np.zeros(len(cache), int) if starts is None else starts)[:, None]
    if mode == "circular":
        positions %= cache.shape[axis]
    elif positions.min(initial=0) < 0:
        raise IndexError(f"index {positions.min()} is negative")
    np.moveaxis(result, axis, 1)[np.arange(len(cache))[:, None], positions] = np.moveaxis(update, axis, 1)
    return result


def _tensor_scatter_form(cache: Formed, update: Formed, *others: Any, axis: int = -2, mode: str = "linear") -> Form:
    axis = axis_of(axis, cache.ndim)
    require(
        axis and with_size(cache.shape, axis) == with_size(update.shape, axis), "an update like a part of the cache"
    )
    require(mode in ("linear", "circular"), f"a known mode, not {mode!r}")
    return Form(cache.shape, common_type(cache, update))


def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Any:
    count, whole = int(depth.item()), indices.astype(np.int64)[..., None]
    off, on = values
    return np.moveaxis(np.where(np.where(whole < 0, whole + count, whole) == np.arange(count), on, off), -1, axis)


def _one_hot_form(indices: Formed, depth: Known, values: Formed, *, axis: int = -1) -> Form:
    axis = axis_of(axis, indices.ndim + 1)
    return Form((*indices.shape[:axis], math.trunc(depth.item()), *indices.shape[axis:]), values.dtype)


OPS: dict[str, Operation] = {
    "Gather": Operation(lambda x, indices, *, axis=0: np.take(x, indices, axis), _gather_form),
    "GatherElements": Operation(lambda x, indices, *, axis=0: x[element_index(indices, axis)], _gather_elements_form),
    "GatherND": Operation(lambda x, indices, *, batch_dims=0: x[tuple_index(indices, batch_dims)], _gather_nd_form),
    "ScatterElements": Operation(_scatter_elements, _scatter_form(_gather_elements_form)),
    "Scatter": Operation(_scatter_elements, _scatter_form(_gather_elements_form)),
    "ScatterND": Operation(_scatter_nd, _scatter_form(_gather_nd_form)),
    "TensorScatter": Operation(_tensor_scatter, _tensor_scatter_form),
    "OneHot": Operation(_one_hot, _one_hot_form, (1,)),
}
