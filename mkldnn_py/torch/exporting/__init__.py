"""Compile a torch model into a network, by way of ONNX."""

from mkldnn_py.torch.exporting.api import export

__all__ = ["export"]
