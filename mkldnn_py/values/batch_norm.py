"""The arithmetic of a batch norm in inference, and of folding it into the layer before it."""

import math
from typing import NamedTuple

import numpy as np

from mkldnn_py.values.dtypes import Array


class BatchNorm(NamedTuple):
    """One value of each for each channel."""

    weight: Array | None
    bias: Array | None
    mean: Array
    variance: Array
    epsilon: float

    def scale_and_shift(self) -> tuple[Array, Array]:
        """Return, as float64, what each channel is multiplied by, and what is then added."""
        with np.errstate(all="ignore"):
            scale = (1 if self.weight is None else self.weight) / np.sqrt(
                self.variance.astype(np.float64) + self.epsilon
            )
            return scale, (0 if self.bias is None else self.bias) - self.mean * scale


def fold(
    weight: Array, bias: Array | None, scale: Array, shift: Array, groups: int = 1, transposed: bool = False
) -> tuple[Array, Array]:
    """Return the float32 weight and bias of a layer whose channels are then multiplied by `scale` and shifted."""
    shape = weight.shape
    grouped = weight.astype(np.float32, copy=False).reshape(groups, shape[0] // groups, shape[1], math.prod(shape[2:]))
    with np.errstate(all="ignore"):
        factors = scale.astype(np.float32).reshape(groups, *((1, -1) if transposed else (-1, 1)), 1)
        return (grouped * factors).reshape(shape), ((0 if bias is None else bias) * scale + shift).astype(np.float32)
