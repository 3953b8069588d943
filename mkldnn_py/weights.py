"""Reorder weights into the layouts that oneDNN's kernels read."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine import thread_count
from mkldnn_py.errors import ArgumentError
from mkldnn_py.onednn.layouts import weight_layout
from mkldnn_py.tensor import Tensor, elements, lay_out
from mkldnn_py.values import cache
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import FLOATS, Array, Shape, to_data_type
from mkldnn_py.values.geometry import IntsLike, PaddingLike
from mkldnn_py.values.role import Role, make_role
from mkldnn_py.values.scales import Quantization

_PLAIN_NUMBERS = re.compile(r"[\d ,()\[\]]*(None\))?")


def reorder_conv1d_weight(
    weight: Any,
    padding: PaddingLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Sequence[int] | None = None,
    *,
    dtype: object = None,
) -> Tensor:
    """Pack an ``(out, in/groups, width)`` weight. See `reorder_conv2d_weight`."""
    return _reorder_conv(1, weight, padding, stride, dilation, groups, input_size, dtype)


def reorder_conv2d_weight(
    weight: Any,
    padding: PaddingLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Sequence[int] | None = None,
    *,
    dtype: object = None,
) -> Tensor:
    """Pack a convolution weight into the blocked layout that oneDNN runs it from.

    Parameters
    ----------
    weight
        ``(out, in/groups, height, width)``, dense or a Tensor in any layout. The legacy grouped shape
        ``(groups, out/groups, in/groups, height, width)`` is squashed to that.
    padding
        A number, one for each axis, ``(before, after)`` for each axis, ``"valid"`` or ``"same"``.
    stride, dilation
        A number, or one for each axis.
    groups : int
    input_size : sequence of int, optional
        ``(batch, channels, height, width)``. With it the layout is tuned for that input, this CPU and this
        thread count. Without it the layout is the general one, which runs at any size.
    dtype : optional
        The type to store. To turn real weights into integers, use `quantize` first.

    Returns
    -------
    Tensor
        Its `role` keeps the geometry, and `to_dense` gives the weight back exactly.
    """
    return _reorder_conv(2, weight, padding, stride, dilation, groups, input_size, dtype)


def reorder_conv3d_weight(
    weight: Any,
    padding: PaddingLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Sequence[int] | None = None,
    *,
    dtype: object = None,
) -> Tensor:
    """Pack an ``(out, in/groups, depth, height, width)`` weight. See `reorder_conv2d_weight`."""
    return _reorder_conv(3, weight, padding, stride, dilation, groups, input_size, dtype)


def reorder_conv_transpose_weight(
    weight: Any,
    padding: PaddingLike = 0,
    output_padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Sequence[int] | None = None,
    *,
    dtype: object = None,
) -> Tensor:
    """Pack an ``(in, out/groups, kernel...)`` weight of a 1-D, 2-D or 3-D transposed convolution.

    `output_padding` adds positions at the end of each axis. See `reorder_conv2d_weight` for the rest.
    """
    op = "reorder_conv_transpose_weight"
    source, quantization = weight_elements(op, weight, dtype)
    geometry: dict[str, Any] = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}
    role = make_role(op, "conv_transpose", source.shape, input_size, output_padding=output_padding, **geometry)
    return pack_weight(op, source, role, quantization)


def reorder_linear_weight(weight: Any, batch_size: int | None = None, *, dtype: object = None) -> Tensor:
    """Pack an ``(out, in)`` weight for `Linear`.

    Parameters
    ----------
    weight
    batch_size : int, optional
        The number of input rows to tune for, all leading axes multiplied. The general layout is that for 128.
    dtype : optional
        The type to store.
    """
    op = "reorder_linear_weight"
    source, quantization = weight_elements(op, weight, dtype)
    size = None if batch_size is None else (integer(batch_size, "batch_size", op, 1), *source.shape[1:])
    return pack_weight(op, source, make_role(op, "linear", source.shape, size), quantization)


# ATen's names
mkldnn_reorder_conv2d_weight = reorder_conv2d_weight
mkldnn_reorder_conv3d_weight = reorder_conv3d_weight


def _reorder_conv(
    rank: int, weight: Any, padding: Any, stride: Any, dilation: Any, groups: Any, input_size: Any, dtype: object
) -> Tensor:
    op = f"reorder_conv{rank}d_weight"
    source, quantization = weight_elements(op, weight, dtype)
    if rank == 2 and source.ndim == 5:
        shape = squashed_shape(op, source.shape, groups)
        source = _dense(source).reshape(shape)
        quantization = quantization and _squashed_quantization(quantization, groups, shape[0] // groups)
    if source.ndim != rank + 2:
        raise ArgumentError(f"{op}: weight must have {rank + 2} axes (out, in/groups, kernel...), not {source.shape}")
    geometry = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}
    role, desc = _role_and_layout(op, source, input_size, geometry)
    return lay_out(source, desc, role.groups, False, role, quantization)


def _role_and_layout(
    op: str, source: Tensor | Array, input_size: Any, geometry: dict[str, Any]
) -> tuple[Role, MemoryDesc]:
    """Check a convolution's arguments and choose its layout. That costs more than packing a small weight."""
    text = repr((*geometry.values(), input_size))  # unlike the values, their text tells 1 from True and 1.0
    key = ("role", text, source.shape, source.dtype, thread_count())
    known: tuple[Role, MemoryDesc] | None = cache.layouts.get(key)
    if known is None:
        role = make_role(op, "conv", source.shape, input_size, **geometry)
        known = role, weight_layout(op, role, source.shape, to_data_type(source.dtype))
        if _PLAIN_NUMBERS.fullmatch(text):
            cache.layouts.put(key, known)
    return known


