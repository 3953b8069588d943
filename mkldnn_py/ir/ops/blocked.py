"""Ops on matrices of 4 or 8 bits in blocks: ours, and the two of ONNX Runtime that a pass turns into those."""

from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import F32, Form, Formed, Operation, axis_of, is_float, require
from mkldnn_py.values import blocked
from mkldnn_py.values.blocked import PANEL, Blocked
from mkldnn_py.values.dtypes import Array, Shape


def block_of(values: Formed, scales: Formed, zeros: Formed | None, bits: int, shape: Shape) -> int:
    """Check the parts of a `Blocked`, and return the size of its blocks."""
    (count, length), (panels, blocks, lanes) = shape, scales.shape
    require(bits in (4, 8) and count > 0 and length > 0, "4 or 8 bits, and a matrix that is not empty")
    block = values.shape[1] * 32 // bits // blocks
    fits = values.shape == (panels, blocks * block * bits // 32, PANEL, 4) and values.dtype == np.uint8
    require(fits and (panels, blocks, lanes) == (-(-count // PANEL), -(-length // block), PANEL), "weights in panels")
    require(scales.dtype.name in ("float16", "float32"), "scales of float16 or float32")
    require(zeros is None or (zeros.shape, zeros.dtype) == (scales.shape, scales.dtype), "zero points like its scales")
    return int(block)


def _linear(
    x: Array,
    values: Array,
    bias: Array | None = None,
    scales: Any = None,
    zeros: Array | None = None,
    *,
    bits: int,
    shape: Shape,
    rounds: int,
) -> Any:
    """With `rounds`, a kernel may round the input to 8 bits, with a scale for each block of a row."""
    weight = Blocked(values, scales, zeros, bits, shape).rows(np.arange(shape[0]))
    return x @ weight.T + (0 if bias is None else bias)


def _linear_form(
    x: Formed,
    values: Formed,
    bias: Formed | None = None,
    scales: Any = None,
    zeros: Formed | None = None,
    *,
    bits: int,
    shape: Shape,
    rounds: int,
) -> Form:
    block_of(values, scales, zeros, bits, shape)
    require(x.shape[-1:] == shape[1:] and x.dtype == F32, f"an input of float32 with {shape[1]} features")
    require(bias is None or (bias.shape, bias.dtype) == (shape[:1], F32), f"a bias of {shape[0]} values")
    return Form((*x.shape[:-1], shape[0]), F32)


def _rows(
    indices: Array,
    table: Array,
    scales: Array | None = None,
    zeros: Array | None = None,
    *,
    bits: int = 0,
    shape: Shape = (),
) -> Any:
    """A Gather along the first axis that gives float32, from floats of any size or from blocks."""
    if scales is None:
        return table[indices]
    return Blocked(table, scales, zeros, bits, shape).rows(np.arange(shape[0])[indices, ...])


def _rows_form(
    indices: Formed,
    table: Formed,
    scales: Formed | None = None,
    zeros: Formed | None = None,
    *,
    bits: int = 0,
    shape: Shape = (),
) -> Form:
    require(indices.dtype.kind == "i", "indices that are integers")
    if scales is None:
        require(table.ndim == 2 and is_float(table.dtype), "a matrix of floats")
        return Form((*indices.shape, table.shape[1]), F32)
    block_of(table, scales, zeros, bits, shape)
    return Form((*indices.shape, shape[1]), F32)


def _unpacked(packed: Array, bits: int) -> Array:
    """Return the values that lie in the bytes of the last axis, the lowest bits first."""
    if bits == 8:
        return packed
    parts = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)


def as_unsigned(values: Array, zeros: Array) -> tuple[Array, Array, int]:
    """Return bytes and their zero points moved to start at 0, and whether they fit into 4 bits or need 8."""
    lowest, highest = int(values.min()), int(values.max())
    bits = 4 if (highest <= 15 if values.dtype.kind == "u" else -8 <= lowest <= highest <= 7) else 8
    shift = 0 if values.dtype.kind == "u" else 1 << bits - 1
    return values.view(np.uint8) + np.uint8(shift), zeros.astype(F32) + shift, bits


def weight_of_product(
    weight: Array,
    scales: Array,
    zeros: Array | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Blocked:
    """Return the weight of a MatMulNBits."""
    require(bits in (2, 4, 8) and weight.dtype == np.uint8, "weights of 2, 4 or 8 bits, in bytes")
    require(K > 0 and N > 0 and block_size > 0 and block_size % 8 == 0, "positive sizes, and blocks of a multiple of 8")
    blocks = -(-K // block_size)
    require(8 * weight.size == N * blocks * block_size * bits, f"{N} by {blocks} blocks of weights")
    if zeros is None:
        zeros = np.array(1 << bits - 1)
    else:
        zeros = _unpacked(zeros.reshape(N, -1), bits if zeros.dtype == np.uint8 else 8)[:, :blocks]
    unsigned = _unpacked(weight.reshape(N, -1), bits)[:, :K]
    return blocked.from_integers(unsigned, scales.reshape(N, blocks), zeros, max(bits, 4), block_size)


def _product(
    x: Array, weight: Array, scales: Array, zeros: Array | None = None, bias: Array | None = None, **sizes: int
) -> Any:
    matrix = weight_of_product(weight, scales, zeros, **sizes)
    return x.astype(F32) @ matrix.rows(np.arange(matrix.shape[0])).T + (0 if bias is None else bias)


def _product_form(x: Formed, weight: Formed, scales: Formed, *others: Formed | None, **sizes: int) -> Form:
    require(x.shape[-1:] == (sizes["K"],), f"an input with {sizes['K']} features")
    return Form((*x.shape[:-1], sizes["N"]), x.dtype)


def table_of_gather(
    data: Array,
    scales: Array,
    zeros: Array | None,
    *,
    block_size: int = 128,
    bits: int = 4,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Blocked:
    """Return the table of a GatherBlockQuantized. With 0 `bits` it was int4 or uint4, and has a value in each byte."""
    require(data.ndim == 2 and (axis_of(gather_axis, 2), axis_of(quantize_axis, 2)) == (0, 1), "blocks along its rows")
    require(
        bits in (0, 2, 4, 8) and block_size > 0 and block_size % 8 == 0, "up to 8 bits, in blocks of a multiple of 8"
    )
    if zeros is None:
        zeros = np.array(bits and 1 << bits - 1)
    elif bits:
        zeros = _unpacked(zeros, bits)[:, : scales.shape[1]]
    unsigned, zeros, own_bits = as_unsigned(_unpacked(data, bits or 8), zeros)
    return blocked.from_integers(unsigned, scales, zeros, own_bits, block_size)


def _gather(data: Array, indices: Array, scales: Array, zeros: Array | None = None, **options: int) -> Any:
    return table_of_gather(data, scales, zeros, **options).rows(np.arange(len(data))[indices, ...])


def _gather_form(data: Formed, indices: Formed, scales: Formed, zeros: Formed | None = None, **options: int) -> Form:
    return Form((*indices.shape, data.shape[1] * 8 // (options.get("bits", 4) or 8)), scales.dtype)


OPS = {
    "BlockedLinear": Operation(_linear, _linear_form),
    "Rows": Operation(_rows, _rows_form),
    "MatMulNBits": Operation(_product, _product_form, passed_on=("K", "N", "bits", "block_size", "accuracy_level")),
    "GatherBlockQuantized": Operation(
        _gather, _gather_form, passed_on=("bits", "block_size", "gather_axis", "quantize_axis")
    ),
}
