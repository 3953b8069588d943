"""`Blocked`: a matrix of 4 or 8 bits with a scale for each block of a row. docs/format.md has its layout."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mkldnn_py.values.dtypes import Array, Shape

PANEL = 16  # rows
LONGEST_BLOCK = 256
_NIBBLE_BLOCK = 32
_CHUNK = 1 << 16  # elements that are worked on at a time, in the cache
# What the extreme value of a block of 4 bits is tried as, below zero. Past 8 it is clipped, which suits the others.
_REACHES = np.array([8, 7, 7.35, 7.7, 8.3, 8.6, 8.9, 9.3, -7, -7.4], np.float32)
_HALF = np.finfo(np.float16)


class Blocked(NamedTuple):
    """An element is ``(value - zero) * scale``. Without `zeros`, each is 8 or 128."""

    values: Array  # uint8 (panels, lines, 16, 4)
    scales: Array  # float16 or float32 (panels, blocks, 16)
    zeros: Array | None  # like the scales
    bits: int
    shape: Shape

    def rows(self, indices: Array) -> Array:
        """Return some rows as floats."""
        panels, lanes = np.divmod(indices, PANEL)
        values = self.values[panels, :, lanes]
        if self.bits == 4:
            values = np.concatenate([values & 15, values >> 4], -1)
        zeros = 1 << self.bits - 1 if self.zeros is None else self.zeros[panels, :, lanes, None]
        centred = values.reshape(*indices.shape, self.scales.shape[1], -1).astype(np.float32) - zeros
        floats = centred * self.scales[panels, :, lanes, None]
        return np.asarray(floats.reshape(*indices.shape, -1)[..., : self.shape[1]])


def _in_panels(rows: Array, filler: int = 0) -> Array:
    """Return (rows, parts, ...) as (panels, parts, 16, ...)."""
    padded = np.pad(rows, [(0, -len(rows) % PANEL), *[(0, 0)] * (rows.ndim - 1)], constant_values=filler)
    return np.ascontiguousarray(padded.reshape(-1, PANEL, *rows.shape[1:]).swapaxes(1, 2))


def _lines(unsigned: Array, bits: int, length: int) -> Array:
    """Lay out rows that have a value in each byte."""
    padded = np.pad(unsigned, [(0, 0), (0, length - unsigned.shape[1])], constant_values=1 << bits - 1)
    lines = padded.reshape(len(padded), -1, 32 // bits)
    return _in_panels(lines if bits == 8 else lines[..., :4] | lines[..., 4:] << 4)


def _chunks(shape: Shape) -> Iterator[slice]:
    step = PANEL * max(_CHUNK // (PANEL * shape[1]), 1)
    return (slice(start, start + step) for start in range(0, shape[0], step))


def even_block(length: int) -> int:
    """Return the size of the fewest blocks that cover a row evenly, in AMX's steps if the row is that long."""
    unit = 64 if length >= 64 else 8
    return -(-length // (-(-length // LONGEST_BLOCK) * unit)) * unit


def stored_block(block: int, length: int) -> int | None:
    """Return the size of the blocks that can hold those of a source, if there is one."""
    if block >= length:
        return even_block(length)
    return None if block % 8 else block if block <= LONGEST_BLOCK else math.gcd(block, LONGEST_BLOCK)


def from_integers(unsigned: Array, scales: Array, zeros: Array, bits: int, block: int) -> Blocked:
    """Return a quantized matrix with its exact values. Its scales and zero points broadcast to (rows, blocks)."""
    count, length = unsigned.shape
    own = stored_block(block, length)
    assert own is not None
    starts = np.arange(0, length, own)
    spread = [np.broadcast_to(x, (count, -(-length // block)))[:, starts // block] for x in (scales, zeros)]
    numbers = [_in_panels(x.astype(np.float32)) for x in spread[: 1 if (zeros == 1 << bits - 1).all() else 2]]
    with np.errstate(over="ignore"):
        if all(np.array_equal(x, x.astype(np.float16)) for x in numbers):
            numbers = [x.astype(np.float16) for x in numbers]
    values = np.concatenate([_lines(unsigned[rows], bits, own * len(starts)) for rows in _chunks(unsigned.shape)])
    return Blocked(values, numbers[0], numbers[1] if numbers[1:] else None, bits, (count, length))


def quantized(matrix: Array, bits: int) -> tuple[Blocked, float]:
    """Round a matrix of finite floats, a few rows at a time. Also return the error, relative to the matrix."""
    count, length = matrix.shape
    block = even_block(length) if bits == 8 or length < _NIBBLE_BLOCK else _NIBBLE_BLOCK
    blocks, middle = -(-length // block), 1 << bits - 1
    values = np.empty((-(-count // PANEL), blocks * block * bits // 32, PANEL, 4), np.uint8)
    scales, noise, signal = np.empty((count, blocks), np.float32), 0.0, 0.0
    for rows in _chunks(matrix.shape):
        padded = np.pad(matrix[rows].astype(np.float32), [(0, 0), (0, blocks * block - length)])
        x = np.ascontiguousarray(padded.reshape(-1, block).T)  # a block in each column
        scale = _as_stored(np.abs(x).max(0) / 127 if bits == 8 else _best_scales(x))
        levels = np.rint(x / np.where(scale, scale, 1)).clip(-middle, middle - 1)
        noise += np.square(levels * scale - x, dtype=np.float64).sum()
        signal += np.square(x, dtype=np.float64).sum()
        unsigned = (levels + middle).astype(np.uint8).T.reshape(padded.shape)
        values[rows.start // PANEL : rows.stop // PANEL] = _lines(unsigned, bits, blocks * block)
        scales[rows] = scale.reshape(-1, blocks)
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    kept = halves if bits == 4 and np.array_equal(scales, halves) else scales
    return Blocked(values, _in_panels(kept), None, bits, (count, length)), math.sqrt(noise / signal) if signal else 0.0


def _as_stored(scales: Array) -> Array:
    """Round scales to float16, but for those that would keep fewer than 6 bits, or overflow."""
    fits = (np.abs(scales) >= 32 * np.float32(_HALF.smallest_subnormal)) & (np.abs(scales) <= _HALF.max)
    return np.where(fits, np.where(fits, scales, 0).astype(np.float16), scales)


def _best_scales(x: Array) -> Array:
    """Try some ways to round each column to 4 bits, and return the scale that fits the best one by least squares."""
    highest, lowest = x.max(0), x.min(0)
    extreme = np.where(highest > -lowest, highest, lowest)
    units = x / np.where(extreme, -extreme, 1)
    best, factors, levels = np.zeros_like(extreme), np.zeros_like(extreme), np.empty_like(x)
    for reach in _REACHES:
        np.rint(np.multiply(units, reach, out=levels), out=levels).clip(-8, 7, out=levels)
        overlap = (levels * units).sum(0)
        factor = overlap / np.maximum(np.square(levels, out=levels).sum(0), 1)
        is_better = factor * overlap > best
        best, factors = np.where(is_better, factor * overlap, best), np.where(is_better, factor, factors)
    return np.asarray(factors * -extreme)