def weight_elements(op: str, weight: Any, dtype: object) -> tuple[Tensor | Array, Quantization | None]:
    """Return a weight as `dtype`, with its scales. Refuse a cast to integers that would change its values."""
    source, data_type, quantization = elements(weight, dtype, op, "weight")
    if dtype is not None and data_type not in FLOATS and to_data_type(getattr(weight, "dtype", 0)) is not data_type:
        before = elements(weight, "f32", op, "weight")[0]
        if not np.array_equal(_dense(before), _dense(source)):
            raise ArgumentError(f"{op}: dtype={data_type.name} would round or clip the weight; use quantize() first")
    return source, quantization


def pack_weight(op: str, source: Tensor | Array, role: Role, quantization: Quantization | None) -> Tensor:
    """Lay out a checked weight for its role."""
    desc = weight_layout(op, role, source.shape, to_data_type(source.dtype))
    return lay_out(source, desc, role.groups, role.kind == "conv_transpose", role, quantization)


def squashed_shape(op: str, shape: Shape, groups: Any) -> Shape:
    """Return the 4-D shape of a legacy grouped weight."""
    if integer(groups, "groups", op, 1) != shape[0]:
        raise ArgumentError(
            f"{op}: a 5-D weight is (groups, out/groups, in/groups, h, w), but {shape} does not start with "
            f"groups={groups}; for a 3-D convolution use reorder_conv3d_weight"
        )
    return (shape[0] * shape[1], *shape[2:])


def _squashed_quantization(quantization: Quantization, groups: int, per_group: int) -> Quantization:
    if quantization.axis is None:
        return quantization
    if quantization.axis > 1:
        return quantization._replace(axis=quantization.axis - 1)
    scale, zero_point = (np.broadcast_to(part, (groups, per_group)).ravel() for part in quantization.broadcast(2))
    return Quantization(tuple(scale.tolist()), tuple(zero_point.tolist()), 0)


def _dense(source: Tensor | Array) -> Array:
    return source.to_dense() if isinstance(source, Tensor) else source
