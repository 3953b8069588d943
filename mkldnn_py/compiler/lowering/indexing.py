"""Ops that make indices, or read or write by them."""

import functools
import math
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops.operation import INT64, axis_of, with_size
from mkldnn_py.values.sizes import are_fixed, are_integers, same, whole_if_exact
from mkldnn_py.values.views import View, dense

_FAR = 1 << 48  # past the end of any axis


def counting(b: StepBuilder, length: int, first: int = 0, step: int = 1) -> Located:
    """Return a range of int64."""
    if are_fixed((length, first, step)) and length <= 4096:
        return b.constant([first + step * index for index in range(length)], INT64)
    result = b.new(dense((length,)), INT64)
    b.add(calls.count(length, first, step), result)
    return result


def _range(b: StepBuilder, forms: Forms, start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Located | None:
    first, step = (whole_if_exact(x.value.item()) for x in (start, delta))
    if not are_integers(first, step):
        return None
    return b.apply("Cast", counting(b, forms[0].size, first, step), to=forms[0].dtype.name)


def _along(b: StepBuilder, positions: Located, axis: int, rank: int) -> Located:
    return b.reshaped(positions, with_size((1,) * rank, axis, positions.size))


def _gather(b: StepBuilder, forms: Forms, x: Located, indices: Located, *, axis: int = 0) -> Located:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if indices.value is not None and indices.size == 1 and -length <= (index := indices.value.item()) < length:
        starts = with_size((0,) * x.ndim, axis, index if index >= 0 else index + length)
        return b.reshaped(x.seen_as(x.view.window(starts, with_size(x.shape, axis, 1))), forms[0].shape)
    x = b.compact(x) if indices.ndim == 1 else b.in_layout(x)  # a list of indices leaves the order of the axes alone
    result = b.new(x.view.dense_like(forms[0].shape) if indices.ndim == 1 else dense(forms[0].shape), x.dtype)
    indices = b.in_layout(b.apply("Cast", indices, to=INT64.name))
    order = x.view.order if indices.ndim == 1 else list(range(x.ndim))
    sizes, place = [x.shape[other] for other in order], order.index(axis)
    extent = math.prod(sizes[:place]), length, math.prod(sizes[place + 1 :]) * x.dtype.itemsize
    b.add(calls.gather(extent, indices.size), x, indices, result)
    b.step.index_limit = (length,)
    return result


def _flattened(b: StepBuilder, x: Located, coordinates: list[Located]) -> tuple[Located, Located]:
    """Return `x` with its first axes as one, and indices for those as indices for that. A Gather checks each."""
    sizes = x.shape[: len(coordinates)]
    offsets = [
        b.apply("Gather", counting(b, size, 0, stride), own)
        for size, stride, own in zip(sizes, dense(sizes).strides, coordinates, strict=True)
    ]
    rows = b.reshaped(x, (math.prod(sizes), *x.shape[len(sizes) :]))
    return rows, functools.reduce(functools.partial(b.apply, "Add"), offsets)


def _picked(b: StepBuilder, x: Located, coordinates: list[Located]) -> Located:
    """Return what NumPy picks by indices for the first axes."""
    result = b.apply("Gather", *_flattened(b, x, coordinates))
    b.step.index_limit = ()
    return result


def _gather_elements(b: StepBuilder, forms: Forms, x: Located, indices: Located, *, axis: int = 0) -> Located:
    axis, rank = axis_of(axis, x.ndim), x.ndim
    own = [indices if k == axis else _along(b, counting(b, size), k, rank) for k, size in enumerate(indices.shape)]
    result = _picked(b, x, own)
    b.step.index_limit = (x.shape[axis],)
    return result


def _gather_nd(b: StepBuilder, forms: Forms, x: Located, indices: Located, *, batch_dims: int = 0) -> Located:
    batch = [_along(b, counting(b, x.shape[axis]), axis, indices.ndim - 1) for axis in range(batch_dims)]
    listed = [b.apply("Gather", indices, b.integer(k), axis=-1) for k in range(indices.shape[-1])]
    return _picked(b, x, batch + listed)


def _to_write_on(b: StepBuilder, x: Located, *read: Located) -> Located:
    """Return `x` row-major, in room that nothing else needs."""
    if x.view.lies_like(dense(x.shape)) and x.value is None and b.may_overwrite(x, *read):
        return b.overwritten(x)
    b.copy(x, result := b.new(dense(x.shape), x.dtype))
    return result


def _scatter(
    b: StepBuilder, target: Located, indices: Located, updates: Located, axis: int, wraps: bool = True
) -> None:
    """Write as ScatterElements does. Last axes along which the indices repeat are moved as one run."""
    if any(
        same(stride, 0) and not same(size, 1) for size, stride in zip(updates.shape, updates.view.strides, strict=True)
    ):
        updates = b.in_layout(updates)
    views, itemsize, run = [updates.view, indices.view.broadcast(updates.shape), target.view], target.dtype.itemsize, 1
    rank = updates.ndim
    while rank - 1 > axis and all(map(same, [view.strides[rank - 1] for view in views], (run, 0, run))):
        rank, run = rank - 1, run * updates.shape[rank - 1]
    views[2] = target.view._replace(strides=with_size(target.view.strides, axis, 0))
    source, picks, places = (View(updates.shape[:rank], view.strides[:rank], view.offset) for view in views)
    along = target.shape[axis], target.view.strides[axis] * itemsize
    call = calls.scatter([source.in_bytes(itemsize), picks, places.in_bytes(itemsize)], *along, run * itemsize, wraps)
    b.add(call, updates.buffer, indices.buffer, target.buffer)
    b.step.index_limit = (target.shape[axis],)


def _scatter_elements(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    indices: Located,
    updates: Located,
    *,
    axis: int = 0,
    reduction: str = "none",
    appends: int = 0,
    in_place: bool = False,
) -> Located | None:
    axis = axis_of(axis, x.ndim)
    others = zip(with_size(updates.shape, axis), with_size(x.shape, axis), strict=True)
    if reduction != "none" or not all(own <= size for own, size in others):
        return None
    result = b.overwritten(x) if in_place else _to_write_on(b, x, indices, updates)
    _scatter(b, result, b.apply("Cast", indices, to=INT64.name), updates, axis, not appends)
    return result


def _scatter_nd(
    b: StepBuilder, forms: Forms, x: Located, indices: Located, updates: Located, *, reduction: str = "none"
) -> Located | None:
    if reduction != "none":
        return None
    result = _to_write_on(b, x, indices, updates)
    listed = [b.apply("Gather", indices, b.integer(k), axis=-1) for k in range(indices.shape[-1])]
    rows, offsets = _flattened(b, result, listed)
    updates = b.reshaped(updates, (offsets.size, *rows.shape[1:]))
    _scatter(b, rows, _along(b, offsets, 0, rows.ndim), updates, 0)
    b.step.index_limit = ()
    return result


def _tensor_scatter(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    updates: Located,
    starts: Located | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Located:
    axis = axis_of(axis, x.ndim)
    result, positions = _to_write_on(b, x, updates), _along(b, counting(b, updates.shape[axis]), axis, x.ndim)
    if starts is not None:
        positions = b.apply("Add", positions, _along(b, b.apply("Cast", starts, to=INT64.name), 0, x.ndim))
    if mode == "circular":
        positions = b.apply("Mod", positions, b.integer(x.shape[axis]))
    _scatter(b, result, positions, updates, axis, wraps=False)
    return result


def _triangle(b: StepBuilder, forms: Forms, x: Located, k: Located | None = None, *, upper: int = 1) -> Located:
    rows, columns = x.shape[-2:]
    diagonal = _along(b, counting(b, rows), 0, 2)
    if k is not None:
        shift = b.apply("Clip", b.apply("Cast", b.reshaped(k, ()), to=INT64.name), b.integer(-_FAR), b.integer(_FAR))
        diagonal = b.apply("Add", diagonal, shift)
    kept = b.apply("GreaterOrEqual" if upper else "LessOrEqual", counting(b, columns), diagonal)
    return b.apply("Where", kept, x, b.constant(0, x.dtype))


RULES: dict[str, Rule] = {
    "Range": _range,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
    "Trilu": _triangle,
}
