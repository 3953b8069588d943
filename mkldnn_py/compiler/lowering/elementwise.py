"""Elementwise ops, on our own loops. A result takes the layout of its largest input."""

import functools
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls, has_loop
from mkldnn_py.ir.ops.elementwise import SELU_ALPHA, SELU_GAMMA
from mkldnn_py.ir.ops.operation import F32, elements_of
from mkldnn_py.values.sizes import magnitude, same_shape
from mkldnn_py.values.views import dense

_LOOPS = {
    **{op: op.lower() for op in ("Add", "Sub", "Mul", "Div", "PRelu", "And", "Or", "Xor", "Not", "Where", "Neg")},
    **{op: op.lower() for op in ("IsNaN", "Reciprocal", "Erf", "Log1p", "Sin", "Cos", "Floor", "Ceil")},
    **{op: op.lower() for op in ("Atan", "Asin", "Acos", "Softsign")},
    **{"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"},
}


def loop(
    name: str, b: StepBuilder, forms: Forms, *inputs: Located, alpha: float = 0, beta: float = 0
) -> Located | None:
    """Run one of our loops, in place if an input is spent."""
    shape, dtypes = forms[0].shape, [forms[0].dtype, *[x.dtype for x in inputs]]
    if not has_loop(signature := calls.signature(name, dtypes)):
        return None
    whole = [x for x in inputs if same_shape(x.shape, shape) and x.known is None]
    leader = max(whole, key=lambda x: x.buffer.is_temporary, default=None)
    view = dense(shape) if leader is None else leader.view.dense_like(shape)
    operands = []
    for x in inputs:
        is_large = same_shape(x.shape, shape) and magnitude(x.size) > 4096
        if is_large and 1 in map(magnitude, x.view.strides) and x.view.order[-1:] != view.order[-1:]:
            x = b.like(x, view)  # a transposing copy is quicker than a loop that strides
        operands.append(x)
    spent = [x for x in operands if same_shape(x.shape, shape) and x.dtype == dtypes[0] and x.view.lies_like(view)]
    spent = [x for x in spent if b.may_overwrite(x, *[other for other in operands if other is not x])]
    result = b.overwritten(spent[0]) if spent and b.step.node.op in _IN_PLACE else b.new(view, dtypes[0])
    views = [result.view, *[x.view.broadcast(shape) for x in operands]]
    b.add(calls.elementwise(signature, views, alpha, beta), result.buffer, *[x.buffer for x in operands])
    return result


def _activation(
    b: StepBuilder, forms: Forms, x: Located, *, function: str, alpha: float = 0.0, beta: float = 0.0
) -> Located | None:
    return loop(function, b, forms, x, alpha=alpha, beta=beta)


def _variadic(name: str, op: str, b: StepBuilder, forms: Forms, first: Located, *others: Located) -> Located | None:
    if len(others) == 1:
        return loop(name, b, forms, first, *others)
    return functools.reduce(lambda total, x: b.apply(op, total, x), others, first) if first.dtype == F32 else None


def _divide(name: str, b: StepBuilder, forms: Forms, x: Located, divisor: Located, *, fmod: int = 0) -> Located | None:
    """NumPy divides by integers that could be 0, and raises if one is."""
    if x.dtype == F32:
        return (
            loop("div" if name == "quotient" else "fmod", b, forms, x, divisor) if name == "quotient" or fmod else None
        )
    is_positive = divisor.value is not None and all(element > 0 for element in elements_of(divisor.value))
    return loop(name, b, forms, x, divisor) if is_positive and not fmod else None


def _mean(b: StepBuilder, forms: Forms, *inputs: Located) -> Located | None:
    return b.apply("Div", b.apply("Sum", *inputs), b.constant(len(inputs), F32)) if forms[0].dtype == F32 else None


def _power(b: StepBuilder, forms: Forms, x: Located, exponent: Located) -> Located | None:
    number = exponent.known.item() if exponent.known is not None and exponent.known.size == 1 else None
    if x.dtype == F32 and number in (2, 3) and same_shape(x.shape, forms[0].shape):
        square = b.apply("Activation", x, function="square")
        return square if number == 2 else b.apply("Mul", square, x)
    return loop("power", b, forms, x, exponent)


def _clip(b: StepBuilder, forms: Forms, x: Located, low: Located | None = None, high: Located | None = None) -> Located:
    for op, bound in (("Max", low), ("Min", high)):
        x = x if bound is None else b.apply(op, x, b.reshaped(bound, ()))
    return x


def _scaled(b: StepBuilder, x: Located, factor: float) -> Located:
    return x if factor == 1 else b.apply("Mul", x, b.constant(factor, F32))


def _selu(
    b: StepBuilder, forms: Forms, x: Located, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA
) -> Located | None:
    return _scaled(b, b.apply("Activation", x, function="elu", alpha=alpha), gamma) if x.dtype == F32 else None


def _celu(b: StepBuilder, forms: Forms, x: Located, *, alpha: float = 1.0) -> Located | None:
    if x.dtype != F32 or not 1e-3 < alpha < 1e3:
        return None
    return _scaled(b, b.apply("Activation", _scaled(b, x, 1 / alpha), function="elu", alpha=1.0), alpha)


def _thresholded(b: StepBuilder, forms: Forms, x: Located, *, alpha: float = 1.0) -> Located | None:
    return loop("thresholded", b, forms, x, alpha=alpha)


def _is_infinite(b: StepBuilder, forms: Forms, x: Located, **detects: int) -> Located | None:
    return loop("isinf", b, forms, x) if all(detects.values()) else None


def _cast(b: StepBuilder, forms: Forms, x: Located, *like: Located, **attributes: Any) -> Located | None:
    return x if x.dtype == forms[0].dtype else loop("cast", b, forms, x)


RULES: dict[str, Rule] = {
    **{op: functools.partial(loop, name) for op, name in _LOOPS.items()},
    **{op: functools.partial(_variadic, name, op) for op, name in (("Sum", "add"), ("Max", "max"), ("Min", "min"))},
    "Activation": _activation,
    "Div": functools.partial(_divide, "quotient"),
    "Mod": functools.partial(_divide, "remainder"),
    "Mean": _mean,
    "Pow": _power,
    "Clip": _clip,
    "Selu": _selu,
    "Celu": _celu,
    "ThresholdedRelu": _thresholded,
    "IsInf": _is_infinite,
    "Cast": _cast,
    "CastLike": _cast,
}
# These read each value once, so a spent one may be written over.
_IN_PLACE = {*_LOOPS, "Activation"}
