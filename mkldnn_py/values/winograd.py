"""The weights of Winograd's convolution F(side x side, 3x3), which makes a square of results from a patch of the input.

A filter is a polynomial, and is stored as its values at a few points, scaled for Lagrange's interpolation.
"""

import math

import numpy as np

from mkldnn_py.values.dtypes import Array

# Beside infinity. For the side 4, these have less rounding error than the usual 1 and 2.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}


def _evaluation(side: int) -> Array:
    points = POINTS[side]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    return np.array([*rows, [0, 0, 1]])


def _along_both_axes(matrix: Array, filters: Array) -> Array:
    product = filters.reshape(-1, matrix.shape[1] ** 2) @ np.kron(matrix, matrix).T
    result: Array = product.astype(np.float32).reshape(*filters.shape[:2], len(matrix), len(matrix))
    return result


def transform(filters: Array, side: int) -> Array:
    """Return (out, in, side + 2, side + 2) weights for 3x3 filters."""
    return _along_both_axes(_evaluation(side), filters)


def restore(weights: Array) -> Array:
    """Return the 3x3 filters that transformed weights stand for, up to rounding."""
    return _along_both_axes(np.linalg.pinv(_evaluation(weights.shape[-1] - 2)), weights)
