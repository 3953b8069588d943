"""Run packed weights."""

from mkldnn_py.layers.base import Explanation, Layer
from mkldnn_py.layers.kinds import Conv, ConvTranspose, Linear

__all__ = ["Conv", "ConvTranspose", "Explanation", "Layer", "Linear"]
