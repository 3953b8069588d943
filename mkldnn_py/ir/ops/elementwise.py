"""Ops that work element by element, with broadcasting."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.ops.operation import (
    BOOL,
    Form,
    Formed,
    Operation,
    broadcast,
    common_type,
    is_float,
    require,
    same_form,
    widened,
)
from mkldnn_py.values import activations
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.special import erf, sigmoid

SELU_ALPHA, SELU_GAMMA = 1.6732631921768188, 1.0507010221481323


def _broadcast_form(*inputs: Formed, **attributes: Any) -> Form:
    return Form(broadcast(*[x.shape for x in inputs]), common_type(*inputs))


def _truth_form(*inputs: Formed, **attributes: Any) -> Form:
    return Form(_broadcast_form(*inputs).shape, BOOL)


def _unary(function: Callable[[Array], Any], form: Callable[..., Form] = same_form) -> Operation:
    return Operation(lambda x: function(widened(x)), form)


def _binary(function: Callable[[Array, Array], Any], form: Callable[..., Form] = _broadcast_form) -> Operation:
    return Operation(lambda a, b: function(widened(a), widened(b)), form)


def _variadic(function: Callable[[Array, Array], Any]) -> Operation:
    return Operation(lambda x, *others: functools.reduce(function, others, widened(x)), _broadcast_form)


def _divide(a: Array, b: Array) -> Any:
    if is_float(a.dtype):
        return a / b
    require(b.all(), "divisors that are not 0")
    return (a - np.fmod(a, b)) // b  # towards zero


def _modulo(a: Array, b: Array, *, fmod: int = 0) -> Any:
    require(is_float(b.dtype) or b.all(), "divisors that are not 0")
    return (np.fmod if fmod else np.mod)(widened(a), widened(b))


def _power(x: Array, exponent: Array) -> Any:
    if is_float(x.dtype):
        return np.power(widened(x), exponent.astype(widened(x).dtype))
    if is_float(exponent.dtype) or (exponent < 0).any():
        return np.power(x.astype(np.float64), exponent.astype(np.float64))
    return np.power(x, exponent.astype(x.dtype))


def _shift(x: Array, count: Array, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](x, count)


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    raised = x if low is None else np.maximum(x, low.reshape(()))
    return raised if high is None else np.minimum(raised, high.reshape(()))


def _clip_form(x: Formed, *bounds: Formed | None) -> Form:
    require(all(bound is None or bound.size == 1 for bound in bounds), "bounds that are single numbers")
    return Form(x.shape, common_type(x, *bounds))


def _is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(widened(x)) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


def _where_form(condition: Formed, a: Formed, b: Formed) -> Form:
    require(condition.dtype == BOOL, "a boolean condition")
    return Form(broadcast(condition.shape, a.shape, b.shape), common_type(a, b))


def _cast(x: Array, *, to: str, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(element_type(to))  # the other attributes are for 8-bit floats


def _cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(like.dtype)


def _activation(x: Array, *, function: str, alpha: float = 0.0, beta: float = 0.0) -> Array:
    return activations.apply(PostOp(function, alpha, beta), widened(x))


def _activation_form(x: Formed, *, function: str, alpha: float = 0.0, beta: float = 0.0) -> Form:
    require(function in activations.ACTIVATIONS, f"a known function, not {function!r}")
    require(isinstance(alpha + beta, (int, float)), "numbers for alpha and beta")
    return same_form(x)


def _selu(x: Array, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA) -> Array:
    return gamma * _activation(x, function="elu", alpha=alpha)


def _celu(x: Array, *, alpha: float = 1.0) -> Any:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(widened(x) / alpha), 0)


def _shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return np.where(abs(x) <= lambd, 0, x - np.sign(x) * bias)


def _geglu(gate: Array, x: Array, *, approximate: str = "none") -> Any:
    return _activation(gate, function={"none": "gelu_erf", "tanh": "gelu_tanh"}[approximate]) * x


_UNARY = {
    **{name: getattr(np, name.lower()) for name in ("Ceil", "Floor", "Sign", "Reciprocal", "Expm1", "Log1p")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Neg": np.negative,
    "Not": np.logical_not,
    "BitwiseNot": np.invert,
    "Erf": erf,
    "Softsign": lambda x: x / (1 + abs(x)),
}
_BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor")},
}
COMPARISONS = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}

OPS: dict[str, Operation] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: _binary(function, _truth_form) for name, function in COMPARISONS.items()},
    "Activation": Operation(_activation, _activation_form),  # any row of the table of activations
    "Sum": _variadic(np.add),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Mean": Operation(lambda x, *others: sum(others, widened(x)) / (1 + len(others)), _broadcast_form),
    "Mod": Operation(_modulo, _broadcast_form),
    "Pow": Operation(_power, lambda x, exponent: Form(broadcast(x.shape, exponent.shape), x.dtype)),
    "BitShift": Operation(_shift, _broadcast_form),
    "Clip": Operation(_clip, _clip_form),
    "IsNaN": _unary(np.isnan, _truth_form),
    "IsInf": Operation(_is_infinite, _truth_form),
    "Where": Operation(lambda condition, a, b: np.where(condition, a, b), _where_form),
    "Cast": Operation(_cast, lambda x, *, to, **_: Form(x.shape, element_type(to))),
    "CastLike": Operation(_cast_like, lambda x, like, **_: Form(x.shape, like.dtype), measured=(1,)),
    "Selu": Operation(_selu, same_form),
    "Celu": Operation(_celu, same_form),
    "Shrink": Operation(_shrink, same_form),
    "ThresholdedRelu": Operation(lambda x, *, alpha=1.0: np.where(x <= alpha, 0, x), same_form),
    "SwiGLU": Operation(lambda gate, x, *, alpha=1.0: gate * sigmoid(alpha * widened(gate)) * x, _broadcast_form),
    "GeGLU": Operation(_geglu, _broadcast_form),
}
