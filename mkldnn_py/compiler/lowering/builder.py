"""`StepBuilder`: turns nodes into calls on buffers, with copies wherever an operator needs another layout."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler.steps import NUMPY, Action, BoundStep, Buffer, Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.inference import evaluate, failure, forms_of
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops import MULTIPLYING, OPS
from mkldnn_py.ir.ops.operation import F32, MISTAKES, MOST_AXES, phantom
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.views import CHANNELS_LAST, PLANAR, View, dense, pitch_of

# A rule takes the builder, phantoms of the results, and then the op's inputs and attributes. It returns the results,
# or, before it has added anything, None to leave the op to NumPy.
Rule = Callable[..., Located | Sequence[Located] | None]
Forms = Sequence[Array]
Input = Located | Tensor | None


class StepBuilder:
    """Adds actions to the current `step`."""

    step: BoundStep

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self.position = 0  # of the current node
        self.home: Located | None = None  # where its result is wanted, as a part of a concatenation
        self.held_bytes = 0  # roughly, of the constants made for these shapes

    def apply(self, op: str, *inputs: Input, **attributes: Any) -> Located:
        """Add what another op needs, and return its first result."""
        arrays = [
            None if x is None else phantom(x.shape, x.dtype) if isinstance(x, Tensor) or x.known is None else x.known
            for x in inputs
        ]
        forms = forms_of(op, arrays, attributes)[:1]
        if (
            all(x is None or (isinstance(x, Located) and x.known is not None) for x in inputs)
            and forms[0].size < 1 << 16
        ):
            return self.constant(evaluate(op, arrays, attributes, forms)[0])
        return self.lower(op, inputs, attributes, forms)[0]

    def lower(
        self, op: str, inputs: Sequence[Input], attributes: Mapping[str, Any], forms: Sequence[Array]
    ) -> Sequence[Located]:
        """Add what an op needs to give results like `forms`, and return those."""
        if not any(form.size for form in forms):
            return [self.new(dense(form.shape), form.dtype) for form in forms]
        data = [x for k, x in enumerate(inputs) if x is not None and k not in OPS[op].shaping]
        usual = all(x.ndim <= MOST_AXES and (0 not in x.shape or op == "Concat") for x in (*data, *forms))
        results = None
        if op in self._rules and usual:
            results = self._rules[op](self, forms, *inputs, **attributes)
        if results is None:
            return self._in_numpy(op, inputs, attributes, forms)
        return [results] if isinstance(results, Located) else results

    def _in_numpy(
        self, op: str, inputs: Sequence[Input], attributes: Mapping[str, Any], forms: Sequence[Array]
    ) -> list[Located]:
        given = [self.constant(x.to_dense()) if isinstance(x, Tensor) else x for x in inputs]
        results = [self.new(dense(form.shape), form.dtype) for form in forms]
        values = (*results, *filter(None, given))
        work = functools.partial(_compute, self.step.node, op, attributes, forms, results, given)
        call = calls.on_host(work, tuple(value.buffer.nbytes for value in values), len(results), NUMPY)
        self.add(call, *[value.buffer for value in values])
        return results

    def add(self, call: calls.Call, /, *arguments: Located | Buffer) -> None:
        """Add a call. It is given the start of each buffer, and the first element of each value."""
        places = [(x, 0) if isinstance(x, Buffer) else (x.buffer, x.view.offset * x.dtype.itemsize) for x in arguments]
        self.step.actions.append(Action(call, tuple(places)))

    def temporary(self, nbytes: int, /) -> Buffer:
        """Return room that is not a value."""
        return Buffer(nbytes)

    def new(self, view: View, dtype: np.dtype[Any] = F32) -> Located:
        """Return room for a value with a dense `view`."""
        return Located(Buffer(math.prod(view.shape) * dtype.itemsize), view, dtype)

    def constant(self, value: Any, dtype: np.dtype[Any] | None = None) -> Located:
        """Return a value that is known now. Its repeated axes take no memory."""
        value = np.asarray(value, dtype)
        distinct = (
            value[(*[slice(None if stride else 1) for stride in value.strides], ...)] if 0 in value.strides else value
        )
        if not (distinct.flags.c_contiguous and distinct.flags.aligned):
            distinct = distinct.copy()
        self.held_bytes += distinct.nbytes if distinct.flags.writeable else 0
        view = dense(distinct.shape)
        view = view if distinct.shape == value.shape else view.broadcast(value.shape)
        return Located(Buffer(distinct.nbytes, distinct), view, value.dtype, value)

    def integers(self, *values: int) -> Located:
        """Return a list of sizes or axes."""
        return self.constant(values, np.dtype(np.int64))

    def copy(self, x: Located, target: Located) -> None:
        """Copy a value to another of its shape."""
        self.add(calls.copy(target.view, x.view, x.dtype.itemsize), target.buffer, x.buffer)

    def fill(self, target: Located, element: Located) -> None:
        """Fill a dense value."""
        self.add(calls.fill(target.size, target.dtype.itemsize), target, element)

    def like(self, x: Located, view: View) -> Located:
        """Return `x` as the dense `view` of its shape lays it out: itself if it lies so, and else a copy."""
        if x.view.lies_like(view):
            return x._replace(view=view._replace(offset=x.view.offset))
        if x.known is not None and x.size < 1 << 22:
            order = view.order
            laid_out = self.constant(np.ascontiguousarray(x.known.transpose(order)))
            return laid_out._replace(view=view, known=x.known)
        copies = x.buffer.copies.setdefault(x.view, {})
        if view not in copies or copies[view].dtype != x.dtype:
            copies[view] = self.new(view, x.dtype)
            copies[view].buffer.is_shared = True
            self.copy(x, copies[view])
        return copies[view]

    def in_layout(self, x: Located, layout: int = PLANAR) -> Located:
        """Return `x` dense in a layout of `values.views`."""
        return self.like(x, dense(x.shape, layout))

    def with_pitch(self, x: Located) -> tuple[Located, int]:
        """Return `x` channels-last, and the elements from one position to the next, which may include others."""
        pitch = pitch_of(x.view)
        return (x, pitch) if pitch else (self.in_layout(x, CHANNELS_LAST), x.shape[1])

    def map_for(self, shape: Shape, dtype: np.dtype[Any] = F32) -> tuple[Located, int]:
        """Return channels-last room for the node's result, with its pitch. That is its home, if it has one."""
        home = self.home
        return self.with_pitch(
            home
            if home is not None and (home.shape, home.dtype) == (shape, dtype)
            else self.new(dense(shape, CHANNELS_LAST), dtype)
        )

    def compact(self, x: Located) -> Located:
        """Return `x` dense, with its order of axes."""
        return self.like(x, x.view.dense_like(x.shape))

    def reshaped(self, x: Located, shape: Shape) -> Located:
        """Return the elements of `x` in another shape: as a view if there is one, and else row-major."""
        if x.shape == shape:
            return x
        if x.known is not None and x.size < 1 << 22:
            return self.constant(x.known.reshape(shape))
        try:
            return x.seen_as(x.view.through(lambda array: array.reshape(shape, copy=False))[0])
        except ValueError:
            x = self.in_layout(x)
            return x.seen_as(dense(shape)._replace(offset=x.view.offset))

    def may_overwrite(self, x: Located, *read: Located | None) -> bool:
        """Tell whether the current node may write over `x`, while it still reads those others."""
        buffer = x.buffer
        is_spent = buffer.is_temporary and not buffer.is_shared and buffer.read_until <= self.position
        return is_spent and x.fills_buffer and all(other is None or other.buffer is not buffer for other in read)

    def overwritten(self, x: Located) -> Located:
        """Return `x` as room for a result."""
        x.buffer.copies.clear()
        return x


def _compute(
    node: Node,
    op: str,
    attributes: Mapping[str, Any],
    forms: Sequence[Array],
    results: Sequence[Located],
    given: Sequence[Located | None],
    threads: int,
    *buffers: Array,
) -> None:
    remaining = iter(buffers)
    targets = [_array_of(x, next(remaining)) for x in results]
    inputs = [x and _array_of(x, next(remaining)) for x in given]
    try:
        with _blas_within(threads) if op in MULTIPLYING else contextlib.nullcontext():
            values = evaluate(op, inputs, attributes, forms)
        for target, result in zip(targets, values, strict=False):
            target[...] = result
    except MISTAKES as error:
        raise failure(node, [x for x in inputs if x is not None], error) from None


def _blas_within(threads: int) -> contextlib.AbstractContextManager[None]:
    from mkldnn_py.compiler.lowering import blas  # which is slow to load, and seldom needed

    return blas.at_most(threads)


def _array_of(x: Located, buffer: Array) -> Array:
    shape, strides, offset = x.view.in_bytes(x.dtype.itemsize)
    return np.ndarray(shape, x.dtype, buffer, offset, strides) if x.size else np.empty(shape, x.dtype)
