"""Functions that NumPy lacks."""

import math

import numpy as np

from mkldnn_py.values.dtypes import Array


def erf(x: Array) -> Array:
    """Return the error function, in the type of `x`."""
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape).astype(x.dtype)


def sigmoid(x: Array) -> Array:
    """Return the logistic function, accurate in both tails."""
    small = np.exp(-np.abs(x))
    result: Array = np.where(x < 0, small, 1) / (1 + small)
    return result
