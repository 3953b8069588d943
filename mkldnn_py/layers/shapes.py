"""`CallShapes`: how the arrays of a caller look to a kernel."""

import math
from typing import NamedTuple

from mkldnn_py.engine._memory import ArrayForm
from mkldnn_py.errors import ArgumentError
from mkldnn_py.onednn.problem import checked_output
from mkldnn_py.reorder import contiguous
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.role import Role


class CallShapes(NamedTuple):
    """The shapes of one call. A kernel sees one batch axis, whether the caller has none or several."""

    given: Shape  # the caller's input
    result: Shape  # the caller's result
    src: Shape  # the input as (batch, channels, ...)
    dst: Shape  # and the result
    to_last: Shape  # the order of axes that puts the caller's channels last
    from_last: Shape  # and the one that puts them back
    input_form: ArrayForm  # both with channels-last memory
    result_form: ArrayForm

    def channels_last(self, x: Array) -> Array:
        """Return the input with channels-last memory, which is a copy if it had other strides."""
        return x if self.input_form.holds(x) else contiguous(x.transpose(self.to_last)).transpose(self.from_last)

    def per_channel(self, values: Array) -> Array:
        """Shape one value for each channel so that it broadcasts against the result."""
        return values.reshape(len(values), *[1] * (len(self.dst) - 2))


def call_shapes(op: str, role: Role, weight: Shape, given: Shape) -> CallShapes:
    """Check the shape of an input against a layer."""
    axis = len(given) - len(weight) + 1  # of the channels
    if role.kind == "linear":
        if not given or given[-1] != weight[1]:
            raise ArgumentError(f"{op}: input {given} must end in the {weight[1]} features of weight {weight}")
    elif axis not in (0, 1):
        raise ArgumentError(f"{op}: input {given} must have {len(weight)} axes, or one less without a batch")
    src = (math.prod(given[:axis]), *given[axis:])
    dst = checked_output(op, role.geometry, weight, src)
    result = (*given[:axis], *dst[1:])
    to_last = (*range(axis), *range(axis + 1, len(given)), axis)
    from_last = (*range(axis), len(given) - 1, *range(axis, len(given) - 1))
    return CallShapes(
        given, result, src, dst, to_last, from_last, ArrayForm(given, to_last), ArrayForm(result, to_last)
    )
