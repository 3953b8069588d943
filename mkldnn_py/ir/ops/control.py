"""Loops, sequences and random numbers.

A loop's body lies among the other nodes. `LoopStart` gives it the number of the step, the condition and the carried
values. `Loop` takes that number, and then the body's results.
"""

import itertools
import struct
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.ops.operation import Form, Formed, Known, Operation, axis_of, integers_of, is_float, require
from mkldnn_py.ir.ops.reductions import softmax
from mkldnn_py.values.dtypes import Array


class Tensors(NamedTuple):
    """A sequence: the first `length` of the `items`. Appending adds to that list in place, if nothing has yet."""

    items: list[Array]
    length: int

    @property
    def all(self) -> list[Array]:
        """Its own items."""
        return self.items[: self.length]

    def position(self, index: Array | None, may_be_end: bool = False) -> int:
        """Return a position counted from the front. Without an index it is the last."""
        count = self.length + may_be_end
        given = count - 1 if index is None else int(index.item())
        if not -self.length <= given < count or not count:
            raise IndexError(f"position {given} is not in a sequence of {self.length}")
        return given if given >= 0 else given + self.length


def _of(items: list[Array]) -> Tensors:
    return Tensors(items, len(items))


def _insert(sequence: Tensors, x: Array, index: Array | None = None) -> Tensors:
    position = sequence.position(index, may_be_end=True)
    items = sequence.items if position == sequence.length == len(sequence.items) else sequence.all
    items.insert(position, x)
    return _of(items)


def _erase(sequence: Tensors, index: Array | None = None) -> Tensors:
    items = sequence.all
    del items[sequence.position(index)]
    return _of(items)


def _split(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    length = x.shape[axis := axis_of(axis, x.ndim)]
    if split is None or not split.ndim:
        step = 1 if split is None else int(split.item())
        require(step > 0, "parts of a positive size")
        bounds = [*range(0, length, step), length]
    else:
        bounds = list(itertools.accumulate(sizes := integers_of(split), initial=0))
        require(min(sizes, default=0) >= 0 and bounds[-1] == length, f"sizes that add up to {length}")
    parts = [x.take(range(start, end), axis) for start, end in itertools.pairwise(bounds)]
    return _of([part.squeeze(axis) for part in parts] if split is None and not keepdims else parts)


def _join(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Any:
    return (np.stack if new_axis else np.concatenate)(sequence.all, axis, casting="no")


def _loop_start(count: Array | None = None, condition: Array | None = None, *carried: Any) -> None:
    """compiler/stages.py runs it."""


def _loop(step: Array, condition: Array, *results: Any, axes: Any, reverses: Any, empty: str) -> None:
    """Results after the carried ones are stacked along `axes`. `empty` has their types and sizes, for no steps."""


def _generator(key: Array, steps: tuple[Array, ...], stream: int, seed: float | None) -> "np.random.Generator":
    """The `key` of a call is its network's seed, and its own number. A node in a loop also takes each step's number."""
    own_seed, call = key.view(np.uint64).tolist()
    if seed is not None:
        [own_seed] = struct.unpack("Q", struct.pack("d", seed))
    return np.random.default_rng([own_seed, call, stream, *[step.item() for step in steps]])


def _random(
    shape: Array,
    key: Array,
    *steps: Array,
    kind: str,
    scale: float,
    shift: float,
    dtype: str,
    stream: int,
    seed: Any = None,
) -> Any:
    generator = _generator(key, steps, stream, seed)
    draw: Any = getattr(generator, {"normal": "standard_normal", "uniform": "random"}[kind])
    values = draw(integers_of(shape), np.float64 if dtype == "float64" else np.float32)
    return values if (scale, shift) == (1, 0) else values * scale + shift


def _random_form(shape: Known, *others: Formed, dtype: str, **attributes: Any) -> Form:
    require(is_float(element_type(dtype)), "a type of floats")
    return Form(integers_of(shape), element_type(dtype))


def _multinomial(
    x: Array, key: Array, *steps: Array, sample_size: int, dtype: str, stream: int, seed: Any = None
) -> Any:
    bounds = softmax(x.astype(np.float64), 1).cumsum(1)
    require(np.isfinite(bounds).all() and bounds.size, "log-probabilities that are numbers")
    draws = _generator(key, steps, stream, seed).random((len(x), sample_size)) * bounds[:, -1:]
    return np.stack([row.searchsorted(own, "right") for row, own in zip(bounds, draws, strict=True)])


def _multinomial_form(x: Formed, *others: Formed, sample_size: int, dtype: str, **attributes: Any) -> Form:
    require(x.ndim == 2, "an input (batch, classes)")
    return Form((x.shape[0], sample_size), element_type(dtype))


OPS: dict[str, Operation] = {
    "LoopStart": Operation(_loop_start, None),
    "Loop": Operation(_loop, None),
    "SequenceEmpty": Operation(lambda *, dtype="float32": _of([]), None),
    "SequenceConstruct": Operation(lambda *items: _of(list(items)), None),
    "SequenceInsert": Operation(_insert, None),
    "SequenceErase": Operation(_erase, None),
    "SequenceAt": Operation(lambda sequence, index: sequence.items[sequence.position(index)], None),
    "SequenceLength": Operation(lambda sequence: np.array(sequence.length, np.int64), None),
    "SplitToSequence": Operation(_split, None),
    "ConcatFromSequence": Operation(_join, None),
    "CallKey": Operation(lambda: None, None),  # compiler/stages.py gives it
    "Random": Operation(_random, _random_form, (0,)),
    "Multinomial": Operation(_multinomial, _multinomial_form),
}
