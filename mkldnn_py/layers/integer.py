"""Exact sums of int8 products, from kernels that are exact only within certain ranges.

Without VNNI a kernel adds pairs of u8 x s8 products in 16 bits, and they saturate. Every kernel passes its
32-bit sum through a float, which is exact up to 2**24. Where an input could exceed either, it is split into
planes of fewer bits, which are run apart and added up in 64 bits.
"""

import numpy as np

from mkldnn_py.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from mkldnn_py.layers.operator import Operator
from mkldnn_py.layers.prepare import Prepared, steps_alone
from mkldnn_py.layers.shapes import CallShapes
from mkldnn_py.onednn import faults
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array, DataType
from mkldnn_py.values.post_op import NO_STEPS, Chain
from mkldnn_py.values.scales import Quantization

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

    def exact_up_to(self, prepared: Prepared) -> int:
        """Return the largest input for which a kernel is exact. An f32 one serves where there is none for int8."""
        if prepared.choice is None:
            return 255
        kernel = prepared.choice.kernel
        saturates = prepared.src_type is DataType.u8 and faults.SATURATING_PAIRS.is_in(kernel)
        return min(_FLOAT_EXACT // self.reach, _PAIR_EXACT // (2 * self.largest) if saturates else 255)


def unsigned(op: str, x: Array, quantization: Quantization | None) -> tuple[Array, float, int]:
    """Return int8 input as u8, with its scale and zero point. For s8, oneDNN would halve the weights."""
    scale, zero_point, axis = quantization or Quantization(1.0)
    if axis is not None or isinstance(scale, tuple) or isinstance(zero_point, tuple):
        raise UnsupportedError(f"{op}: integer input must have one scale, not one for each index of axis {axis}")
    if x.dtype == np.uint8:
        return x, scale, zero_point
    return x.view(np.uint8) ^ np.uint8(128), scale, zero_point + 128


def run(
    operator: Operator,
    weight: IntegerWeight,
    x: Array,
    zero_point: int,
    shapes: CallShapes,
    chain: Chain,
    result: Array,
) -> Array | None:
    """Compute `result` from the exact sums for u8 input with channels-last memory, and from the steps of `chain`.

    Return those sums too if they could not pass through a float unchanged.
    """

    def prepare(bias: bool, steps: Chain, pad_value: int) -> Prepared:
        return operator.prepare(shapes.src, DataType.u8, bias, steps.post_ops, pad_value)

    # oneDNN's own zero points fall to its reference kernel, so pad with ours and take it off the sums.
    offset = -zero_point * weight.sums
    prepared = prepare(bool(zero_point), chain, zero_point)
    limit = weight.exact_up_to(prepared)
    if limit >= 255 or max(int(x.max()), zero_point) <= limit:
        operator.run(prepared, x, offset.astype(np.float32) if zero_point else None, result, chain.operands)
        return None

    limit = min(weight.exact_up_to(prepare(False, NO_STEPS, pad_value)) for pad_value in (0, zero_point))
    bits = (limit + 1).bit_length() - 1
    sums, mask = np.zeros_like(result, np.int64), 2**bits - 1
    for shift in range(0, 8, bits):
        plane, pad_value = (x >> shift) & mask, (zero_point >> shift) & mask
        operator.run(prepare(False, NO_STEPS, pad_value), shapes.channels_last(plane), None, result, ())
        sums += result.astype(np.int64) << shift
    sums += shapes.per_channel(offset)
    result[...] = sums
    steps_alone(chain.post_ops, shapes.dst).execute(result, result, *chain.operands)
    return sums


def to_s32(op: str, sums: Array) -> Array:
    """Narrow exact sums, which must fit."""
    if sums.size and not -(2**31) <= sums.min() <= sums.max() < 2**31:
        raise ArgumentError(f"{op}: the integer result overflows s32; give the input or the weight a scale")
    return sums.astype(np.int32)
