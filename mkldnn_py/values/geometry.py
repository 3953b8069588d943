"""Stride, padding, dilation and groups: their validation, and the shapes that follow from them."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import integer, is_sequence, per_axis, spread
from mkldnn_py.values.dtypes import Shape

Pairs: TypeAlias = tuple[tuple[int, int], ...]
IntsLike: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = int | str | Sequence[int | Sequence[int]]


def padding_pairs(padding: Any, rank: int, op: str) -> Pairs:
    """Return ``(before, after)`` for each of `rank` spatial axes."""
    pairs = []
    for item in spread(padding, rank, "padding", op):
        sides = item if type(item) is not int and is_sequence(item) else (item, item)
        if len(sides) != 2:
            raise ArgumentError(f"{op}: uneven padding is (before, after) for each axis, not {reprlib.repr(item)}")
        before, after = sides
        high = limits.GEOMETRY
        pairs.append((integer(before, "padding", op, 0, high), integer(after, "padding", op, 0, high)))
    return tuple(pairs)


class Slide(NamedTuple):
    """How a window moves along one axis. For a transposed convolution, it moves over the result."""

    size: int
    result: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def with_padding_added(self) -> "Slide":
        """Return it for an input that has its padding around it."""
        return self._replace(size=self.before + self.size + self.after, before=0, after=0)


class Geometry(NamedTuple):
    """How a kernel moves over its input. Dilation counts from 1, as in PyTorch."""

    stride: Shape = ()
    padding: Pairs | str = ()  # "same_upper" or "same_lower" where a stride makes it depend on the input
    dilation: Shape = ()
    groups: int = 1
    output_padding: Shape = ()
    transposed: bool = False

    def spans(self, weight: Shape) -> Shape:
        """Return how many input positions the dilated kernel covers on each axis."""
        return tuple((size - 1) * step + 1 for size, step in zip(weight[2:], self.dilation, strict=True))

    def channels(self, weight: Shape) -> tuple[int, int]:
        """Return the numbers of input and output channels."""
        return (weight[0], weight[1] * self.groups) if self.transposed else (weight[1] * self.groups, weight[0])

    def pads(self, weight: Shape, sizes: Shape) -> Pairs:
        """Return the padding for an input of the spatial `sizes`."""
        if not isinstance(self.padding, str):
            return self.padding
        axes = zip(self.spans(weight), self.stride, sizes, strict=True)
        totals = [max(span - (size % stride or stride), 0) for span, stride, size in axes]
        step = -1 if self.padding == "same_lower" else 1
        return tuple((total // 2, total - total // 2)[::step] for total in totals)  # type: ignore[misc]

    def may_miss(self, weight: Shape, sizes: Shape) -> bool:
        """Tell whether a window can lie wholly in the padding of an input of the spatial `sizes`."""
        pads = self.pads(weight, sizes)
        axes = zip(pads, self.spans(weight), self.dilation, sizes, strict=True)
        return any(map(any, pads)) and any(max(pair) >= span or (span > 1 and step > n) for pair, span, step, n in axes)

    def output_shape(self, weight: Shape, shape: Shape, op: str, name: str = "input") -> Shape:
        """Return the shape of the result for a batched input of `shape`, or raise if that does not fit."""
        inputs, outputs = self.channels(weight)
        if len(shape) != len(weight):
            raise ArgumentError(f"{op}: {name} must have {len(weight)} axes (batch, channels, ...), not {shape}")
        if shape[1] != inputs:
            raise ArgumentError(
                f"{op}: {name} {shape} has {shape[1]} channels, but weight {weight} with groups={self.groups} "
                f"takes {inputs}"
            )
        pads = self.pads(weight, shape[2:])
        sizes = []
        for axis, span in enumerate(self.spans(weight)):
            size, pad, stride = shape[2 + axis], sum(pads[axis]), self.stride[axis]
            if self.transposed:
                sizes.append((size - 1) * stride + span - pad + self.output_padding[axis])
            else:
                sizes.append((size + pad - span) // stride + 1)
        if any(size < 1 for size in (*sizes, *shape[2:])):
            raise ArgumentError(
                f"{op}: {name} {shape} is too small for kernel {weight[2:]} with padding {pads} "
                f"and dilation {self.dilation}"
            )
        return (shape[0], outputs, *sizes)


def make_geometry(
    op: str,
    weight: Shape,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    output_padding: Any = 0,
    transposed: bool = False,
) -> Geometry:
    """Check the arguments of a convolution against the shape of its weight."""
    rank = len(weight) - 2
    if not 1 <= rank <= 3:
        raise ArgumentError(f"{op}: weight must have 3, 4 or 5 axes, not shape {weight}")
    if not math.prod(weight[2:]):
        raise ArgumentError(f"{op}: weight {weight} has an empty kernel")
    groups = integer(groups, "groups", op, 1, limits.SAMPLE_BYTES)
    if weight[0] % groups:
        side = "input" if transposed else "output"
        raise ArgumentError(f"{op}: {weight[0]} {side} channels cannot be split into groups={groups}")
    stride = per_axis(stride, rank, "stride", op, 1)
    dilation = per_axis(dilation, rank, "dilation", op, 1)
    extra = per_axis(output_padding, rank, "output_padding", op, 0) if transposed else (0,) * rank
    if transposed and any(extra[axis] >= max(stride[axis], dilation[axis]) for axis in range(rank)):
        raise ArgumentError(f"{op}: output_padding {extra} must be less than stride {stride} or dilation {dilation}")
    if not isinstance(padding, str) or padding == "valid":
        pairs = padding_pairs(0 if isinstance(padding, str) else padding, rank, op)
        return Geometry(stride, pairs, dilation, groups, extra, transposed)
    if padding not in ("same", "same_upper", "same_lower"):
        raise ArgumentError(f"{op}: padding {padding!r} is not 'valid', 'same', 'same_upper' or 'same_lower'")
    geometry = Geometry(stride, padding, dilation, groups, extra, transposed)
    if max(stride) == 1:
        return geometry._replace(padding=padding_pairs(geometry.pads(weight, stride), rank, op))
    if transposed or padding == "same":
        advice = "give numbers" if transposed else "use 'same_upper' or 'same_lower' for ceil(size / stride) outputs"
        raise ArgumentError(f"{op}: padding={padding!r} needs stride 1, not {stride}; {advice}")
    return geometry


def stored_shape(shape: Shape, groups: int, transposed: bool) -> Shape:
    """Return oneDNN's view of a weight's `shape`: a group axis if there are groups, then (out, in, ...)."""
    if groups == 1 and not transposed:
        return shape
    first, second = shape[0] // groups, shape[1]
    channels = (second, first) if transposed else (first, second)
    return (*((groups,) if groups > 1 else ()), *channels, *shape[2:])
