"""Ops as earlier opsets defined them, written as the latest ones."""

from typing import Any

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.onnx.expansion import Expand, Expansion


def _same(e: Expansion, *inputs: Any, **attributes: Any) -> tuple[str, ...]:
    return e.several(len(e.node.outputs), e.node.op, *inputs, **attributes)


def _as_inputs(e: Expansion, *names: str) -> tuple[str, ...]:
    """These attributes are now the inputs after the first."""
    listed = [np.array(e.attributes.pop(name), np.int64, ndmin=1) if name in e.attributes else "" for name in names]
    return _same(e, e.node.input(0), *(e.node.inputs[1:] or listed), **e.attributes)


def _moved(*names: str) -> Expand:
    return lambda e: _as_inputs(e, *names)


def _without(*names: str) -> Expand:
    return lambda e: _same(e, *e.node.inputs, **{key: x for key, x in e.attributes.items() if key not in names})


def _with_defaults(**defaults: Any) -> Expand:
    return lambda e: _same(e, *e.node.inputs, **defaults | e.attributes)


def _aligned(e: Expansion, x: str, other: str, axis: int) -> str:
    """Give `other` axes of size 1, so that its first meets an axis of `x`."""
    first = axis if axis >= 0 else e.add("Add", e.rank(x), axis)
    lacking = e.add("Sub", e.add("Sub", e.rank(x), e.rank(other)), first)
    ones = e.add("Expand", 1, e.add("Max", lacking, [0]))
    return e.add("Reshape", other, e.sizes(e.add("Shape", other), ones))


def _binary(e: Expansion) -> tuple[str, ...]:
    x, other = e.inputs(2)
    is_aligned = e.attributes.get("broadcast") and "axis" in e.attributes
    return _same(e, x, _aligned(e, x, other, e.attributes["axis"]) if is_aligned else other)


def _prelu(e: Expansion) -> tuple[str, ...]:
    x, slope = e.inputs(2)
    return _same(e, x, e.by_rank(slope, 1, _aligned(e, x, slope, 1), slope))


def _batch_norm(e: Expansion) -> str:
    x, scale, bias, mean, variance = e.inputs(5)
    epsilon = {name: value for name, value in e.attributes.items() if name == "epsilon"}
    if len(e.node.outputs) > 1:
        raise UnsupportedError("its training mode is not supported before opset 14")
    if e.attributes.get("spatial", 1):
        return e.add("BatchNormalization", x, scale, bias, mean, variance, **epsilon)
    flat = [e.add("Reshape", values, [-1]) for values in (scale, bias, mean, variance)]
    rows = e.add("Reshape", x, e.sizes(0, e.size(flat[0], 0), -1))
    return e.add("Reshape", e.add("BatchNormalization", rows, *flat, **epsilon), e.add("Shape", x))


def _clip(e: Expansion) -> str:
    most = float(np.finfo(np.float32).max)
    low, high = e.attributes.get("min", -most), e.attributes.get("max", most)
    return e.add("Activation", *e.inputs(1), function="clip", alpha=low, beta=high)


def _pad(e: Expansion) -> tuple[str, ...]:
    [x], value = e.inputs(1), e.attributes.get("value")
    filler = e.like(x, np.float32(value)) if value else ""
    return _same(e, x, np.array(e.attributes["pads"], np.int64), filler, mode=e.attributes.get("mode", "constant"))


def _resize(e: Expansion) -> str:
    x, scales = e.inputs(2)
    mode = e.attributes.get("mode", "nearest").removeprefix("bi")
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
    return e.add("Resize", x, "", scales or np.array(e.attributes["scales"], np.float32), **options)


def _grid_sample(e: Expansion) -> tuple[str, ...]:
    return _same(e, *e.inputs(2), **e.attributes | {"mode": e.attributes.get("mode", "linear").removeprefix("bi")})


def _dft(e: Expansion) -> tuple[str, ...]:
    axis = e.attributes.pop("axis", 1)
    return _same(e, *e.inputs(2), axis, **e.attributes)


def _image_scaler(e: Expansion) -> str:
    [x], given = e.inputs(1), e.attributes
    scaled = e.add("Mul", x, e.like(x, np.float32(given.get("scale", 1))))
    return e.add("Add", scaled, e.like(x, np.array(given.get("bias", 0), np.float32).reshape(-1, 1, 1)))


def _affine(e: Expansion) -> str:
    return e.add("Activation", *e.inputs(1), function="linear", **{"alpha": 1.0, "beta": 0.0} | e.attributes)


_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")
_REDUCTIONS = ("Prod", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_EVER = 1 << 62
# For each op: the first opset in which it has its present form, and its expansion before that.
OLD_FORMS: dict[str, tuple[int, Expand]] = {
    **dict.fromkeys(_BINARY, (7, _binary)),
    **{f"Reduce{name}": (18, _moved("axes")) for name in _REDUCTIONS},
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, _moved("axes"))),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _with_defaults(axis=1, flattens=1))),
    "Split": (13, _moved("split")),
    "Slice": (10, _moved("starts", "ends", "axes")),
    "TopK": (10, _moved("k")),
    "Gemm": (7, _without("broadcast")),
    "Dropout": (12, _without("ratio", "is_test")),
    "PRelu": (7, _prelu),
    "BatchNormalization": (14, _batch_norm),
    "Clip": (11, _clip),
    "Pad": (11, _pad),
    "Resize": (11, _resize),
    "Upsample": (_EVER, _resize),
    "RoiAlign": (16, _with_defaults(coordinate_transformation_mode="output_half_pixel")),
    "GridSample": (20, _grid_sample),
    "DFT": (20, _dft),
    "ImageScaler": (_EVER, _image_scaler),
    "Affine": (_EVER, _affine),
    "DynamicSlice": (_EVER, lambda e: e.add("Slice", *e.inputs(4))),
}
