"""`Recur`: the steps of an LSTM, a GRU or an RNN, after the product of its input. The gates are in ONNX's order."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import Form, Formed, Operation, common_type, require, widened
from mkldnn_py.values import activations
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.post_op import PostOp

# For each kind of cell: its gates, its activations, and how many values its `extra` has for each unit.
# That is an LSTM's peepholes, or the bias that a GRU resets together with its product.
CELLS = {"lstm": (4, 3, 3), "coupled lstm": (4, 3, 3), "gru": (3, 2, 0), "late gru": (3, 2, 1), "rnn": (1, 1, 0)}
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}  # whether each goes backwards


def functions_in(text: str) -> list[PostOp]:
    """Return the activations of all directions, from text such as ``sigmoid 0 0,relu 0.1 0``."""
    functions = [PostOp(name, float(alpha), float(beta)) for name, alpha, beta in map(str.split, text.split(","))]
    require(all(function.name in activations.ACTIVATIONS for function in functions), "known activations")
    return functions


def _step(
    cell: str,
    functions: list[Callable[[Array], Array]],
    clip: float,
    x: Array,
    weight: Array,
    h: Array,
    c: Array,
    extra: Array,
) -> tuple[Array, Array]:
    f, g = (functools.partial(lambda function, y: function(y.clip(-clip, clip)), each) for each in (functions * 2)[:2])
    size = h.shape[1]
    if cell == "rnn":
        return f(x + h @ weight.T), c
    if cell.endswith("gru"):
        update, reset = np.split(f(x[:, : 2 * size] + h @ weight[: 2 * size].T), 2, 1)
        last = weight[2 * size :].T
        new = g(x[:, 2 * size :] + ((reset * h) @ last if cell == "gru" else reset * (h @ last + extra)))
        return (1 - update) * new + update * h, c
    (admit, show, keep, new), peepholes = np.split(x + h @ weight.T, 4, 1), np.split(extra, 3)
    admit = f(admit + peepholes[0] * c)
    c = (1 - admit if cell == "coupled lstm" else f(keep + peepholes[2] * c)) * c + admit * g(new)
    return f(show + peepholes[1] * c) * functions[2](c), c


def _recur(
    x: Array,
    weight: Array,
    hidden: Array | None = None,
    memory: Array | None = None,
    lengths: Array | None = None,
    extra: Array | None = None,
    *,
    cell: str,
    direction: str,
    functions: str,
    clip: float,
) -> tuple[Array, ...]:
    """It takes (steps, batch, directions * gates * size), and gives (steps, batch, directions, size) and states."""
    (steps, batch, _), size, (_, count, extras) = (x := widened(x)).shape, weight.shape[1], CELLS[cell]
    ways, lengths = DIRECTIONS[direction], np.full(batch, steps) if lengths is None else lengths
    if lengths.min(initial=0) < 0 or lengths.max(initial=0) > steps:
        raise IndexError(f"a length is not from 0 to {steps}")
    result, states = np.zeros((steps, batch, len(ways), size), x.dtype), np.zeros((2, len(ways), batch, size), x.dtype)
    for state, given in zip(states, (hidden, memory), strict=True):
        state[:, lengths > 0] = 0 if given is None else given[:, lengths > 0]
    applied: Any = [functools.partial(activations.apply, function) for function in functions_in(functions)]
    for way, (own_x, own_weight) in enumerate(
        zip(np.split(x, len(ways), 2), np.split(widened(weight), len(ways)), strict=True)
    ):
        own_extra = np.zeros(extras * size, x.dtype) if extra is None else widened(extra[way])
        for step in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > step)
            times = lengths[rows] - 1 - step if ways[way] else step
            h, c = states[:, way][:, rows]
            h, c = _step(cell, applied[way * count :][:count], clip, own_x[times, rows], own_weight, h, c, own_extra)
            result[times, rows, way], states[0, way, rows], states[1, way, rows] = h, h, c
    return result, *states


def _recur_form(
    x: Formed,
    weight: Formed,
    hidden: Formed | None = None,
    memory: Formed | None = None,
    lengths: Formed | None = None,
    extra: Formed | None = None,
    *,
    cell: str,
    direction: str,
    functions: str,
    clip: float,
) -> list[Form]:
    require(cell in CELLS and direction in DIRECTIONS and clip > 0, "a known cell and direction, and a positive clip")
    require(x.ndim == 3, "an input (steps, batch, features)")
    (steps, batch, width), (rows, size), ways = x.shape, weight.shape, len(DIRECTIONS[direction])
    gates, count, extras = CELLS[cell]
    require(width == rows == ways * gates * size, f"weights for {ways} directions and {gates} gates of size {size}")
    require(len(functions_in(functions)) == ways * count, f"{ways * count} activations")
    state = Form((ways, batch, size), common_type(x, weight, hidden, memory, extra))
    require(
        all(given is None or given.shape == state.shape for given in (hidden, memory)), f"states of shape {state.shape}"
    )
    require(lengths is None or (lengths.shape == (batch,) and lengths.dtype.kind == "i"), "a length for each sequence")
    require(extra is None or extra.shape == (ways, extras * size), "peepholes or a bias for each unit")
    return [Form((steps, batch, ways, size), state.dtype), state, state]


def _reverse(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    if lengths.min(initial=0) < 0 or lengths.max(initial=0) > x.shape[time_axis]:
        raise IndexError(f"a length is not from 0 to {x.shape[time_axis]}")
    times, by_time = np.arange(x.shape[time_axis])[:, None], x.swapaxes(0, time_axis)
    return by_time[np.where(times < lengths, lengths - 1 - times, times), np.arange(len(lengths))].swapaxes(
        0, time_axis
    )


def _reverse_form(x: Formed, lengths: Formed, *, batch_axis: int = 1, time_axis: int = 0) -> Form:
    require({batch_axis, time_axis} == {0, 1} and lengths.shape == (x.shape[batch_axis],), "a length for each sequence")
    return Form(x.shape, x.dtype)


OPS = {"Recur": Operation(_recur, _recur_form), "ReverseSequence": Operation(_reverse, _reverse_form)}
