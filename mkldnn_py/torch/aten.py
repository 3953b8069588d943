"""ATen's mkldnn conversions, under their names and with their signatures. They give a `MkldnnTensor`.

They take ordinary tensors, torch's own mkldnn tensors, and ours.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch.jit._builtins import _register_builtin

from mkldnn_py import weights
from mkldnn_py.engine import follow_torch
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.tensor import Tensor, from_dense
from mkldnn_py.torch import tensors
from mkldnn_py.torch.dropin.gradients import same_values, traced_as
from mkldnn_py.torch.dropin.tensor import MkldnnTensor, packed_value
from mkldnn_py.values.dtypes import to_data_type
from mkldnn_py.values.geometry import IntsLike

__all__ = [
    "_reorder_convolution_transpose_weight",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
    "_reorder_mkldnn_rnn_layer_weight",
    "dense_to_mkldnn",
    "get_mkldnn_dtype",
    "get_onednn_dtype",
    "mkldnn_reorder_conv2d_weight",
    "mkldnn_reorder_conv3d_weight",
    "mkldnn_to_dense",
    "qconv_prepack",
    "qlinear_prepack",
]

Size = Sequence[int] | None
get_mkldnn_dtype = get_onednn_dtype = to_data_type
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class AtenArgumentError(ArgumentError, RuntimeError):
    """Callers of ATen catch RuntimeError."""


class AtenArgumentTypeError(ArgumentTypeError, RuntimeError):
    """Callers of ATen catch RuntimeError."""


def _raising_as_aten(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except ArgumentError as error:
            raise AtenArgumentError(*error.args) from None
        except ArgumentTypeError as error:
            raise AtenArgumentTypeError(*error.args) from None

    return call


mkldnn_to_dense = _raising_as_aten(tensors.mkldnn_to_dense)


def _elements(tensor: Any) -> Any:
    follow_torch()
    value = packed_value(tensor)
    return tensor if value is None else value.copy()


def _standing_for(source: Any, packed: Tensor) -> MkldnnTensor:
    result = MkldnnTensor(packed)
    if torch._C._is_tracing() and isinstance(source, torch.Tensor):
        return traced_as(result, source.clone())
    return same_values(result, source) if result.is_floating_point() else result


@_raising_as_aten
def dense_to_mkldnn(self: torch.Tensor, dtype: torch.dtype | None = None) -> MkldnnTensor:
    """Copy a tensor into packed bytes, as ``Tensor.to_mkldnn`` does. A quantized one keeps its scales."""
    return _standing_for(self, from_dense(_elements(self), dtype))


@_raising_as_aten
def mkldnn_reorder_conv2d_weight(
    self: torch.Tensor,
    padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Size = None,
) -> MkldnnTensor:
    """Pack a 2-D convolution's weight. The legacy 5-D grouped shape is squashed to 4-D."""
    return _standing_for(
        self, weights.reorder_conv2d_weight(_elements(self), padding, stride, dilation, groups, input_size or None)
    )


@_raising_as_aten
def mkldnn_reorder_conv3d_weight(
    self: torch.Tensor,
    padding: IntsLike = 0,
    stride: IntsLike = 1,
    dilation: IntsLike = 1,
    groups: int = 1,
    input_size: Size = None,
) -> MkldnnTensor:
    """Pack a 3-D convolution's weight."""
    return _standing_for(
        self, weights.reorder_conv3d_weight(_elements(self), padding, stride, dilation, groups, input_size or None)
    )


@_raising_as_aten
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
    return _standing_for(self, reorder(_elements(self), padding, stride, dilation, groups, input_size or None))


@_raising_as_aten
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
    return _standing_for(self, weights.reorder_conv_transpose_weight(_elements(self), *geometry, input_size or None))


@_raising_as_aten
def _reorder_linear_weight(self: torch.Tensor, batch_size: int | None = None) -> MkldnnTensor:
    """Pack a linear layer's weight."""
    return _standing_for(self, weights.reorder_linear_weight(_elements(self), batch_size))


@_raising_as_aten
def _reorder_mkldnn_rnn_layer_weight(
    weight0: torch.Tensor,
    weight1: torch.Tensor,
    hidden_size: int,
    reverse: bool,
    has_biases: bool,
    batch_first: bool,
    input_size: Size = None,
) -> list[MkldnnTensor]:
    """Pack the weights that one direction of an LSTM layer has for its input and its state, each as a linear one."""
    if weight0.ndim != 2 or len(weight0) != 4 * hidden_size or weight1.shape != (4 * hidden_size, hidden_size):
        shapes = tuple(weight0.shape), tuple(weight1.shape)
        raise ArgumentError(f"the shapes {shapes} are not those of an LSTM's weights with hidden_size {hidden_size}")
    return [_reorder_linear_weight(weight0), _reorder_linear_weight(weight1)]


@_raising_as_aten
def qconv_prepack(
    weight: torch.Tensor,
    w_scales: torch.Tensor,
    x_scale: float,
    x_zp: int,
    stride: IntsLike,
    padding: IntsLike,
    dilation: IntsLike,
    groups: int,
    x_shape: Size = None,
) -> MkldnnTensor:
    """Pack an int8 convolution weight with its scales. The bytes suit any scale and zero point of the input."""
    if not isinstance(weight, torch.Tensor) or weight.dtype is not torch.int8:
        raise ArgumentTypeError("qconv_prepack: weight must be a tensor of torch.int8")
    if w_scales.numel() not in (1, len(weight)):
        raise ArgumentError(f"qconv_prepack: w_scales must have 1 or {len(weight)} values, not {w_scales.numel()}")
    scales = w_scales.double().flatten().expand(len(weight)).contiguous()
    quantized = torch._make_per_channel_quantized_tensor(weight, scales, torch.zeros_like(scales, dtype=torch.long), 0)
    return _reorder_convolution_weight(quantized, padding, stride, dilation, groups, x_shape)


@_raising_as_aten
def qlinear_prepack(weight: torch.Tensor, x_shape: Size = None) -> MkldnnTensor:
    """Pack a linear layer's weight of int8 or qint8."""
    if not isinstance(weight, torch.Tensor) or weight.dtype not in (torch.int8, torch.qint8):
        raise ArgumentTypeError("qlinear_prepack: weight must be a tensor of torch.int8 or torch.qint8")
    return _reorder_linear_weight(weight, math.prod(x_shape[:-1]) if x_shape else None)


# TorchScript cannot call Python, so there each of these stands for ATen's own op.
for _function, _op in (
    (dense_to_mkldnn, "aten::to_mkldnn"),
    (mkldnn_to_dense, "aten::to_dense"),
    (mkldnn_reorder_conv2d_weight, "aten::mkldnn_reorder_conv2d_weight"),
    (mkldnn_reorder_conv3d_weight, "aten::mkldnn_reorder_conv3d_weight"),
    (_reorder_convolution_weight, "mkldnn::_reorder_convolution_weight"),
    (_reorder_convolution_transpose_weight, "mkldnn::_reorder_convolution_transpose_weight"),
    (_reorder_linear_weight, "mkldnn::_reorder_linear_weight"),
    (_reorder_mkldnn_rnn_layer_weight, "mkldnn::_reorder_mkldnn_rnn_layer_weight"),
):
    _register_builtin(_function, _op)
