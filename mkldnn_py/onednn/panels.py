"""When our own f32 kernels can run a layer, and how they are set up for it.

oneDNN's fastest kernels want a layout that moves with the input size, the thread count and the CPU, and they take
milliseconds to generate for each size. Ours are as fast from one layout, need no generating, and keep NaN.
"""

import math

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.onednn import cache
from mkldnn_py.onednn._panels import DepthwiseConvolution, DirectConvolution, PanelLayer
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.geometry import Geometry, Pairs, stored_shape
from mkldnn_py.values.post_op import PostOp

PANEL = 16
FEW_CHANNELS = 12  # an input with fewer is padded first, so that a row of the kernel reads one run of it


def is_depthwise(weight: Shape, groups: int) -> bool:
    """Tell whether each group has one input and one output."""
    return weight[0] == groups > 1 and weight[1] == 1


@cache.memoized(256)
def panel_layout(weight: Shape, groups: int) -> MemoryDesc:
    """Return the layout that our kernels read: ``Ab16a`` for a matrix, ``Acdb16a`` for a 2-D convolution."""
    shape = stored_shape(weight, groups, False)
    axes = "abcdef"[: len(shape)]
    if is_depthwise(weight, groups):
        return MemoryDesc(shape, DataType.f32, f"A{axes[1:]}{PANEL}a")
    group, outputs, inputs, kernel = axes[: groups > 1], *axes[groups > 1 :][:2], axes[2 + (groups > 1) :]
    return MemoryDesc(shape, DataType.f32, f"{group}{outputs.upper()}{kernel}{inputs}{PANEL}{outputs}")


def kernel_name(weight: Shape, groups: int) -> str:
    """Return what `explain` calls the kernel."""
    return (
        "panels:depthwise"
        if is_depthwise(weight, groups)
        else "panels:direct"
        if math.prod(weight[2:]) > 1
        else "panels:product"
    )


def routine(
    geometry: Geometry,
    weight: Shape,
    src: Shape,
    dst: Shape,
    padding: Pairs,
    pitches: Shape,
    bias: bool,
    post_ops: tuple[PostOp, ...],
) -> PanelLayer:
    """Set up the kernel for a channels-last source that still lacks `padding`."""
    before = [pair[0] for pair in padding]
    axes: list[Shape] = list(zip(src[2:], dst[2:], weight[2:], geometry.stride, geometry.dilation, before, strict=True))
    channels = src[0], geometry.groups, weight[1], weight[0] // geometry.groups
    kind = DepthwiseConvolution if is_depthwise(weight, geometry.groups) else DirectConvolution
    return kind(channels, axes, (pitches[0] or src[1], pitches[1] or dst[1]), bias, post_ops)
