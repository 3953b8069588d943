"""`StepBuilder`: turns nodes into calls on buffers, with copies wherever an operator needs another layout."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler.host_steps import HostStep
from mkldnn_py.compiler.listing import NUMPY
from mkldnn_py.compiler.steps import Action, Buffer, Located, LoweredStep, PackedWeight
from mkldnn_py.engine import calls
from mkldnn_py.ir import symbolic
from mkldnn_py.ir.inference import evaluate, forms_of
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops import OPS
from mkldnn_py.ir.ops.operation import F32, MOST_AXES, Form, Formed, Symbolic, elements_of, is_float
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import are_fixed, as_real, same_shape
from mkldnn_py.values.views import CHANNELS_LAST, PLANAR, View, dense, pitch_of

# A rule takes the builder, the forms of the results, and then the op's inputs and attributes. It returns the results,
# or, before it has added anything, None to leave the op to NumPy. Where either of two ways would do, it must choose
# without comparing sizes: see values/sizes.py.
Rule = Callable[..., Located | Sequence[Located] | None]
Forms = Sequence[Formed]
Input = Located | PackedWeight | None
_TAKE_EMPTY_INPUTS = ("Concat", "Attention", "Append", "Filled")


class StepBuilder:
    """Adds actions to the current `step`."""

    step: LoweredStep

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self.position = 0  # of the current node
        self.is_chained = False  # whether it may start before the nodes before it have ended
        self.home: Located | None = None  # where its result is wanted, as a part of a concatenation

    def apply(self, op: str, *inputs: Located | None, **attributes: Any) -> Located:
        """Add what another op needs, and return its first result."""
        given = [x and (Form(x.shape, x.dtype) if x.value is None else x.value) for x in inputs]
        forms = forms_of(op, given, attributes)[:1]
        if all(x is None or x.known is not None for x in inputs) and forms[0].size < 1 << 16:
            return self.constant(evaluate(op, given, attributes, forms)[0])
        return self.lower(op, inputs, attributes, forms)[0]

    def lower(self, op: str, inputs: Sequence[Input], attributes: Mapping[str, Any], forms: Forms) -> Sequence[Located]:
        """Add what an op needs to give results like `forms`, and return those."""
        if not any(all(form.shape) for form in forms):
            return [self.new(dense(form.shape), form.dtype) for form in forms]
        shapes = [x.shape for k, x in enumerate(inputs) if x is not None and k not in OPS[op].shaping]
        shapes += [form.shape for form in forms]
        usual = all(len(shape) <= MOST_AXES and (op in _TAKE_EMPTY_INPUTS or all(shape)) for shape in shapes)
        results = None
        if op in self._rules and usual:
            results = self._rules[op](self, forms, *inputs, **attributes)
        if results is None:
            return self._in_numpy(op, inputs, attributes, forms)
        return [results] if isinstance(results, Located) else results

    def _in_numpy(self, op: str, inputs: Sequence[Input], attributes: Mapping[str, Any], forms: Forms) -> list[Located]:
        given = [self.constant(x.load().to_dense()) if isinstance(x, PackedWeight) else x for x in inputs]
        results = [self.new(dense(form.shape), form.dtype) for form in forms]
        present = list(filter(None, given))
        self.step.drops_nan |= any(is_float(x.dtype) and x.value is None for x in present)
        values, names = (*results, *present), tuple("x" if x else "" for x in given)
        node = Node(op, str(self.step.node), names, ("y",) * len(results), attributes)
        views = tuple(number for x in values for number in (x.view.offset, *x.shape, *x.view.strides))
        work = HostStep(node, [(x.dtype, x.ndim) for x in values])
        call = calls.on_host(work, tuple(x.buffer.nbytes for x in values), len(results), NUMPY, views)
        self.add(call, *[x.buffer for x in values])
        return results

    def add(self, call: calls.Call, /, *arguments: Located | Buffer) -> None:
        """Add a call. It is given the start of each buffer, and the first element of each value."""
        places = [(x, 0) if isinstance(x, Buffer) else (x.buffer, x.view.offset * x.dtype.itemsize) for x in arguments]
        for buffer, _ in places:
            if buffer.filling is not None:
                self.step.actions.append(Action(buffer.filling, ((buffer, 0),)))
                buffer.filling = None
        self.step.actions.append(Action(call, tuple(places)))

    def temporary(self) -> Buffer:
        """Return room that is not a value."""
        return Buffer(0)

    def new(self, view: View, dtype: np.dtype[Any] = F32) -> Located:
        """Return room for a value with a dense `view`."""
        return Located(Buffer(math.prod(view.shape) * dtype.itemsize), view, dtype)

    def constant(self, value: Any, dtype: np.dtype[Any] | None = None) -> Located:
        """Return a value that does not depend on the data. Its repeated axes take no memory."""
        if isinstance(value, Symbolic):
            room, elements = self.new(dense(value.shape), value.dtype), elements_of(value)
            room.buffer.filling = calls.numbers(
                list(map(as_real, elements)) if is_float(value.dtype) else elements, value.dtype
            )
            room.buffer.is_shared = True
            return room._replace(value=value)
        value = np.asarray(value, dtype)
        distinct = (
            value[(*[slice(None if stride else 1) for stride in value.strides], ...)] if 0 in value.strides else value
        )
        if not (distinct.flags.c_contiguous and distinct.flags.aligned):
            distinct = distinct.copy()
        view = dense(distinct.shape)
        view = view if distinct.shape == value.shape else view.broadcast(value.shape)
        return Located(Buffer(distinct.nbytes, distinct), view, value.dtype, value)

    def integers(self, *values: int) -> Located:
        """Return a list of sizes or axes."""
        return self.constant(symbolic.value_of(values, [len(values)]))

    def integer(self, value: int) -> Located:
        """Return one size, with no axes."""
        return self.constant(symbolic.value_of([value], []))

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
            return laid_out._replace(view=view, value=x.known)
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
            if home is not None and home.dtype == dtype and same_shape(home.shape, shape)
            else self.new(dense(shape, CHANNELS_LAST), dtype)
        )

    def compact(self, x: Located) -> Located:
        """Return `x` dense, with its order of axes."""
        return self.like(x, x.view.dense_like(x.shape))

    def reshaped(self, x: Located, shape: Shape) -> Located:
        """Return the elements of `x` in another shape: as a view if there is one, and else row-major."""
        if same_shape(x.shape, shape):
            return x
        if (view := x.view.reshaped(shape) if all(shape) else None) is None:
            x = self.in_layout(x)
            view = dense(shape)._replace(offset=x.view.offset)
        is_known = x.known is not None and x.size < 1 << 22 and are_fixed(shape)
        return Located(x.buffer, view, x.dtype, x.known.reshape(shape) if is_known else None)  # type: ignore[union-attr]

    def may_overwrite(self, x: Located, *read: Located | None) -> bool:
        """Tell whether the current node may write over `x`, while it still reads those others."""
        buffer = x.buffer
        is_spent = buffer.is_temporary and not buffer.is_shared and buffer.read_until <= self.position
        is_spent = is_spent and not self.is_chained
        return is_spent and x.fills_buffer and all(other is None or other.buffer is not buffer for other in read)

    def overwritten(self, x: Located) -> Located:
        """Return `x` as room for a result."""
        x.buffer.copies.clear()
        return x
