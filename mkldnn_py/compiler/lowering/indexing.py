"""Ops that make indices, or read or write by them."""

import functools
import math
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops.operation import F32, INT64, axis_of, with_size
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


def _gather_elements(b: StepBuilder, forms: Forms, x: Located, indices: Located, *, axis: int = 0) -> Located | None:
    if not _fits(indices, x, axis := axis_of(axis, x.ndim)):
        return None
    result = b.new(dense(indices.shape), x.dtype)
    _move(b, "read", x, b.apply("Cast", indices, to=INT64.name), result, axis)
    return result


def _fits(part: Located, whole: Located, axis: int) -> bool:
    return all(own <= size for own, size in zip(with_size(part.shape, axis), with_size(whole.shape, axis), strict=True))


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


def _move(
    b: StepBuilder, way: str, whole: Located, indices: Located, runs: Located, axis: int, wraps: bool = True
) -> None:
    """Do as GatherElements or ScatterElements does. Last axes along which the indices repeat are moved as one run."""
    if any(same(stride, 0) and not same(size, 1) for size, stride in zip(runs.shape, runs.view.strides, strict=True)):
        runs = b.in_layout(runs)
    if whole.view.strides[axis] < 0:
        whole = b.in_layout(whole)
    views, itemsize, rank, run = (
        [runs.view, indices.view.broadcast(runs.shape), whole.view],
        runs.dtype.itemsize,
        runs.ndim,
        1,
    )
    while rank - 1 > axis and all(map(same, [view.strides[rank - 1] for view in views], (run, 0, run))):
        rank, run = rank - 1, run * runs.shape[rank - 1]
    views[2] = whole.view._replace(strides=with_size(whole.view.strides, axis, 0))
    own, picks, places = (View(runs.shape[:rank], view.strides[:rank], view.offset) for view in views)
    along = whole.shape[axis], whole.view.strides[axis] * itemsize
    call = calls.indexed(way, [own.in_bytes(itemsize), picks, places.in_bytes(itemsize)], along, run * itemsize, wraps)
    b.add(call, runs.buffer, indices.buffer, whole.buffer)
    b.step.index_limit = (whole.shape[axis],)


def _way(reduction: str, x: Located) -> str | None:
    return "write" if reduction == "none" else "add" if (reduction, x.dtype) == ("add", F32) else None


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
    axis, way = axis_of(axis, x.ndim), _way(reduction, x)
    if way is None or not _fits(updates, x, axis):
        return None
    result = b.overwritten(x) if in_place else _to_write_on(b, x, indices, updates)
    _move(b, way, result, b.apply("Cast", indices, to=INT64.name), updates, axis, not appends)
    return result


def _scatter_nd(
    b: StepBuilder, forms: Forms, x: Located, indices: Located, updates: Located, *, reduction: str = "none"
) -> Located | None:
    if (way := _way(reduction, x)) is None:
        return None
    result = _to_write_on(b, x, indices, updates)
    listed = [b.apply("Gather", indices, b.integer(k), axis=-1) for k in range(indices.shape[-1])]
    rows, offsets = _flattened(b, result, listed)
    updates = b.reshaped(updates, (offsets.size, *rows.shape[1:]))
    _move(b, way, rows, _along(b, offsets, 0, rows.ndim), updates, 0)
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
    _move(b, "write", result, positions, updates, axis, wraps=False)
    return result


def _grid_sample(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    grid: Located,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Located | None:
    if (x.ndim, x.dtype, grid.dtype) != (4, F32, F32) or mode == "cubic" or padding_mode == "reflection":
        return None
    x, result = b.compact(x), b.new(dense(forms[0].shape))
    b.add(
        calls.grid_sample(x.view, math.prod(grid.shape[1:3]), mode, padding_mode, align_corners),
        x,
        b.in_layout(grid),
        result,
    )
    b.step.drops_nan = True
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
    "GridSample": _grid_sample,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
    "Trilu": _triangle,
}
