"""`Problem`: one call of a layer, as it is put to oneDNN."""

import math
from typing import NamedTuple

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import UnsupportedError
from mkldnn_py.onednn import faults
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.geometry import Geometry, Pairs, stored_shape
from mkldnn_py.values.post_op import PostOp

_TINY = 2**16  # multiplications: fewer are done sooner than a second thread starts
_F32 = (DataType.f32, DataType.f32)
# For each type of weight, the (source, weight) types to compute in, best first.
_COMPUTE_TYPES = {
    DataType.bf16: ((DataType.bf16, DataType.bf16), (DataType.f32, DataType.bf16), _F32),
    DataType.f16: ((DataType.f16, DataType.f16), (DataType.f32, DataType.f16), _F32),
    DataType.s8: ((DataType.u8, DataType.s8), _F32),
}


class Problem(NamedTuple):
    """One call, in oneDNN's terms. A 1-D convolution is 2-D with height 1, which has better kernels."""

    src: Shape
    weights: Shape
    dst: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs
    transposed: bool
    one_dimensional: bool
    added: Pairs | None = None  # what `src` has around the caller's input, which must be padded to it
    src_type: DataType = DataType.f32
    weight_type: DataType = DataType.f32
    bias: bool = False
    post_ops: tuple[PostOp, ...] = ()
    offered: MemoryDesc | None = None  # for a linear layer, the layout of the weights; else oneDNN chooses

    @property
    def is_tiny(self) -> bool:
        """Whether it is to run on one thread."""
        positions = max(math.prod(shape[2:]) for shape in (self.src, self.dst))
        return self.src[0] * positions * math.prod(self.weights) < _TINY

    @property
    def group_inputs(self) -> int:
        """The number of input channels in each group."""
        return self.weights[1 - len(self.src)]

    @property
    def is_depthwise(self) -> bool:
        """Whether it has groups, each with one input and one output channel."""
        return len(self.weights) > len(self.src) and self.weights[1:3] == (1, 1)


def checked_output(op: str, geometry: Geometry, weight: Shape, src: Shape) -> Shape:
    """Return the shape of a layer's result, if the call is within the limits."""
    dst = geometry.output_shape(weight, src, op)
    padded = [size + sum(pair) for size, pair in zip(src[2:], geometry.pads(weight, src[2:]), strict=True)]
    if 4 * max(src[1] * math.prod(padded), math.prod(dst[1:])) > limits.SAMPLE_BYTES:
        raise UnsupportedError(f"{op}: input {src} with output {dst} is past the limit of 2 GiB for one sample")
    if max(src[0] * src[1] * math.prod(padded), math.prod(dst), math.prod(weight)) > limits.KERNEL_ELEMENTS:
        raise UnsupportedError(f"{op}: input {src}, weight {weight} or output {dst} is past 2**31 - 1 elements")
    if max(weight[2:], default=0) > limits.KERNEL_SIZE:
        raise UnsupportedError(f"{op}: kernel {weight[2:]} is past the limit of {limits.KERNEL_SIZE} along an axis")
    if geometry.transposed and max(geometry.spans(weight)) > limits.TRANSPOSED_SPAN and faults.SLOW_CHOICE.present:
        raise UnsupportedError(f"{op}: the dilated kernel is past this oneDNN's limit of {limits.TRANSPOSED_SPAN}")
    return dst


def make_problem(op: str, geometry: Geometry, weight: Shape, src: Shape) -> Problem:
    """Describe a layer with a weight of the shape `weight` on a batched input of the shape `src`."""
    dst, given = checked_output(op, geometry, weight, src), src[2:]
    pads = geometry.pads(weight, given)
    pads = tuple((before, after - extra) for (before, after), extra in zip(pads, geometry.output_padding, strict=True))
    weights = stored_shape(weight, geometry.groups, geometry.transposed)
    shapes = (src, weights, dst, geometry.stride, geometry.dilation)
    if len(weight) == 3:
        shapes, pads = tuple(map(with_height, shapes)), ((0, 0), *pads)  # type: ignore[assignment]
    problem = Problem(*shapes, pads, geometry.transposed, len(weight) == 3)
    if not geometry.transposed:
        at_risk = geometry.may_miss(weight, given) and faults.WINDOW_IN_PADDING.present
        return padded_first(problem) if at_risk else problem
    # oneDNN takes no output padding of a whole stride. Zeros after the input come to the same.
    zeros = tuple((0, max(-after // step, 0)) for (_, after), step in zip(pads, problem.stride, strict=True))
    if not any(map(any, zeros)):
        return problem
    sides = zip(pads, zeros, problem.stride, strict=True)
    remaining = tuple((before, after + count * step) for (before, after), (_, count), step in sides)
    return _with_larger_input(problem, zeros, remaining)


def padded_first(problem: Problem) -> Problem:
    """Return a convolution with all of its padding added to the input, and none left to oneDNN."""
    return _with_larger_input(problem, problem.padding, ((0, 0),) * len(problem.padding))


def _with_larger_input(problem: Problem, added: Pairs, remaining: Pairs) -> Problem:
    """Return `problem` with `added` positions around its input, and the `remaining` padding left to oneDNN."""
    sizes = [size + sum(pair) for size, pair in zip(problem.src[2:], added, strict=True)]
    return problem._replace(src=(*problem.src[:2], *sizes), padding=remaining, added=added[problem.one_dimensional :])


def compute_types(data_type: DataType) -> tuple[tuple[DataType, DataType], ...]:
    """Return the (source, weight) types that a weight of `data_type` can be computed in, best first."""
    return _COMPUTE_TYPES.get(data_type, (_F32,))


def with_height(shape: Shape) -> Shape:
    """Insert an axis of size 1 before the last."""
    return (*shape[:-1], 1, shape[-1])
