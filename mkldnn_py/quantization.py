"""Turn real numbers into integers with scales and zero points, and back."""

from typing import Any

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.tensor import Tensor, lay_out, read_values
from mkldnn_py.values.casts import cast, dequantize_array, map_chunks
from mkldnn_py.values.dtypes import Array, DataType, require_data_type
from mkldnn_py.values.scales import Quantization, make_quantization


def quantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = None,
    dtype: object = "s8",
    *,
    axis: int | None = None,
    reduce_range: bool = False,
) -> Tensor:
    """Return ``round(x / scale) + zero_point``, saturated, as torch computes it.

    Parameters
    ----------
    x
        Real numbers, which are taken as float32. NaN is an error.
    scale, zero_point : optional
        One value, or one for each index of `axis`. Without a scale, the range of `x` is fitted: around zero
        for signed types, and from its minimum to its maximum for u8.
    dtype : {"s8", "u8", "s32"}
    axis : int, optional
        The axis with a scale for each index. For a weight that is 0.
    reduce_range : bool
        Use 7 bits: -64 to 63, or 0 to 127. Such values run on the fast int8 kernel on every CPU.

    Returns
    -------
    Tensor
    """
    values = real_values(x, "quantize", "x")
    data_type = require_data_type(dtype, "quantize")
    integers, quantization = quantize_array("quantize", values, scale, zero_point, data_type, axis, reduce_range)
    return lay_out(integers, MemoryDesc(values.shape, data_type), 1, False, None, quantization)


def dequantize(q: Any) -> Array:
    """Return the float32 numbers that a quantized Tensor, ours or torch's, stands for."""
    values, quantization = read_values(q, "dequantize", "q")
    if quantization is None:
        raise ArgumentTypeError("dequantize: q has no scales; use to_dense for a Tensor that is not quantized")
    return np.asarray(dequantize_array(values, quantization), order="C")


def real_values(value: Any, op: str, name: str) -> Array:
    """Return the numbers that `value` stands for as float32, in place if it is that already."""
    values, quantization = read_values(value, op, name)
    return cast(values, DataType.f32, op) if quantization is None else dequantize_array(values, quantization)


def quantize_array(
    op: str, values: Array, scale: Any, zero_point: Any, data_type: DataType, axis: Any, reduce_range: bool
) -> tuple[Array, Quantization]:
    """Quantize an array of floats. The arguments are those of `quantize`."""
    given = make_quantization(
        op, values.shape, data_type, 1 if scale is None else scale, 0 if zero_point is None else zero_point, axis
    )
    dtype = data_type.to_numpy()
    low, high = (int(bound) >> bool(reduce_range) for bound in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    if np.any(np.less(given.zero_point, low) | np.greater(given.zero_point, high)):
        raise ArgumentError(f"{op}: with reduce_range, zero_point must lie from {low} to {high}")
    if scale is None:
        fixed = None if zero_point is None and data_type is DataType.u8 else np.array(given.zero_point)
        given = make_quantization(op, values.shape, data_type, *_fit(op, values, given.axis, low, high, fixed), axis)
    scales, zero_points = given.broadcast(values.ndim)
    wide = np.float64 if data_type is DataType.s32 else np.float32

    def convert(chunk: Array, inverse: Array, zero: Array) -> Array:
        chunk = chunk.astype(np.float32, copy=False)
        # These differ only at ties, where each is what torch does.
        if axis is not None:
            steps = np.rint(chunk * inverse) + zero
        elif data_type is DataType.s32:
            steps = np.rint(chunk * inverse + zero.astype(np.float32)).astype(wide)
        else:
            steps = np.rint((chunk.astype(np.float64) * inverse + zero).astype(wide))  # a fused multiply-add
        if np.isnan(steps.min()):
            raise ArgumentError(f"{op}: NaN cannot be quantized")
        clipped: Array = np.clip(steps, low, high, out=steps)
        return clipped

    with np.errstate(over="ignore", invalid="ignore"):
        return map_chunks(convert, dtype, values, 1 / scales.astype(np.float32), zero_points.astype(wide)), given


def _fit(op: str, values: Array, axis: int | None, low: int, high: int, zero: Array | None) -> tuple[Array, Array]:
    """Return the scales and zero points that just cover `values` and 0."""
    others = tuple(other for other in range(values.ndim) if other != axis)
    with np.errstate(all="ignore"):
        least, most = (extreme(values, others, initial=0).astype(np.float64) for extreme in (np.min, np.max))
        if not np.isfinite([least, most]).all():
            raise ArgumentError(f"{op}: NaN and infinity cannot be quantized")
        if zero is None:
            scale = (most - least) / (high - low)
        else:  # leaving out the most negative integer keeps a signed range symmetric
            scale = np.fmax(most / (high - zero), least / -(zero - max(low, -high)).astype(np.float64))
    if np.isinf(scale).any():
        raise ArgumentError(f"{op}: zero_point leaves no room for the values on one side of 0")
    scale = np.where(scale > 0, np.maximum(scale, np.finfo(np.float32).tiny), np.finfo(np.float32).eps).astype(
        np.float32
    )
    return scale, np.clip(np.rint(low - least / scale), low, high).astype(np.int64) if zero is None else zero
