"""LSTM, GRU and RNN: one product for the inputs of all steps and directions, and then a Recur."""

import math
from collections.abc import Iterator

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.onnx.expansion import Expand, Expansion
from mkldnn_py.ir.ops.recurrent import DIRECTIONS

_USUAL = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
# Our name for each activation, and the defaults of the parameters that it takes.
_FUNCTIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "sigmoid": ("sigmoid", ()),
    "tanh": ("tanh", ()),
    "relu": ("relu", ()),
    "leakyrelu": ("relu", (0.01,)),
    "affine": ("linear", (1, 0)),
    "hardsigmoid": ("hardsigmoid", (0.2, 0.5)),
    "elu": ("elu", (1,)),
}


def _functions(e: Expansion, op: str, directions: int) -> Iterator[str]:
    given = [iter(e.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    names = e.attributes.get("activations") or _USUAL[op] * directions
    for name in names[: len(_USUAL[op]) * directions]:
        if name.lower() not in _FUNCTIONS:
            raise UnsupportedError(f"it is not supported with the activation {name!r}")
        function, defaults = _FUNCTIONS[name.lower()]
        alpha, beta, *_ = *map(next, given, defaults), 0, 0
        yield f"{function} {alpha} {beta}"


def _as_matrix(e: Expansion, weights: str) -> str:
    return e.add("Flatten", weights, axis=2)


def _expand(e: Expansion, op: str, inputs: list[str]) -> list[str]:
    x, weight, recurrent, bias, lengths, *states, extra = inputs
    given, direction = e.attributes, e.attributes.get("direction", "forward")
    cell = (
        "late gru" if given.get("linear_before_reset") else "coupled lstm" if given.get("input_forget") else op.lower()
    )
    if is_batch_first := given.get("layout"):
        x, *states = (each and e.add("Transpose", each, perm=(1, 0, 2)) for each in (x, *states))
    if bias:
        bias, second = e.several(2, "Split", bias, axis=1, outputs=2)
        if cell == "late gru":
            *gates, extra = e.several(3, "Split", second, axis=1, outputs=3)
            second = e.add("Concat", *gates, e.add("Sub", extra, extra), axis=1)
        bias = e.add("Reshape", e.add("Add", bias, second), [-1])
    projected = e.total(e.add("MatMul", x, e.add("Transpose", _as_matrix(e, weight))), bias)
    functions = ",".join(_functions(e, op, len(DIRECTIONS[direction])))
    options = {"cell": cell, "direction": direction, "functions": functions, "clip": given.get("clip", math.inf)}
    result, *states = e.several(3, "Recur", projected, _as_matrix(e, recurrent), *states, lengths, extra, **options)
    if is_batch_first:
        return [e.add("Transpose", result, perm=(1, 0, 2, 3)), *[e.add("Transpose", x, perm=(1, 0, 2)) for x in states]]
    return [e.add("Transpose", result, perm=(0, 2, 1, 3)), *states]


def _quantized_lstm(e: Expansion) -> list[str]:
    """Its weights are transposed bytes. They become floats, and the activations stay so."""
    inputs = e.inputs(12)
    for position, (scale, zero) in ((1, inputs[8:10]), (2, inputs[10:])):
        scale, zero = (e.add("Reshape", e.add("Cast", x, to="float32"), np.array([0, 1, -1])) for x in (scale, zero))
        floats = e.add("Mul", e.add("Sub", e.add("Cast", inputs[position], to="float32"), zero), scale)
        inputs[position] = e.add("Transpose", floats, perm=(0, 2, 1))
    return _expand(e, "LSTM", inputs[:8])


EXPANSIONS: dict[str, Expand] = {
    "LSTM": lambda e: _expand(e, "LSTM", e.inputs(8)),
    "GRU": lambda e: _expand(e, "GRU", [*e.inputs(6), "", ""]),
    "RNN": lambda e: _expand(e, "RNN", [*e.inputs(6), "", ""]),
    "com.microsoft.DynamicQuantizeLSTM": _quantized_lstm,
}
