"""Follow the arithmetic that a model does on its shapes, with unknown sizes among the elements."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops import OPS
from mkldnn_py.ir.ops.operation import INT64, KNOWN, Form, Formed, Known, Symbolic, elements_of, is_float
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.sizes import (
    EXACT_IN_FLOAT32,
    Size,
    are_fixed,
    are_integers,
    at_most,
    equal,
    larger,
    of_reals,
    simplest,
    smaller,
    whole_if_exact,
)

_TYPES = ("bool", "int32", "int64", "float32", "float64")


def _divide_integers(a: Any, b: Any) -> Any:
    """It rounds towards zero."""
    a_sign, b_sign = (1 if number >= 0 else -1 for number in (a, b))
    return a_sign * b_sign * (a_sign * a // (b_sign * b))


def _choose(condition: Any, a: Any, b: Any) -> Any:
    is_modest = are_integers(a, b) and not any(are_fixed([x]) and abs(x) >> 32 for x in (a, b))
    return b + condition * (a - b) if is_modest else a if condition else b


def _power(x: Any, exponent: Any) -> Any:
    is_product = type(exponent) is int and 0 <= exponent <= 2
    return math.prod([x] * exponent) if is_product else of_reals("real **", x, exponent)


def _fold(join: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(join, operands)


# These take an element of each input. Truths are 0 and 1, and a float may be an int if it is whole.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "Sum"), _fold(operator.add)),
    **dict.fromkeys(("Max", "Or"), _fold(larger)),
    **dict.fromkeys(("Min", "And"), _fold(smaller)),
    **dict.fromkeys(("Cast", "CastLike"), lambda x: x),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Pow": _power,
    "Reciprocal": lambda x: 1 / x,
    "Floor": math.floor,
    "Ceil": math.ceil,
    "Not": lambda x: 1 - x,
    "Equal": equal,
    "LessOrEqual": at_most,
    "GreaterOrEqual": lambda a, b: at_most(b, a),
    "Less": lambda a, b: 1 - at_most(b, a),
    "Greater": lambda a, b: 1 - at_most(a, b),
    "Where": _choose,
}
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda x, alpha, beta: abs(x),
    "round": lambda x, alpha, beta: round(x),
    "sqrt": lambda x, alpha, beta: of_reals("sqrt", x),
    "square": lambda x, alpha, beta: x * x,
    "clip": lambda x, alpha, beta: _clip(x, alpha, beta),
    "relu": lambda x, alpha, beta: larger(x, 0) if not alpha else x if x >= 0 else alpha * x,
}
_REDUCTIONS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
# These only move the elements of their first input, or of those listed.
_MOVING: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), (0,)),
    **dict.fromkeys(("Slice", "Split", "Expand", "Tile", "Gather"), (0,)),
    "Concat": range(limits.NODES),
    "ScatterND": (0, 2),
}


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None or low == -math.inf else larger(x, whole_if_exact(low))
    return x if high is None or high == math.inf else smaller(x, whole_if_exact(high))


def _objects(elements: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def value_of(elements: Sequence[Any], shape: Sequence[int], dtype: np.dtype[Any] = INT64) -> Known:
    """Return an array of these elements if they are all plain, and else a `Symbolic`."""
    elements = list(map(simplest, elements))
    return (
        np.array(elements, dtype).reshape(shape) if are_fixed(elements) else Symbolic(_objects(elements, shape), dtype)
    )


def simplest_form(x: Formed) -> Formed:
    """Return a form, or a value, in the terms that the equations so far have left."""
    if isinstance(x, Symbolic):
        return value_of(elements_of(x), x.shape, x.dtype)
    shape = tuple(map(simplest, x.shape))
    return x if all(map(operator.is_, shape, x.shape)) else Form(shape, x.dtype)


def follow(node: Node, inputs: Sequence[Formed | None], forms: Sequence[Form]) -> list[Known] | None:
    """Return the results of a node, if they are small, and its op is one that is followed on such inputs."""
    if node.op in ("Shape", "Size") and inputs[0] is not None:
        x, given = inputs[0], node.attributes
        sizes = x.shape[given.get("start", 0) : given.get("end")] if node.op == "Shape" else [x.size]
        return [value_of(sizes, forms[0].shape)]
    read = [x for position, x in enumerate(inputs) if position not in OPS[node.op].measured]
    if not all(x is None or isinstance(x, KNOWN) for x in read) or not all(
        x is None or (are_fixed(x.shape) and x.size <= limits.SETTING_ELEMENTS and x.dtype.name in _TYPES)
        for x in (*read, *forms)
    ):
        return None
    try:
        results = _elements(node, read, forms[0])
        if results is None:
            return None
        return [
            value_of([_as_type(element, form.dtype) for element in result], form.shape, form.dtype)
            for result, form in zip(results, forms, strict=False)
        ]
    except (ArithmeticError, ValueError):  # it overflows or is not defined, and so is left to run
        return None


def _elements(node: Node, inputs: Sequence[Any], form: Form) -> list[Sequence[Any]] | None:
    arrays = [None if x is None else _objects(list(map(whole_if_exact, elements_of(x))), x.shape) for x in inputs]
    if node.op in _MOVING and node.attributes.get("reduction", "none") == "none":
        given = [arrays[k] if k in _MOVING[node.op] else x for k, x in enumerate(inputs)]
        if any(isinstance(x, Symbolic) for x in given):
            return None
        results = OPS[node.op].meaning(*given, **node.attributes)
        parts = results if isinstance(results, list) else [results]
        return [elements_of(part) if isinstance(part, np.ndarray) else [part] for part in parts]
    if node.op in _REDUCTIONS and form.size == 1 and inputs[0].size:
        return [[functools.reduce(_ELEMENTWISE[_REDUCTIONS[node.op]], elements_of(arrays[0]))]]  # type: ignore[arg-type]
    if (function := _function(node, is_float(form.dtype))) is None:
        return None
    columns = [[None] * form.size if x is None else np.broadcast_to(x, form.shape).flat for x in arrays]
    return [list(map(function, *columns))]


def _function(node: Node, gives_floats: bool) -> Callable[..., Any] | None:
    given = node.attributes
    if node.op == "Activation" and given["function"] in _ACTIVATIONS:
        return lambda x: _ACTIVATIONS[given["function"]](x, given.get("alpha", 0.0), given.get("beta", 0.0))
    if node.op == "Div":
        return operator.truediv if gives_floats else _divide_integers
    if node.op == "Mod" and given.get("fmod"):
        return None if gives_floats else lambda a, b: a - b * _divide_integers(a, b)
    return operator.mod if node.op == "Mod" else _clip if node.op == "Clip" else _ELEMENTWISE.get(node.op)


def _as_type(number: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        is_truth = isinstance(number, Size) and set(number.trace.bounds(number)) <= {0, 1}
        return number if is_truth else 1 - equal(number, 0)
    if dtype.kind == "i":
        whole, limit = math.trunc(number), np.iinfo(dtype)
        if not limit.min <= whole <= limit.max:
            raise OverflowError
        return whole
    if are_integers(number) and -EXACT_IN_FLOAT32 <= number <= EXACT_IN_FLOAT32:
        return number
    return of_reals("float32", number) if dtype.itemsize == 4 else number * 1.0
