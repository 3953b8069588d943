"""Ops that slide a window: convolutions and pooling."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import (
    F32,
    INT64,
    Form,
    Formed,
    Operation,
    common_type,
    layer_type,
    per_channel,
    require,
    widened,
)
from mkldnn_py.ir.ops.reductions import extremes
from mkldnn_py.values import limits, winograd
from mkldnn_py.values.arguments import integer, integers
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.geometry import Slide
from mkldnn_py.values.sizes import at_most, larger

Ints = Sequence[int] | None
_SLIDING = ("strides", "dilations", "pads", "auto_pad")
_POOLING = (*_SLIDING, "ceil_mode")
CONVOLVING = (*_SLIDING, "group", "kernel_shape")


def _per_axis(values: Ints, count: int, name: str, least: int) -> Shape:
    found = (least,) * count if values is None else integers(values, name, "it", least, limits.GEOMETRY)
    require(len(found) == count, f"{count} {name}")
    return found


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _axes(sizes: Shape, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> Iterator[Shape]:
    """Yield the size, kernel, stride, dilation and both pads of each axis, checked."""
    rank = len(sizes)
    require(rank >= 1, "an input (batch, channels, ...) that has positions")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"a known auto_pad, not {auto_pad!r}")
    sides = _per_axis(pads if auto_pad == "NOTSET" else None, 2 * rank, "pads", 0)
    steps = [
        _per_axis(values, rank, name, 1)
        for name, values in (("kernel sizes", kernel), ("strides", strides), ("dilations", dilations))
    ]
    return zip(sizes, *steps, sides[:rank], sides[rank:], strict=True)


def slides(
    sizes: Shape,
    kernel_shape: Ints,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int | None = None,
) -> list[Slide]:
    """Work out a convolution or a pooling for an input of the spatial `sizes`. Only a pooling has a `ceil_mode`."""
    found = []
    for size, kernel, stride, dilation, before, after in _axes(sizes, kernel_shape, strides, dilations, pads, auto_pad):
        span = (kernel - 1) * dilation + 1
        room = size + before + after - span
        count = room // stride + 1
        if auto_pad.startswith("SAME"):
            count = (size + stride - 1) // stride
            before, after = _halves(larger((count - 1) * stride + span - size, 0), auto_pad)
        elif ceil_mode and auto_pad == "NOTSET":  # but no window starts behind the input
            count = (room + stride - 1) // stride + 1
            if span - after < stride:
                count -= at_most(size + before, (count - 1) * stride)
        elif ceil_mode is not None and span - stride < size + before + after:  # one window may be larger than the input
            count = larger(count, 1)
        require(size or auto_pad == "NOTSET", "an input that has positions")
        require(count >= 1, f"an input no smaller than its window of {span}")
        require(kernel <= limits.KERNEL_SIZE, f"a kernel within the limit of {limits.KERNEL_SIZE}")
        found.append(Slide(size, count, kernel, stride, dilation, before, after))
    return found


def transposed_slides(
    sizes: Shape,
    kernel_shape: Ints,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> list[Slide]:
    """Work out a transposed convolution. `after` is negative where the result is longer than the kernels reach."""
    extras, found = _per_axis(output_padding, len(sizes), "output_padding", 0), []
    wanted = None if output_shape is None else _per_axis(output_shape[-len(sizes) :], len(sizes), "output sizes", 1)
    for axis, (size, kernel, stride, dilation, before, after) in enumerate(
        _axes(sizes, kernel_shape, strides, dilations, pads, auto_pad)
    ):
        reach = (size - 1) * stride + (kernel - 1) * dilation + 1
        result = reach + extras[axis] - before - after
        if wanted or auto_pad.startswith("SAME"):
            result = wanted[axis] if wanted else size * stride
            before = _halves(larger(reach + extras[axis] - result, 0), auto_pad)[0]
        require(size, "an input that has positions")
        require(result >= 1, "padding that leaves a result")
        found.append(Slide(size, result, kernel, stride, dilation, before, reach - before - result))
    return found


def taps(axes: list[Slide], transposed: bool = False) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the index of each position in the kernel, of what it touches in the input, and of that in the result."""
    choices = []
    for axis in axes:
        windows, length = (axis.size, axis.result) if transposed else (axis.result, axis.size)
        useful = []
        for tap in range(axis.kernel):
            offset = tap * axis.dilation - axis.before
            first, last = max(-(offset // axis.stride), 0), min((length - 1 - offset) // axis.stride, windows - 1)
            touched = slice(first * axis.stride + offset, last * axis.stride + offset + 1, axis.stride)
            if first <= last:
                useful.append(
                    (tap, slice(first, last + 1), touched) if transposed else (tap, touched, slice(first, last + 1))
                )
        choices.append(useful)
    for choice in itertools.product(*choices):
        tap, source, target = zip(*choice, strict=True)
        yield (..., *tap), (..., *source), (..., *target)


def layer_slides(
    x: Shape, weight: Shape, transposed: bool, *, group: int = 1, kernel_shape: Ints = None, **geometry: Any
) -> list[Slide]:
    """Check the shapes and the attributes of a convolution of either kind, and work it out."""
    group = integer(group, "group", "it", 1)
    require(len(x) == len(weight) and weight[0] % group == 0, "a weight with the input's axes, in whole groups")
    require(x[1] == (channels := weight[0] if transposed else weight[1] * group), f"{channels} input channels")
    require(kernel_shape is None or tuple(kernel_shape) == weight[2:], "kernel_shape to be the weight's")
    return (transposed_slides if transposed else slides)(x[2:], weight[2:], **geometry)


def _conv_form(
    x: Formed, weight: Formed, bias: Formed | None = None, transposed: bool = False, **geometry: Any
) -> Form:
    axes = layer_slides(x.shape, weight.shape, transposed, **geometry)
    outputs = weight.shape[1] * geometry.get("group", 1) if transposed else weight.shape[0]
    require(bias is None or bias.shape == (outputs,), f"a bias of {outputs} values")
    return Form((x.shape[0], outputs, *[axis.result for axis in axes]), layer_type(x, weight, bias))


def convolve(x: Array, weight: Array, bias: Array | None = None, transposed: bool = False, **geometry: Any) -> Array:
    """Return a convolution of either kind."""
    shape, groups = _conv_form(x, weight, bias, transposed, **geometry).shape, geometry.get("group", 1)
    x = widened(x)
    result = np.zeros(shape, x.dtype)
    filters = widened(weight).reshape(groups, len(weight) // groups, *weight.shape[1:])
    filters = filters.swapaxes(1, 2) if transposed else filters
    for tap, source, target in taps(layer_slides(x.shape, weight.shape, transposed, **geometry), transposed):
        columns = x[source].reshape(len(x), groups, filters.shape[2], math.prod(x[source].shape[2:]))
        result[target] += (filters[tap] @ columns).reshape(result[target].shape)
    return result if bias is None else result + per_channel(bias, x.ndim)


def _convolution(transposed: bool, *attributes: str) -> Operation:
    return Operation(
        lambda x, weight, bias=None, **geometry: convolve(x, weight, bias, transposed, **geometry),
        lambda x, weight, bias=None, **geometry: _conv_form(x, weight, bias, transposed, **geometry),
        passed_on=(*CONVOLVING, *attributes),
    )


def filter_shape(transformed: Shape) -> Shape:
    """Return the shape of the filters that Winograd's weights stand for."""
    require(transformed[2:] in [(side + 2, side + 2) for side in winograd.POINTS], "4x4 or 6x6 transformed weights")
    return (*transformed[:2], 3, 3)


def _winograd_conv(x: Array, weight: Array, bias: Array | None = None, **padding: Any) -> Array:
    return convolve(x, winograd.restore(weight), bias, **padding)


def _winograd_form(x: Formed, weight: Formed, bias: Formed | None = None, **padding: Any) -> Form:
    return _conv_form(x, Form(filter_shape(weight.shape), common_type(weight, Form((), F32))), bias, **padding)


_pooling = functools.partial(slides, ceil_mode=0)


def pool_slides(shape: Shape, *, kernel_shape: Ints, count_include_pad: int = 0, **others: Any) -> list[Slide]:
    """Work out any pooling op from its attributes."""
    require(0 not in shape[2:], "an input that has positions")
    axes = _pooling(shape[2:], kernel_shape, **{name: others[name] for name in _POOLING if name in others})
    for size, result, kernel, stride, dilation, before, after in axes if count_include_pad else ():
        require(
            dilation == 1 or (result - 1) * stride + (kernel - 1) * dilation < before + size + after,
            "dilated windows to end in its padding: runtimes differ on what else counts",
        )
    return axes


def _pool_form(x: Formed, outputs: int = 1, **attributes: Any) -> list[Form]:
    shape = (*x.shape[:2], *[axis.result for axis in pool_slides(x.shape, **attributes)])
    return [Form(shape, x.dtype), Form(shape, INT64)][:outputs]


def _window_sums(x: Array, axes: list[Slide]) -> Array:
    sums = np.zeros((*x.shape[:2], *[axis.result for axis in axes]), np.float64)
    for _, source, target in taps(axes):
        sums[target] += x[source]
    return sums


def _max_pool(x: Array, *, kernel_shape: Ints, outputs: int, storage_order: int = 0, **geometry: Any) -> Any:
    axes, x = _pooling(x.shape[2:], kernel_shape, **geometry), widened(x)
    result = np.full((*x.shape[:2], *[axis.result for axis in axes]), extremes(x.dtype)[0], x.dtype)
    for _, source, target in taps(axes):
        np.maximum(result[target], x[source], out=result[target])
    if outputs == 1:
        return (result,)
    within = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:], order="F" if storage_order else "C")
    positions = np.add.outer(np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) * within.size, within)
    indices = np.full(result.shape, -1)
    for _, source, target in taps(axes):
        is_first = (
            (indices[target] < 0)
            & ~(x[source] < result[target])
            & ((x[source] != x[source]) | (result[target] == result[target]))
        )
        np.copyto(indices[target], positions[source], where=is_first)
    return result, indices


