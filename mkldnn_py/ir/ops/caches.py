"""The ops by which a stream's program grows its caches in place. No file holds them.

A cache lies at the start of one axis of its `room`. The `extent` is empty, and only its shape tells anything: the
positions after this call, those that the call adds, those of the results that are wanted, and 0.
"""

from typing import Any

import numpy as np

from mkldnn_py.ir.ops.attention import shape_by_heads
from mkldnn_py.ir.ops.operation import F32, Form, Formed, Operation, common_type, require, with_size
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.sizes import same


def _filled_form(room: Formed, extent: Formed, *, axis: int) -> Form:
    """The cache before the call."""
    total, added = extent.shape[:2]
    require(total <= room.shape[axis], "room for all positions")
    return Form(with_size(room.shape, axis, total - added), room.dtype)


def _append_form(room: Formed, extent: Formed, new: Formed, *, axis: int, heads: int = 0) -> Form:
    """The cache with `new` written behind it. With `heads`, that may have them side by side."""
    (total, added), shape = extent.shape[:2], shape_by_heads(new, heads) if heads else new.shape
    _filled_form(room, extent, axis=axis)
    require(shape == with_size(room.shape, axis, added), "one entry for each new position")
    return Form(with_size(room.shape, axis, total), common_type(room, new))


def _last_form(x: Formed, extent: Formed) -> Form:
    """The wanted positions, of a result that has one for each new position along its second axis."""
    added, wanted = extent.shape[1:3]
    require(wanted <= added, "no more positions than there are")
    has_positions = x.ndim > 1 and same(x.shape[1], added) and not same(added, 1)
    return Form(with_size(x.shape, 1, wanted) if has_positions else x.shape, x.dtype)


def _only_natively(*inputs: Array, **attributes: Any) -> Array:
    raise ValueError("it runs only in a stream")


OPS = {
    "Filled": Operation(_only_natively, _filled_form, measured=(1,)),
    "Append": Operation(_only_natively, _append_form, measured=(1,)),
    "Last": Operation(_only_natively, _last_form, measured=(1,)),
    # An empty result, which makes the program compute its inputs.
    "After": Operation(lambda *inputs: np.empty(0, F32), lambda *inputs: Form((0,), F32)),
}
