"""A drop-in for ``torch.utils.mkldnn``, and ATen's conversions for torch programs. See docs/pytorch.md."""

from mkldnn_py.errors import import_extra

import_extra("torch", "torch", "mkldnn_py.torch")

from mkldnn_py.tensor import from_dense as dense_to_mkldnn
from mkldnn_py.torch import aten
from mkldnn_py.torch.backend.compiler import backend, explain
from mkldnn_py.torch.dropin.convert import to_mkldnn
from mkldnn_py.torch.dropin.modules import FoldedBatchNorm, PackedLayer
from mkldnn_py.torch.dropin.persistence import load, save
from mkldnn_py.torch.dropin.reports import report
from mkldnn_py.torch.dropin.tensor import MkldnnTensor
from mkldnn_py.torch.exporting import export
from mkldnn_py.torch.tensors import mkldnn_to_dense, to_torch_dtype
from mkldnn_py.weights import (
    reorder_conv1d_weight,
    reorder_conv2d_weight,
    reorder_conv3d_weight,
    reorder_conv_transpose_weight,
    reorder_linear_weight,
)

mkldnn_reorder_conv2d_weight = reorder_conv2d_weight
mkldnn_reorder_conv3d_weight = reorder_conv3d_weight

__all__ = [
    "FoldedBatchNorm",
    "MkldnnTensor",
    "PackedLayer",
    "aten",
    "backend",
    "dense_to_mkldnn",
    "explain",
    "export",
    "load",
    "mkldnn_reorder_conv2d_weight",
    "mkldnn_reorder_conv3d_weight",
    "mkldnn_to_dense",
    "reorder_conv1d_weight",
    "reorder_conv2d_weight",
    "reorder_conv3d_weight",
    "reorder_conv_transpose_weight",
    "reorder_linear_weight",
    "report",
    "save",
    "to_mkldnn",
    "to_torch_dtype",
]
