"""Exact sums of int8 products, from kernels that are exact only within certain ranges.

Without VNNI a kernel adds pairs of u8 x s8 products in 16 bits, and they saturate. Every kernel passes its
32-bit sum through a float, which is exact up to 2**24. Where an input could exceed either, it is split into
planes of fewer bits, which are run apart and added up in 64 bits.
"""

from collections.abc import Callable

import numpy as np

from mkldnn_py.dtypes import Array, DataType
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from mkldnn_py.record import Quantization
from mkldnn_py.tensor import Tensor

_FLOAT_EXACT = 2**24
_PAIR_EXACT = 2**15 - 1


class IntegerWeight:
    """What exact arithmetic needs to know of an s8 weight."""

    def __init__(self, op: str, weight: Tensor) -> None:
        if weight.data_type is not DataType.s8:
            raise ArgumentTypeError(f"{op}: integer input needs an s8 weight, not {weight.data_type.name}")
        quantization = weight.quantization or Quantization(1.0)
        if np.any(quantization.zero_point):
            raise UnsupportedError(f"{op}: for integer input the weight's zero point must be 0; quantize it so")
        if quantization.axis not in (None, 0):
            raise UnsupportedError(f"{op}: for integer input the weight's scales must be on axis 0, the outputs")
        rows = weight.to_dense().reshape(weight.shape[0], weight.desc.size // max(weight.shape[0], 1))
        self.scales = np.broadcast_to(np.array(quantization.scale, np.float64), len(rows))
        self.sums = rows.sum(1, dtype=np.int64)
        positive = np.maximum(rows, 0).sum(1, dtype=np.int64)
        # No sum of products, partial or whole, exceeds `reach` times the largest input.
        self.reach = int(np.maximum(positive, positive - self.sums).max(initial=1))
        self.largest = max(int(rows.max(initial=1)), -int(rows.min(initial=0)))
        if self.reach > _FLOAT_EXACT:
            raise UnsupportedError(f"{op}: weights that add up to more than 2**24 for one output cannot be exact")

    def exact_up_to(self, kernel: str, src_type: DataType) -> int:
        """Return the largest input for which `kernel` is exact. An f32 one serves where there is none for int8."""
        wide_pairs = src_type is DataType.f32 or "vnni" in kernel or "amx" in kernel
        return min(_FLOAT_EXACT // self.reach, 255 if wide_pairs else _PAIR_EXACT // (2 * self.largest))


def unsigned(op: str, x: Array, quantization: Quantization | None) -> tuple[Array, float, int]:
    """Return int8 input as u8, with its scale and zero point. For s8, oneDNN would halve the weights."""
    scale, zero_point, axis = quantization or Quantization(1.0)
    if axis is not None or isinstance(scale, tuple) or isinstance(zero_point, tuple):
        raise UnsupportedError(f"{op}: integer input must have one scale, not one for each index of axis {axis}")
    if x.dtype == np.uint8:
        return x, scale, zero_point
    return x.view(np.uint8) ^ np.uint8(128), scale, zero_point + 128


def sum_by_planes(x: Array, limit: int, run: Callable[[Array], Array]) -> Array:
    """Return the int64 result of the linear function `run`, which is exact for inputs up to `limit`."""
    bits = (limit + 1).bit_length() - 1
    total = run(x & np.uint8(2**bits - 1)).astype(np.int64)
    for shift in range(bits, 8, bits):
        total += run(x >> np.uint8(shift) & np.uint8(2**bits - 1)).astype(np.int64) << shift
    return total


def to_s32(op: str, sums: Array) -> Array:
    """Narrow exact sums, which must fit."""
    if sums.size and not -(2**31) <= sums.min() <= sums.max() < 2**31:
        raise ArgumentError(f"{op}: the integer result overflows s32; give the input or the weight a scale")
    return sums.astype(np.int32)
