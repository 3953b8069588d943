"""ATen's mkldnn conversions, under their names and with their signatures. They give a `MkldnnTensor`.

They take ordinary tensors, torch's own mkldnn tensors, and ours.
"""

from collections.abc import Sequence
from typing import Any

import torch

from mkldnn_py import weights
from mkldnn_py.engine import follow_torch
from mkldnn_py.tensor import from_dense
from mkldnn_py.torch.dropin.tensor import MkldnnTensor, packed_value
from mkldnn_py.torch.tensors import mkldnn_to_dense
from mkldnn_py.values.dtypes import to_data_type
from mkldnn_py.values.geometry import IntsLike

__all__ = [
    "_reorder_convolution_transpose_weight",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
    "dense_to_mkldnn",
    "get_mkldnn_dtype",
    "get_onednn_dtype",
    "mkldnn_reorder_conv2d_weight",
    "mkldnn_reorder_conv3d_weight",
    "mkldnn_to_dense",
]

Size = Sequence[int] | None
get_mkldnn_dtype = get_onednn_dtype = to_data_type


def _elements(tensor: Any) -> Any:
    follow_torch()
    value = packed_value(tensor)
    return tensor if value is None else value.copy()


def dense_to_mkldnn(self: torch.Tensor, dtype: torch.dtype | None = None) -> MkldnnTensor:
    """Copy a tensor into packed bytes, as ``Tensor.to_mkldnn`` does. A quantized one keeps its scales."""
    return MkldnnTensor(from_dense(_elements(self), dtype))


def mkldnn_reorder_conv2d_weight(
    self: torch.Tensor,
    padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Size = None,
) -> MkldnnTensor:
    """Pack a 2-D convolution's weight. The legacy 5-D grouped shape is squashed to 4-D."""
    return MkldnnTensor(
        weights.reorder_conv2d_weight(_elements(self), padding, stride, dilation, groups, input_size or None)
    )


def mkldnn_reorder_conv3d_weight(
    self: torch.Tensor,
    padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Size = None,
) -> MkldnnTensor:
    """Pack a 3-D convolution's weight."""
    return MkldnnTensor(
        weights.reorder_conv3d_weight(_elements(self), padding, stride, dilation, groups, input_size or None)
    )


def _reorder_convolution_weight(
    self: torch.Tensor,
    padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Size = None,
) -> MkldnnTensor:
    """Pack a weight of any rank. Five axes are those of a 3-D convolution, unless `padding` has two values."""
    is_3d = self.ndim == 5 and (isinstance(padding, int) or len(padding) != 2)
    reorder = (
        weights.reorder_conv1d_weight
        if self.ndim == 3
        else weights.reorder_conv3d_weight
        if is_3d
        else weights.reorder_conv2d_weight
    )
    return MkldnnTensor(reorder(_elements(self), padding, stride, dilation, groups, input_size or None))


def _reorder_convolution_transpose_weight(
    self: torch.Tensor,
    padding: IntsLike = 0,
    output_padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Size = None,
) -> MkldnnTensor:
    """Pack a transposed convolution's weight."""
    geometry = padding, output_padding, stride, dilation, groups
    return MkldnnTensor(weights.reorder_conv_transpose_weight(_elements(self), *geometry, input_size or None))


def _reorder_linear_weight(self: torch.Tensor, batch_size: int | None = None) -> MkldnnTensor:
    """Pack a linear layer's weight."""
    return MkldnnTensor(weights.reorder_linear_weight(_elements(self), batch_size))