def _average_pool(x: Array, *, kernel_shape: Ints, count_include_pad: int = 0, **geometry: Any) -> Any:
    axes = counted = _pooling(x.shape[2:], kernel_shape, **geometry)
    if count_include_pad:
        counted = [axis._replace(size=axis.before + axis.size + axis.after, before=0) for axis in axes]
    ones = np.broadcast_to(np.float32(1), (1, 1, *[axis.size for axis in counted]))
    return _window_sums(widened(x), axes) / _window_sums(ones, counted)


def _norm_pool(x: Array, *, kernel_shape: Ints, p: int = 2, **geometry: Any) -> Any:
    return _window_sums(abs(widened(x)) ** p, _pooling(x.shape[2:], kernel_shape, **geometry)) ** (1 / p)


def _global_form(x: Formed, **attributes: Any) -> Form:
    require(x.ndim >= 2, "an input (batch, channels, ...)")
    return Form((*x.shape[:2], *[1] * (x.ndim - 2)), x.dtype)


def _over_positions(function: Any, x: Array) -> Any:
    return function(x.astype(np.float64), tuple(range(2, x.ndim)), keepdims=True)


OPS: dict[str, Operation] = {
    "Conv": _convolution(False),
    "ConvTranspose": _convolution(True, "output_padding", "output_shape"),
    "WinogradConv": Operation(_winograd_conv, _winograd_form, passed_on=("pads", "auto_pad")),
    "MaxPool": Operation(_max_pool, _pool_form, passed_on=_POOLING),
    "AveragePool": Operation(_average_pool, _pool_form, passed_on=_POOLING),
    "LpPool": Operation(_norm_pool, _pool_form, passed_on=_POOLING),
    "GlobalAveragePool": Operation(lambda x: _over_positions(np.mean, x), _global_form),
    "GlobalMaxPool": Operation(lambda x: _over_positions(np.max, x), _global_form),
    "GlobalLpPool": Operation(lambda x, *, p=2: _over_positions(np.sum, abs(widened(x)) ** p) ** (1 / p), _global_form),
}
