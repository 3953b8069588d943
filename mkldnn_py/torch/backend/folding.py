"""Fold a batch norm into the convolution before it, given torch's tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from mkldnn_py.values import batch_norm


def fold(
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    norm: Sequence[torch.Tensor | None],
    epsilon: float,
    groups: int,
    transposed: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the f32 weight and bias of a convolution that includes `norm`: a weight, bias, mean and variance."""
    scale, shift = batch_norm.BatchNorm._make([*map(_values, norm), epsilon]).scale_and_shift()
    new_weight, new_bias = batch_norm.fold(_values(weight), _values(bias), scale, shift, groups, transposed)
    return torch.from_numpy(new_weight), torch.from_numpy(new_bias)


def _values(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().float().numpy()
