"""The table of ops: their inputs, their attributes, and the shape and oneDNN attributes that follow."""

import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.onednn import faults
from mkldnn_py.onednn.graph_faults import BINARY
from mkldnn_py.onednn.problem import make_problem
from mkldnn_py.values.activations import spellings
from mkldnn_py.values.arguments import integer, integers, is_sequence, number, per_axis
from mkldnn_py.values.dtypes import DataType, Shape, require_data_type
from mkldnn_py.values.geometry import Geometry, make_geometry
from mkldnn_py.values.scales import make_quantization

Inputs = Sequence[LogicalTensor]
_NCX = {"data_format": "NCX"}


class OpForm(NamedTuple):
    """What an op gives, and how oneDNN is to be told of it."""

    shape: Shape
    attributes: dict[str, Any]
    dtype: DataType | None = None  # if it is not that of the first input
    lacks: str | None = None  # why oneDNN cannot do it after all


class Spec(NamedTuple):
    """One op. `check` takes the op's name, its inputs and its attributes, with their defaults."""

    kind: str  # oneDNN's name
    counts: Sequence[int]  # of inputs
    check: Callable[..., OpForm]


def _require(condition: object, op: str, inputs: Inputs, need: str) -> None:
    if not condition:
        raise ArgumentError(f"{op}: needs {need}, but its inputs are {', '.join(str(x.shape) for x in inputs)}")


def _axis(value: Any, op: str, x: LogicalTensor) -> int:
    return integer(value, "axis", op, -len(x.shape), len(x.shape) - 1) % len(x.shape)


def _broadcast(op: str, inputs: Inputs, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArgumentError(f"{op}: cannot broadcast {' with '.join(str(x.shape) for x in inputs)}") from None


def _with_numbers(**defaults: float) -> Callable[..., OpForm]:
    def check(op: str, inputs: Inputs, **given: Any) -> OpForm:
        if unknown := given.keys() - defaults.keys():
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        values = {name: number(value, name, op) for name, value in {**defaults, **given}.items()}
        if values.get("min", 0) > values.get("max", 0) or (op == "softplus" and not values["beta"]):
            raise ArgumentError(f"{op}: needs {'min <= max' if op == 'clamp' else 'beta != 0'}")
        return OpForm(inputs[0].shape, values)

    return check


def _gelu(op: str, inputs: Inputs, approximate: str = "none") -> OpForm:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"{op}: approximate must be 'none' or 'tanh', not {reprlib.repr(approximate)}")
    return OpForm(inputs[0].shape, {}, lacks=None if approximate == "none" else "only the erf GELU is mapped")


def _binary(op: str, inputs: Inputs) -> OpForm:
    return OpForm(_broadcast(op, inputs, inputs[0].shape, inputs[1].shape), {})


def _window(geometry: Geometry, weight: Shape, x: Shape) -> dict[str, Any]:
    before, after = zip(*geometry.pads(weight, x[2:]), strict=True)
    return {"strides": geometry.stride, "pads_begin": before, "pads_end": after, **_NCX}


def _convolution(
    op: str, inputs: Inputs, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1, **extra: Any
) -> OpForm:
    x, weight, transposed = inputs[0].shape, inputs[1].shape, op == "conv_transpose"
    if unknown := extra.keys() - {"output_padding" if transposed else "channels_last"}:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    if channels_last := extra.pop("channels_last", False):
        _require(len(x) >= 3, op, inputs, "at least 3 axes")
        x = (x[0], x[-1], *x[1:-1])
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups, **extra}
    geometry = make_geometry(op, weight, transposed=transposed, **options)
    shape = geometry.output_shape(weight, x, op)
    _require(all(bias.shape == shape[1:2] for bias in inputs[2:]), op, inputs, f"a bias of shape {shape[1:2]}")
    attributes = {**_window(geometry, weight, x), "dilations": geometry.dilation, "groups": geometry.groups}
    attributes |= (
        {"weights_format": "IOX", "output_padding": geometry.output_padding}
        if transposed
        else {"weights_format": "OIX"}
    )
    problem = make_problem(op, geometry, weight, x)
    safe = problem.added is None and not faults.ONE_STRIDED_COLUMN.threatens(problem)
    if channels_last:
        shape, attributes["data_format"] = (shape[0], *shape[2:], shape[1]), "NXC"
    return OpForm(
        shape, attributes, lacks=None if safe else "oneDNN's kernels cannot be trusted with this padding or stride"
    )


