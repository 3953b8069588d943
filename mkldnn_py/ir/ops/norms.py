"""Ops that normalise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.ops.operation import (
    Form,
    Formed,
    Operation,
    axis_of,
    broadcast,
    common_type,
    per_channel,
    require,
    same_form,
    widened,
)
from mkldnn_py.values.batch_norm import BatchNorm
from mkldnn_py.values.dtypes import Array, Shape

EPSILON = 9.999999747378752e-06  # ONNX's default, which is a float32
_STASH_TYPES = {1: "float32", 10: "float16", 11: "float64", 16: "bfloat16"}  # by ONNX's codes


def _moments(x: Array, axes: Shape) -> tuple[Array, Array]:
    """Return the mean and the variance."""
    mean = x.mean(axes, np.float64, keepdims=True).astype(x.dtype)
    return mean, np.square(x - mean).mean(axes, np.float64, keepdims=True).astype(x.dtype)


def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    x, running = widened(x), []
    if training_mode:
        found = [moment.reshape(-1) for moment in _moments(x, (0, *range(2, x.ndim)))]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), found, strict=True)]
        mean, variance = found
    factor, shift = BatchNorm(*map(widened, (scale, bias, mean, variance)), epsilon).scale_and_shift()  # type: ignore[call-arg, arg-type]
    return x * per_channel(factor, x.ndim) + per_channel(shift, x.ndim), *running


def _batch_norm_form(x: Formed, *statistics: Formed, training_mode: int = 0, **others: float) -> list[Form]:
    require(
        all(values.shape == (x.shape[1:2] or (1,)) for values in statistics), "a value of each kind for each channel"
    )
    return [same_form(values) for values in (x, *statistics[2 : 4 if training_mode else 2])]


def _group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = EPSILON, stash_type: int = 1
) -> Any:
    """The scale and the bias are for each channel, or in opset 18 for each group."""
    groups = widened(x).reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    mean, variance = _moments(groups, (2,))
    scale, bias = (per_channel(values.repeat(x.shape[1] // values.size), x.ndim) for values in (scale, bias))
    return ((groups - mean) / np.sqrt(variance + epsilon)).reshape(x.shape) * scale + bias


def _group_norm_form(x: Formed, scale: Formed, bias: Formed, *, num_groups: int | None = None, **others: Any) -> Form:
    groups = x.shape[1] if num_groups is None else num_groups
    require(groups > 0 and x.shape[1] % groups == 0, f"channels that split into {groups} groups")
    require(
        scale.shape == bias.shape and scale.shape in ((groups,), x.shape[1:2]), "a scale and a bias for each channel"
    )
    return same_form(x)


def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = EPSILON) -> Any:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


def _layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    mean, variance = _moments(x := widened(x), tuple(range(axis % x.ndim, x.ndim)))
    factor = 1 / np.sqrt(variance + epsilon)
    return (x - mean) * factor * (1 if scale is None else scale) + (0 if bias is None else bias), mean, factor


def _layer_norm_form(
    x: Formed, *affine: Formed | None, axis: int = -1, stash_type: int = 1, **others: Any
) -> list[Form]:
    axis = axis_of(axis, x.ndim)
    shapes = [values.shape for values in affine if values is not None]
    require(broadcast(x.shape, *shapes) == x.shape, "a scale and a bias that broadcast to the input")
    require(stash_type in _STASH_TYPES, "statistics in a type of floats")
    statistic = Form((*x.shape[:axis], *[1] * (x.ndim - axis)), element_type(_STASH_TYPES[stash_type]))
    return [same_form(x), statistic, statistic]


def _rms_norm(
    x: Array, scale: Array | None = None, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Any:
    mean_square = np.square(x := widened(x)).mean(tuple(range(axis % x.ndim, x.ndim)), np.float64, keepdims=True)
    return x / np.sqrt(mean_square.astype(x.dtype) + epsilon) * (1 if scale is None else scale)


def _rms_norm_form(x: Formed, scale: Formed | None = None, **attributes: Any) -> Form:
    return Form(_layer_norm_form(x, scale, **attributes)[0].shape, (x if scale is None else scale).dtype)


def _local_response(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    squares, channels = np.square(x := widened(x)), x.shape[1]
    sums = np.zeros(x.shape, x.dtype)
    for shift in range(-min((size - 1) // 2, channels - 1), min(size // 2, channels - 1) + 1):
        sums[:, max(-shift, 0) : channels - max(shift, 0)] += squares[:, max(shift, 0) : channels + min(shift, 0)]
    return x / (bias + alpha / size * sums) ** beta


def _unit_length(x: Array, *, axis: int = -1, p: int = 2) -> Any:
    length = (abs(x := widened(x)) ** p).sum(axis, keepdims=True) ** (1 / p)
    return x / np.where(length == 0, 1, length)


def _standardised(x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Any:
    mean, variance = _moments(x := widened(x), tuple(axes or range(x.ndim)))
    return (x - mean) / (np.sqrt(variance) + epsilon)


def _scale(x: Array, scale: Array, shift: Array) -> Any:
    return x * per_channel(scale, x.ndim) + per_channel(shift, x.ndim)


def _scale_form(x: Formed, scale: Formed, shift: Formed) -> Form:
    require(x.ndim > 1 and scale.shape == shift.shape == x.shape[1:2], "a scale and a shift for each channel")
    return Form(x.shape, common_type(x, scale, shift))


OPS: dict[str, Operation] = {
    "Scale": Operation(_scale, _scale_form),
    "BatchNormalization": Operation(_batch_norm, _batch_norm_form),
    "InstanceNormalization": Operation(_instance_norm, _group_norm_form),
    "GroupNormalization": Operation(_group_norm, _group_norm_form),
    "LayerNormalization": Operation(_layer_norm, _layer_norm_form),
    "RMSNormalization": Operation(_rms_norm, _rms_norm_form),
    "LRN": Operation(_local_response, same_form),
    "LpNormalization": Operation(_unit_length, same_form),
    "MeanVarianceNormalization": Operation(_standardised, same_form),
}
