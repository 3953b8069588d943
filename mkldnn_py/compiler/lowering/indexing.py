"""Ops that make indices, or pick by them."""

import functools
import math
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops.operation import INT64, axis_of, with_size
from mkldnn_py.values.sizes import are_fixed, are_integers, whole_if_exact
from mkldnn_py.values.views import dense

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


def _picked(b: StepBuilder, x: Located, coordinates: list[Located]) -> Located:
    """Return what NumPy picks by indices for the first axes. A Gather checks each, and turns it into an offset."""
    sizes = x.shape[: len(coordinates)]
    offsets = [
        b.apply("Gather", counting(b, size, 0, stride), own)
        for size, stride, own in zip(sizes, dense(sizes).strides, coordinates, strict=True)
    ]
    rows = b.reshaped(x, (math.prod(sizes), *x.shape[len(sizes) :]))
    result = b.apply("Gather", rows, functools.reduce(functools.partial(b.apply, "Add"), offsets))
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
    "Trilu": _triangle,
}
