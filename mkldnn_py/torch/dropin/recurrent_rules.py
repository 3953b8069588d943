"""The rules for an LSTM and a GRU whose weights are packed, as those of linear layers."""

import math
from typing import Any

import numpy as np
import torch

from mkldnn_py.engine import Program, calls
from mkldnn_py.engine.builder import alone
from mkldnn_py.engine.layouts import panel_layout
from mkldnn_py.tensor import stored_bytes
from mkldnn_py.torch.dropin.layer_rules import is_plain, is_watched, without_gradient
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.torch.dropin.tensor import RULES, ordinary, packed_value
from mkldnn_py.torch.tensors import borrow
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.post_op import PostOp

_ACTIVATIONS = PostOp("sigmoid"), PostOp("tanh"), PostOp("tanh")
_GATES = {"lstm": 4, "gru": 3}


@cache.memoized(256)
def _program(cell: str, sizes: Shape, goes_back: bool, has_extra: bool) -> Program:
    functions, direction = _ACTIVATIONS[: _GATES[cell] - 1], "reverse" if goes_back else "forward"
    return alone(calls.recur(sizes, f"torch {cell}", direction, math.inf, functions, (True, has_extra)), 7)


def _product(weight: PackedValue, x: Array, bias: Array | None) -> Array:
    operator, (outputs, inputs) = weight.operator("linear", (), ()), weight.shape
    result = np.empty((*x.shape[:2], outputs), np.float32)
    operator.run(operator.prepare((x.size // inputs, inputs), DataType.f32, bias is not None, ()), x, bias, result, ())
    return result


def _one_way(cell: str, x: Array, lengths: Array, own: list[Any], states: Array, goes_back: bool) -> Array:
    """Run one direction of one layer, from its `own` parameters, and update its two states."""
    of_input, of_state, *biases = own
    size, bias, extra = of_state.shape[1], None, None
    if biases:
        bias = biases[0] + biases[1]
        if cell == "gru":  # the last gate's bias is reset together with its product
            bias[2 * size :], extra = biases[0][2 * size :], biases[1][2 * size :].copy()
    sums, result = _product(of_input, x, bias), np.empty((*x.shape[:2], size), np.float32)
    program = _program(cell, result.shape, goes_back, extra is not None)
    program.execute(sums, stored_bytes(of_state.tensor), lengths, sums if extra is None else extra, result, *states)
    return result


def _fits(weight: PackedValue | None, shape: Shape) -> bool:
    if weight is None or weight.shape != shape or weight.swapped or weight.dtype is not torch.float32:
        return False
    return bool(weight.tensor.desc == panel_layout(shape, 1, False))


def _parameters(cell: str, given: Any, count: int, ways: int, inputs: int, size: int) -> list[list[Any]] | None:
    """Return the packed weights and the biases for each direction of each layer, if they fit."""
    found: list[list[Any]] = []
    width = _GATES[cell] * size
    for start in range(0, len(given), count):
        weights, biases = list(map(packed_value, given[start : start + 2])), given[start + 2 : start + count]
        shapes = (width, inputs if len(found) < ways else ways * size), (width, size)
        if not all(map(_fits, weights, shapes)) or not all(is_plain(x) and x.shape == (width,) for x in biases):
            return None
        found.append([*weights, *map(borrow, biases)])
    return found


def _recurrent(func: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 9 or is_watched():
        return NotImplemented
    cell, is_packed = func.__name__, isinstance(args[3], (list, tuple))
    x, given_states, given, has_biases, layers, dropout, trains, is_both = args[0], *args[1 + is_packed :][:7]
    x, ways, count = ordinary(x), 1 + is_both, 4 if has_biases else 2
    first = [ordinary(each) for each in (given_states if cell == "lstm" else [given_states])]
    if (dropout and trains) or not all(map(is_plain, (x, *first))) or not x.numel() or x.ndim != 3 - is_packed:
        return NotImplemented
    if is_packed:
        padded, lengths = torch._pad_packed_sequence(x.detach(), args[1], False, 0.0, len(args[1]))
    else:
        padded = x.detach().transpose(0, 1) if args[8] else x.detach()
        lengths = torch.full(padded.shape[1:2], len(padded), device="cpu")
    shape = layers * ways, padded.shape[1], first[0].shape[-1]
    if len(given) != layers * ways * count or any(each.shape != shape for each in first):
        return NotImplemented
    if (parameters := _parameters(cell, given, count, ways, x.shape[-1], shape[2])) is None:
        return NotImplemented
    values, states = borrow(padded.contiguous()), np.stack([borrow(first[0]), borrow(first[-1])])
    for start in range(0, layers * ways, ways):
        each = range(start, start + ways)
        parts = [_one_way(cell, values, borrow(lengths), parameters[k], states[:, k], k > start) for k in each]
        values = np.concatenate(parts, 2) if is_both else parts[0]
    result = torch.from_numpy(values)
    if is_packed:
        result = torch._pack_padded_sequence(result, lengths, False)[0]
    elif args[8]:
        result = result.transpose(0, 1)
    results = result, *map(torch.from_numpy, states[: len(first)])
    return tuple(without_gradient(each, x, *first, *given) for each in results)


RULES.update(dict.fromkeys((torch.lstm, torch.gru), _recurrent))
