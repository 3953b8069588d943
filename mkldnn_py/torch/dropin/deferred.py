"""`Deferred`: the result of a layer inside a call, which is computed when its values are first needed."""

import math
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.engine import Program, follow_torch
from mkldnn_py.engine._memory import ArrayForm
from mkldnn_py.layers.operator import Operator
from mkldnn_py.layers.prepare import steps_alone
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import FROM_NUMPY, Array, Shape
from mkldnn_py.values.geometry import Pairs
from mkldnn_py.values.post_op import NO_STEPS, Chain, PostOp
from mkldnn_py.values.views import CHANNELS_LAST, PLANAR, dense

_F32 = np.dtype(np.float32)


class ValueForm(NamedTuple):
    """The shape and strides of a dense model's value, and how we hold it: with its channels last."""

    shape: Shape
    strides: Shape
    axis: int  # of the channels
    to_last: Shape  # the order of axes that puts them last
    held: ArrayForm
    has_clear_format: bool  # whether no axis of size 1 leaves torch a choice of strides for a function of it


@cache.memoized(1024)
def form_of(shape: Shape, axis: int, channels_last: bool) -> ValueForm:
    """Return the form of a value that torch would give in one of its two memory formats."""
    strides = dense(shape, CHANNELS_LAST if channels_last else PLANAR).strides
    to_last = (*range(axis), *range(axis + 1, len(shape)), axis)
    return ValueForm(shape, strides, axis, to_last, ArrayForm(shape, to_last), not channels_last or 1 not in shape[1:])


@cache.memoized(256)
def _steps_program(post_ops: tuple[PostOp, ...], shape: Shape, axis: int) -> Program:
    return steps_alone(post_ops, (math.prod(shape[:axis]), *shape[axis:]))


class LayerInput(NamedTuple):
    """A layer and what it is called with. Nobody writes to these arrays."""

    weight: PackedValue
    operator: Operator
    src: Shape
    x: Array
    bias: Array | None


class Deferred:
    """A layer's result, or the `steps` of one function after a `parent`. Once run, an array that is never written."""

    layer: LayerInput | None = None
    parent: "Deferred | None" = None
    steps = NO_STEPS
    name = ""  # torch's, of that function
    depth = 0  # how many functions lie between it and a layer or an array
    children = 0
    holder: "weakref.ref[Any] | None" = None  # the tensor that stands for it
    is_read = False  # whether other values rely on its array
    lacks_norm = False  # whether it has yet to pass its FoldedBatchNorm

    def __init__(self, form: ValueForm, array: Array | None = None) -> None:
        self.form, self.array = form, array
        self.becoming_ordinary = threading.Lock()

    def then(self, name: str, steps: Chain) -> "Deferred":
        """Return the value after one more function."""
        child = Deferred(self.form)
        child.parent, child.steps, child.name, child.depth = self, steps, name, self.depth + 1
        self.children, self.is_read = self.children + 1, True
        return child

    def is_held(self) -> bool:
        """Tell whether a tensor still stands for it."""
        return self.holder is not None and self.holder() is not None

    def read(self) -> Array:
        """Return the values, for a reader that may keep them."""
        self.is_read = True
        return self.values()

    def values(self) -> Array:
        """Return the values. An earlier value that is still wanted runs first, so that no layer runs twice."""
        if self.array is not None:
            return self.array
        start, layer, names = self.parent, self.layer, [self.name]
        post_ops, operands = self.steps
        while start is not None and start.array is None and start.children == 1 and not start.is_held():
            post_ops, operands = start.steps.post_ops + post_ops, start.steps.operands + operands
            names.append(start.name)
            layer, start = start.layer, start.parent
        form = self.form
        result = form.held.empty(_F32)
        if start is not None:
            source = start.values()
            follow_torch()
            _steps_program(post_ops, form.shape, form.axis).execute(source, result, *operands)
        else:
            assert layer is not None
            weight, operator, src, x, bias = layer
            prepared = operator.prepare(src, FROM_NUMPY[x.dtype], bias is not None, post_ops)
            follow_torch()
            operator.run(prepared, x, bias, result, operands)
            weight.fused = tuple(names[-2::-1])
        self.array, self.layer, self.parent, self.steps, self.depth = result, None, None, NO_STEPS, 0
        return result


class Padded(Deferred):
    """An array with zeros around its maps. A convolution can take the array and pad it itself."""

    children = 1  # so that steps after it take its values: it has no layer to join

    def __init__(self, form: ValueForm, inner: Array, padding: Pairs) -> None:
        super().__init__(form)
        self.inner, self.padding = inner, padding

    def values(self) -> Array:
        if self.array is None:
            result = self.form.held.empty(_F32)
            result.fill(0)
            inside = [
                slice(before, before + size)
                for (before, _), size in zip(self.padding, self.inner.shape[2:], strict=True)
            ]
            result[:, :, *inside] = self.inner
            self.array = result
        return self.array
