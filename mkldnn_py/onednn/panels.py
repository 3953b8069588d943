"""When our own f32 kernels can run a layer, and how they are set up for it.

oneDNN's fastest kernels want a layout that moves with the input size, the thread count and the CPU, and they take
milliseconds to generate for each size. Ours are as fast from one layout, need no generating, and keep NaN.
"""

import math

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.onednn import cache
from mkldnn_py.onednn._panels import DepthwiseConvolution, DirectConvolution, Overlaps
from mkldnn_py.onednn._routine import Routine
from mkldnn_py.onednn.sequences import Place, SequenceBuilder
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.geometry import Geometry, Pairs, stored_shape
from mkldnn_py.values.post_op import PostOp

PANEL = 16
FEW_CHANNELS = 12  # an input with fewer is padded first, so that a row of the kernel reads one run of it


def _is_depthwise(weight: Shape, geometry: Geometry) -> bool:
    return weight[0] == geometry.groups > 1 and weight[1] == 1 and not geometry.transposed


@cache.memoized(256)
def panel_layout(weight: Shape, geometry: Geometry) -> MemoryDesc:
    """Return the layout that our kernels read: ``Ab16a`` for a matrix, ``Acdb16a`` for a 2-D convolution."""
    shape = stored_shape(weight, geometry.groups, geometry.transposed)
    axes = "abcdef"[: len(shape)]
    if _is_depthwise(weight, geometry):
        return MemoryDesc(shape, DataType.f32, f"A{axes[1:]}{PANEL}a")
    group = "a" if geometry.groups > 1 else ""
    outputs, inputs, *kernel = list(axes.removeprefix(group))
    outer = [*kernel, outputs.upper()] if geometry.transposed else [outputs.upper(), *kernel]
    return MemoryDesc(shape, DataType.f32, f"{group}{''.join(outer)}{inputs}{PANEL}{outputs}")


def winograd_layout(weight: Shape) -> MemoryDesc:
    """Return the layout of transformed weights: a matrix in panels for each point of the transform."""
    return MemoryDesc(weight, DataType.f32, f"cdAb{PANEL}a")


def kernel_name(weight: Shape, geometry: Geometry) -> str:
    """Return what `explain` calls the kernel."""
    if geometry.transposed or _is_depthwise(weight, geometry):
        return "panels:transposed" if geometry.transposed else "panels:depthwise"
    return "panels:direct" if math.prod(weight[2:]) > 1 else "panels:product"


def padding_to_add(weight: Shape, geometry: Geometry, src: Shape) -> Pairs:
    """Return the padding that is put around the input first. The kernel does what is left."""
    has_few = src[1] < FEW_CHANNELS and geometry.groups == 1 and not geometry.transposed
    return geometry.pads(weight, src[2:]) if has_few else ((0, 0),) * len(src[2:])


def routine(
    geometry: Geometry,
    weight: Shape,
    src: Shape,
    dst: Shape,
    padding: Pairs,
    pitches: Shape,
    bias: bool,
    post_ops: tuple[PostOp, ...],
) -> Routine:
    """Set up the kernel for a channels-last source that still lacks `padding`."""
    before, groups = [pair[0] for pair in padding], geometry.groups
    axes: list[Shape] = list(zip(src[2:], dst[2:], weight[2:], geometry.stride, geometry.dilation, before, strict=True))
    inputs, outputs, source_pitch, result_pitch = (
        src[1] // groups,
        dst[1] // groups,
        pitches[0] or src[1],
        pitches[1] or dst[1],
    )
    if not geometry.transposed:
        kind = DepthwiseConvolution if _is_depthwise(weight, geometry) else DirectConvolution
        return kind((src[0], groups, inputs, outputs), axes, (source_pitch, result_pitch), bias, post_ops)
    # One matrix product gives what each tap makes of each position. Then those are added up where they overlap.
    positions, products = src[0] * math.prod(src[2:]), math.prod(weight[2:]) * -(-outputs // PANEL) * PANEL
    places = [Place(slot) for slot in range(4 + sum(step.operand is not None for step in post_ops))]
    sequence = SequenceBuilder(len(places))
    between = sequence.temporary(4 * positions * groups * products)
    first = DirectConvolution((positions, groups, inputs, products), [], (source_pitch, groups * products), False, ())
    sequence.add(first, *places[:3], between)
    second = Overlaps((src[0], groups, products, outputs), axes, (groups * products, result_pitch), bias, post_ops)
    sequence.add(second, between, *places[1:])
    return sequence.finish()