def _pool(
    op: str, inputs: Inputs, kernel: Any, stride: Any = None, padding: Any = 0, exclude_pad: Any = False
) -> OpForm:
    x = inputs[0].shape
    _require(3 <= len(x) <= 5, op, inputs, "3 to 5 axes")
    weight = (x[1], x[1], *per_axis(kernel, len(x) - 2, "kernel", op, 1))
    geometry = make_geometry(op, weight, stride=weight[2:] if stride is None else stride, padding=padding)
    if geometry.may_miss(weight, x[2:]) or (exclude_pad and op == "max_pool"):
        raise ArgumentError(f"{op}: padding must be less than the kernel, and exclude_pad is for avg_pool")
    extra = {"exclude_pad": bool(exclude_pad)} if op == "avg_pool" else {"dilations": geometry.dilation}
    return OpForm(geometry.output_shape(weight, x, op), {**_window(geometry, weight, x), "kernel": weight[2:], **extra})


def _matmul(op: str, inputs: Inputs, transpose_a: Any = False, transpose_b: Any = False) -> OpForm:
    a, b = inputs[0].shape, inputs[1].shape
    _require(min(len(a), len(b)) >= 2, op, inputs, "at least 2 axes on each side")
    (rows, inner), (other, columns) = a[-2:][:: -1 if transpose_a else 1], b[-2:][:: -1 if transpose_b else 1]
    _require(inner == other, op, inputs, "equal inner sizes")
    _require(all(bias.shape == (columns,) for bias in inputs[2:]), op, inputs, f"a bias of shape ({columns},)")
    flags = {"transpose_a": bool(transpose_a), "transpose_b": bool(transpose_b)}
    return OpForm((*_broadcast(op, inputs, a[:-2], b[:-2]), rows, columns), flags)


def _batch_norm(op: str, inputs: Inputs, epsilon: Any = 1e-5) -> OpForm:
    x = inputs[0].shape
    _require(2 <= len(x) <= 5 and all(v.shape == x[1:2] for v in inputs[1:]), op, inputs, "a value for each channel")
    return OpForm(x, {"epsilon": number(epsilon, "epsilon", op), **_NCX})


def _norm(op: str, inputs: Inputs, epsilon: Any, channels: Shape, **attributes: Any) -> OpForm:
    _require(channels and all(v.shape == channels for v in inputs[1:]), op, inputs, f"a weight and bias of {channels}")
    common = {"epsilon": number(epsilon, "epsilon", op), "keep_stats": False, "use_affine": len(inputs) > 1}
    return OpForm(
        inputs[0].shape, common | attributes, lacks=None if 2 <= len(inputs[0].shape) <= 5 else "it takes 2 to 5 axes"
    )


def _layer_norm(op: str, inputs: Inputs, epsilon: Any = 1e-5) -> OpForm:
    return _norm(op, inputs, epsilon, inputs[0].shape[-1:], begin_norm_axis=-1)


def _group_norm(op: str, inputs: Inputs, groups: Any, epsilon: Any = 1e-5) -> OpForm:
    groups, channels = integer(groups, "groups", op, 1), inputs[0].shape[1:2]
    _require(channels and channels[0] % groups == 0, op, inputs, f"channels that split into groups={groups}")
    return _norm(op, inputs, epsilon, channels, groups=groups, **_NCX)


def _softmax(op: str, inputs: Inputs, axis: Any = -1) -> OpForm:
    return OpForm(inputs[0].shape, {"axis": _axis(axis, op, inputs[0])})


def _reduce(op: str, inputs: Inputs, axes: Any, keep_dims: Any = False) -> OpForm:
    x = inputs[0]
    chosen = sorted({_axis(axis, op, x) for axis in (axes if is_sequence(axes) else [axes])})
    _require(chosen, op, inputs, "at least one axis")
    shape = tuple(1 if axis in chosen else size for axis, size in enumerate(x.shape) if keep_dims or axis not in chosen)
    useless = not shape or math.prod(shape) == math.prod(x.shape)
    lacks = "it must reduce something, and leave an axis" if useless else None
    return OpForm(shape, {"axes": chosen, "keep_dims": bool(keep_dims)}, lacks=lacks)


