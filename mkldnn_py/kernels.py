"""Which kernels oneDNN has for a problem, and so which layout a weight gets."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from mkldnn_py import _conv, _linear, _runtime, cache, faults, limits
from mkldnn_py._primitive import Primitive, Request
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.dtypes import FLOATS, DataType, Shape
from mkldnn_py.errors import UnsupportedError
from mkldnn_py.geometry import Geometry, Pairs, stored_shape
from mkldnn_py.record import Role

_TYPICAL_OUTPUT = {1: 128, 2: 28, 3: 14}  # positions along each of so many spatial axes
TYPICAL_BATCH = 128
_MANY_ROWS = 64
_MAX_KEPT = 4096  # past this, such kernels run their steps apart, and leak only for a new width
_kept: dict[object, Primitive] = {}
_F32 = (DataType.f32, DataType.f32)
# For each type of weight, the (source, weight) types to compute in, best first.
_COMPUTE_TYPES = {
    DataType.bf16: ((DataType.bf16, DataType.bf16), (DataType.f32, DataType.bf16), _F32),
    DataType.f16: ((DataType.f16, DataType.f16), (DataType.f32, DataType.f16), _F32),
    DataType.s8: ((DataType.u8, DataType.s8), _F32),
}


class PostOp(NamedTuple):
    """One fused step, without the values of its operand."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operand: str | None = None  # "scalar", "channel" or "full"; "other" for a broadcast that no fast kernel takes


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
    def group_inputs(self) -> int:
        """The number of input channels in each group."""
        return self.weights[1 - len(self.src)]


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
        # Some kernels of oneDNN 3.12 crash where a window can lie wholly in the padding, so they never see that.
        return pad_input(problem, pads, ((0, 0),) * len(pads)) if geometry.may_miss(weight, given) else problem
    # oneDNN takes no output padding of a whole stride. Zeros after the input come to the same.
    zeros = tuple((0, max(-after // step, 0)) for (_, after), step in zip(pads, problem.stride, strict=True))
    if not any(map(any, zeros)):
        return problem
    sides = zip(pads, zeros, problem.stride, strict=True)
    return pad_input(problem, zeros, tuple((pair[0], pair[1] + added[1] * step) for pair, added, step in sides))


def pad_input(problem: Problem, added: Pairs, remaining: Pairs) -> Problem:
    """Return `problem` with `added` positions around its input, and the `remaining` padding left to oneDNN."""
    sizes = [size + sum(pair) for size, pair in zip(problem.src[2:], added, strict=True)]
    return problem._replace(src=(*problem.src[:2], *sizes), padding=remaining, added=added[problem.one_dimensional :])


def compute_types(data_type: DataType) -> tuple[tuple[DataType, DataType], ...]:
    """Return the (source, weight) types that a weight of `data_type` can be computed in, best first."""
    return _COMPUTE_TYPES.get(data_type, (_F32,))


def with_height(shape: Shape) -> Shape:
    """Insert an axis of size 1 before the last."""
    return (*shape[:-1], 1, shape[-1])


def is_reference(kernel: str) -> bool:
    """Tell whether `kernel` is one of oneDNN's reference loops, which are thousands of times slower."""
    return "ref" in kernel


def sums_at_any_address() -> bool:
    """Tell whether convolutions can add to their output in place. SSE kernels crash where it is not 16-byte aligned."""
    return _runtime.isa() not in ("sse41", "avx")


def linear_prefers_conv(rows: int) -> bool:
    """Tell whether to run an f32 linear layer as a 1x1 convolution, which old oneDNN does up to a third faster."""
    return rows >= _MANY_ROWS and _runtime.ONEDNN < (3, 12)


def choices(problem: Problem) -> Iterator[tuple[Request, MemoryDesc]]:
    """Yield oneDNN's first choice of kernel, then the general one, each with the layout that it wants.

    The request stands at that kernel only until the next is taken.
    """
    if problem.stride:
        return _walk(problem, (-2,) if problem.one_dimensional else ())
    found = _walk(problem, ())
    rows, features = problem.src
    if not linear_prefers_conv(rows) or problem.weight_type is not DataType.f32 or problem.offered:
        return found
    shapes = (1, features, 1, rows), (*problem.weights, 1, 1), (1, problem.dst[1], 1, rows)
    as_conv = Problem(*shapes, (1, 1), (1, 1), ((0, 0), (0, 0)), False, False)
    as_conv = as_conv._replace(bias=problem.bias, post_ops=problem.post_ops)
    fits = 4 * rows * max(problem.weights) <= limits.SAMPLE_BYTES
    best = itertools.islice(_walk(as_conv, (-2, -1)), int(fits))
    return itertools.chain((choice for choice in best if choice[0].kernel.startswith("brg")), found)


def _walk(problem: Problem, added_axes: Shape) -> Iterator[tuple[Request, MemoryDesc]]:
    request, first = (_conv if problem.stride else _linear).request(problem), True
    while request is not None and (first or not is_reference(request.kernel)):
        general = request.kernel.startswith("jit")
        if (first or general) and _is_sound(request.kernel, problem) and (desc := request.weights) is not None:
            yield request, _without(desc, added_axes) if added_axes else desc
            if general:
                return
            first = False
        if not request.advance():
            return


def _is_sound(kernel: str, problem: Problem) -> bool:
    full = len(_kept) >= _MAX_KEPT and _leaks(kernel, problem) and _kept_key(kernel, problem) not in _kept
    return not full and not faults.spoils(kernel, problem)


def _leaks(kernel: str, problem: Problem) -> bool:
    return bool(problem.post_ops) and faults.CODE_NEVER_FREED.is_in(kernel)


def _kept_key(kernel: str, problem: Problem) -> object:
    return kernel, problem, _runtime.thread_count()


def generate(request: Request) -> Primitive:
    """Return the kernel that `request` stands at. One that would leak each time is made once only."""
    if not _leaks(request.kernel, request.problem):
        return request.compile()
    key = _kept_key(request.kernel, request.problem)
    return _kept.get(key) or _kept.setdefault(key, request.compile())


def _without(desc: MemoryDesc, axes: Shape) -> MemoryDesc:
    """Drop axes of size 1, counted from the end."""
    kept = [axis for axis in range(len(desc.shape)) if axis - len(desc.shape) not in axes]
    shape, strides = ([values[axis] for axis in kept] for values in (desc.shape, desc.strides))
    return MemoryDesc(shape, desc.data_type, strides=strides, blocks=[(kept.index(axis), n) for axis, n in desc.blocks])


def typical_call(role: Role, weight: Shape) -> tuple[Geometry, Shape]:
    """Return the geometry and input shape that decide the layout for `role`."""
    geometry = role.geometry
    if role.input_size is not None:
        return geometry, role.input_size
    if role.kind == "linear":
        return geometry, (TYPICAL_BATCH, weight[1])
    rank, channels = len(weight) - 2, geometry.channels(weight)[0]
    geometry = geometry._replace(padding=((0, 0),) * rank, output_padding=(0,) * rank)
    axes = zip(geometry.spans(weight), geometry.stride, strict=True)
    count = _TYPICAL_OUTPUT[rank]
    return geometry, (
        1,
        channels,
        *(count if geometry.transposed else span + (count - 1) * step for span, step in axes),
    )


def weight_layout(op: str, role: Role, weight: Shape, data_type: DataType) -> MemoryDesc:
    """Return the tuned layout if `role` has an input size, and else the general one."""
    key = ("layout", role, weight, data_type, _runtime.thread_count())
    desc: MemoryDesc | None = cache.layouts.get(key)
    return desc or cache.layouts.put(key, _choose_layout(op, role, weight, data_type))


def computes_in(role: Role, weight: Shape, data_type: DataType) -> bool:
    """Tell whether a fast kernel takes a weight of `data_type` as it is, given input of its own kind."""
    geometry, src = typical_call(role, weight)
    src_type, weight_type = compute_types(data_type)[0]
    problem = make_problem("", geometry, weight, src)._replace(src_type=src_type, weight_type=weight_type)
    takes_integers = data_type in FLOATS or not geometry.transposed
    return takes_integers and any(not is_reference(request.kernel) for request, _ in choices(problem))


def _choose_layout(op: str, role: Role, weight: Shape, data_type: DataType) -> MemoryDesc:
    geometry, src = typical_call(role, weight)
    if 0 < math.prod(weight) <= limits.KERNEL_ELEMENTS:
        problem = make_problem(op, geometry, weight, src)
        for src_type, weight_type in compute_types(data_type):
            chosen = None
            for request, desc in choices(problem._replace(src_type=src_type, weight_type=weight_type)):
                if weight_type is DataType.f32 or not is_reference(request.kernel):
                    chosen = desc
                if role.input_size is not None:
                    break
            if chosen is not None:
                return chosen if chosen.data_type is data_type else chosen.with_dtype(data_type)
    return MemoryDesc(stored_shape(weight, geometry.groups, geometry.transposed), data_type)
