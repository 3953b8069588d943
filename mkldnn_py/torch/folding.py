"""Fold a batch norm into the convolution before it."""

import math
from typing import NamedTuple

import torch


class Norm(NamedTuple):
    """A batch norm in inference."""

    weight: torch.Tensor | None
    bias: torch.Tensor | None
    mean: torch.Tensor
    variance: torch.Tensor
    epsilon: float


def fold(
    weight: torch.Tensor, bias: torch.Tensor | None, norm: Norm, groups: int, transposed: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the f32 weight and bias of a convolution that includes `norm`."""
    factor = (norm.variance.double() + norm.epsilon).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = ((0 if bias is None else bias) - norm.mean.double()) * factor
    shape = weight.shape
    grouped = weight.float().reshape(groups, shape[0] // groups, shape[1], math.prod(shape[2:]))
    factor = factor.float().view(groups, *((1, -1) if transposed else (-1, 1)), 1)
    return (grouped * factor).reshape(shape), (shift + (0 if norm.bias is None else norm.bias)).float()