def _concat(op: str, inputs: Inputs, axis: Any = 0) -> OpForm:
    axis, first = _axis(axis, op, inputs[0]), inputs[0].shape
    others = {(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}
    _require(len(others) == 1, op, inputs, f"equal sizes but for axis {axis}")
    return OpForm((*first[:axis], sum(x.shape[axis] for x in inputs), *first[axis + 1 :]), {"axis": axis})


def _interpolate(op: str, inputs: Inputs, sizes: Any, mode: str = "nearest") -> OpForm:
    x = inputs[0].shape
    _require(3 <= len(x) <= 5, op, inputs, "3 to 5 axes")
    if mode not in ("nearest", "linear"):
        raise ArgumentError(f"{op}: mode must be 'nearest' or 'linear', not {reprlib.repr(mode)}")
    sizes = per_axis(sizes, len(x) - 2, "sizes", op, 1)
    name = mode if mode == "nearest" else ("linear", "bilinear", "trilinear")[len(sizes) - 1]
    lacks = "oneDNN's kernel overruns its memory for a single position" if math.prod(x[2:]) == 1 else None
    return OpForm((*x[:2], *sizes), {"sizes": sizes, "mode": name, **_NCX}, lacks=lacks)


def _reshape(op: str, inputs: Inputs, shape: Any) -> OpForm:
    shape = integers(shape, "shape", op)
    _require(math.prod(shape) == math.prod(inputs[0].shape), op, inputs, f"as many elements as {shape}")
    return OpForm(shape, {"shape": shape or (1,), "special_zero": False})


def _transpose(op: str, inputs: Inputs, order: Any) -> OpForm:
    order, x = integers(order, "order", op), inputs[0].shape
    _require(sorted(order) == list(range(len(x))), op, inputs, f"each axis once in order {order}")
    return OpForm(tuple(x[axis] for axis in order), {"order": order or (0,)})


def _cast(op: str, inputs: Inputs, dtype: Any) -> OpForm:
    return OpForm(inputs[0].shape, {}, require_data_type(dtype, op))


def _quantize(op: str, inputs: Inputs, scale: Any, zero_point: Any = 0, axis: Any = None, dtype: Any = None) -> OpForm:
    x, result = inputs[0], require_data_type(dtype or ("u8" if op == "quantize" else "f32"), op)
    integer_type = result if op == "quantize" else require_data_type(x.dtype, op)
    scales, zero_points, axis = make_quantization(op, x.shape, integer_type, scale, zero_point, axis)
    kind = {"qtype": "per_tensor"} if axis is None else {"qtype": "per_channel", "axis": axis}
    lacks = "zero points for each channel must be 0" if axis is not None and np.any(zero_points) else None
    return OpForm(x.shape, {"scales": scales, "zps": zero_points, **kind}, result, lacks)


POINTWISE: dict[str, Spec] = {
    **{op.name: Spec(op.kind or op.name, [1], _with_numbers(**op.parameters)) for _, op in spellings("graph")},
    "gelu": Spec("gelu", [1], _gelu),  # which also takes torch's argument
    "reorder": Spec("reorder", [1], _with_numbers()),
}
OPS: dict[str, Spec] = {
    **POINTWISE,
    **{name: Spec(name, [2], _binary) for name in BINARY},
    "conv": Spec("convolution", [2, 3], _convolution),
    "conv_transpose": Spec("conv_transpose", [2, 3], _convolution),
    "matmul": Spec("matmul", [2, 3], _matmul),
    **{name: Spec(name, [1], _pool) for name in ("max_pool", "avg_pool")},
    "batch_norm": Spec("batch_norm_inference", [5], _batch_norm),
    "layer_norm": Spec("layer_norm", [1, 3], _layer_norm),
    "group_norm": Spec("group_norm", [1, 3], _group_norm),
    **{name: Spec(name, [1], _softmax) for name in ("softmax", "log_softmax")},
    **{f"reduce_{name}": Spec(f"reduce_{name}", [1], _reduce) for name in ("sum", "mean", "max", "min", "prod")},
    "concat": Spec("concat", range(1, 65), _concat),
    "interpolate": Spec("interpolate", [1], _interpolate),
    "reshape": Spec("static_reshape", [1], _reshape),
    "transpose": Spec("static_transpose", [1], _transpose),
    "cast": Spec("type_cast", [1], _cast),
    **{name: Spec(name, [1], _quantize) for name in ("quantize", "dequantize")},
}
