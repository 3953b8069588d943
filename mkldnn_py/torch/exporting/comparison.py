"""Compare a network with the model that it was traced from: on the example, on a blank input, and at other sizes."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from mkldnn_py.errors import Error, UnsupportedError
from mkldnn_py.ir.conditions import Condition, holds
from mkldnn_py.network import Network
from mkldnn_py.torch.exporting.example import Example, tensors_in
from mkldnn_py.torch.exporting.sizes import Place, SizeKnowledge
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.inputs import as_array

_TOLERANCE = {4: 1e-3, 8: 1e-3, 2: 2e-2}  # of an output's largest magnitude, by the bytes of its floats
_NEAR_TIES = 1e-3  # the share of results that rounding may tip over, as in an argmax, on inputs that we made up
_MOST_GROUPS = 8  # of free sizes that are also varied alone
_TRACED = "It is traced, so it may not branch on values, keep state or draw random numbers"


def proven_conditions(
    model: nn.Module, network: Network, example: Example, result: Any, known: SizeKnowledge
) -> tuple[Condition, ...]:
    """Return the conditions under which the network is the model. Raise if it differs where they hold."""
    trials = _SideBySide(model, network, example, _arrays(result))
    if fault := trials.difference(_run(network, example), _arrays(result), 0):
        raise UnsupportedError(f"export: on the example, {fault}. {_TRACED}")
    blank = example.with_tensors([torch.zeros_like(x) if x.is_floating_point() else x for x in example.tensors])
    if isinstance(verdict := trials.verdict(blank), str):
        raise UnsupportedError(f"export: on an input of zeros, {verdict}. {_TRACED}")

    doubted = [each for each in known.assumed if _only_bars_small_sizes(each, example.shapes, known.free)]
    kept = [*known.firm, *(each for each in known.assumed if each not in doubted)]
    outcomes = {
        shapes: trials.verdict(trials.resized(shapes))
        for shapes in dict.fromkeys(_other_shapes(example.shapes, known.free, doubted))
        if all(holds(each, shapes) for each in kept)
    }
    agreed = [shapes for shapes, outcome in outcomes.items() if outcome is True]
    for shapes, outcome in outcomes.items():
        if isinstance(outcome, str) and all(holds(each, shapes) for each in kept):
            kept.append(_barring(shapes, outcome, doubted, agreed, known.free))
    untried = [each for each in doubted if all(holds(each, shapes) for shapes in agreed)]
    return tuple(dict.fromkeys((*kept, *untried)))


def _barring(
    shapes: Sequence[Shape], fault: str, doubted: list[Condition], agreed: list[Any], free: list[list[Place]]
) -> Condition:
    """Return a condition that keeps out shapes on which the network differs, and as few as it can that agreed."""
    tiny = [(place, shapes[place[0]][place[1]], ">") for place, *_ in free if shapes[place[0]][place[1]] <= 1]
    candidates = [each for each in (*doubted, *tiny) if not holds(each, shapes)]
    if not candidates:
        raise UnsupportedError(
            f"export: on inputs of the shapes {list(shapes)}, {fault}. The trace holds for the example's sizes only; "
            "leave that size out of dynamic_shapes"
        )
    return min(candidates, key=lambda each: sum(not holds(each, other) for other in agreed))


def _size_of(shapes: Sequence[Shape], group: list[Place]) -> int:
    return shapes[group[0][0]][group[0][1]]


def _with_size(shapes: Sequence[Shape], group: list[Place], size: int) -> tuple[Shape, ...]:
    return tuple(
        tuple(size if (index, axis) in group else old for axis, old in enumerate(shape))
        for index, shape in enumerate(shapes)
    )


def _only_bars_small_sizes(condition: Condition, shapes: Sequence[Shape], free: list[list[Place]]) -> bool:
    return all(
        holds(condition, _with_size(shapes, group, _size_of(shapes, group) * factor + more))
        for group in free
        for factor in (1, 2, 3, 1000)
        for more in range(16)
    )


def _other_shapes(
    shapes: Sequence[Shape], free: list[list[Place]], doubted: list[Condition]
) -> Iterator[tuple[Shape, ...]]:
    """Yield smaller and larger sizes, odd and even, and the largest that breaks each of the `doubted` conditions."""
    for group in free[:_MOST_GROUPS]:
        size = _size_of(shapes, group)
        smaller = [_with_size(shapes, group, other) for other in range(size - 1, max(size - 1000, 0), -1)]
        others = (0, 1, 2, 3, size // 2, max(size - 1, 0), size + 1, size + 2, 2 * size, 2 * size + 1)
        yield from (_with_size(shapes, group, other) for other in others if other != size)
        yield from filter(None, (next((x for x in smaller if not holds(each, x)), None) for each in doubted))
    for factor, more in ((0, 1), (0.5, 0), (0.75, 1), (1, 3), (1.25, 0)) if free else ():
        together = tuple(shapes)
        for group in free:
            together = _with_size(together, group, int(_size_of(shapes, group) * factor) + more)
        yield together


def _arrays(values: Any) -> list[Array]:
    return [as_array(x, "export")[0] for x in tensors_in(values)]


def _run(network: Network, inputs: Example) -> list[Array]:
    return network.run(None, dict(zip([port.name for port in network.inputs], inputs.tensors, strict=True)))


def _largest(values: Array) -> float:
    wide = values.astype(np.float64)
    return float(np.abs(wide[np.isfinite(wide)]).max(initial=0))


class _SideBySide:
    """Runs the model and the network on inputs that are made from the example."""

    def __init__(self, model: nn.Module, network: Network, example: Example, usual: list[Array]) -> None:
        self.model, self.network, self.example = model, network, example
        self._usual_sizes = list(map(_largest, usual))
        self._random = torch.Generator().manual_seed(0)

    def resized(self, shapes: Sequence[Shape]) -> Example:
        """Integers, such as tokens, are the example's own. Floats also get noise, as an example may be flat."""
        tensors = []
        for x, shape in zip(self.example.tensors, shapes, strict=True):
            for axis, size in enumerate(shape):
                x = x.index_select(axis, torch.arange(size) % x.shape[axis]) if x.shape[axis] else x.new_zeros(shape)
            tensors.append(self._with_noise(x, 0.5))
        return self.example.with_tensors(tensors)

    def _with_noise(self, x: torch.Tensor, amount: float) -> torch.Tensor:
        if not x.is_floating_point():
            return x
        size = float(x.nan_to_num(0, 0, 0).abs().double().mean().nan_to_num(0)) or 1.0
        return (x + amount * size * torch.rand(x.shape, generator=self._random)).to(x.dtype)

    def verdict(self, inputs: Example) -> str | bool:
        """Return how the two differ, or else whether both ran."""
        try:
            expected = _arrays(inputs.run(self.model))
        except Exception:  # the model's own way to refuse these sizes
            return False
        with contextlib.suppress(Error):
            results = _run(self.network, inputs)
            fault = self.difference(results, expected, _NEAR_TIES)
            return True if fault is None or self._is_only_noise(inputs, results, expected) else fault
        return False

    def _is_only_noise(self, inputs: Example, results: list[Array], expected: list[Array]) -> bool:
        """A norm of a flat input magnifies rounding. Then the model does not even agree with itself, nearby."""
        pairs = zip(results, expected, strict=False)
        if not all(np.array_equal(np.isfinite(ours), np.isfinite(theirs)) for ours, theirs in pairs):
            return False
        nearby = inputs.with_tensors([self._with_noise(x, 1e-6) for x in inputs.tensors])
        return self.difference(_arrays(nearby.run(self.model)), expected, _NEAR_TIES) is not None

    def difference(self, results: list[Array], expected: list[Array], share: float) -> str | None:
        """Say how results differ from the model's, in more than this `share` of their values."""
        if [(y.shape, y.dtype) for y in results] != [(y.shape, y.dtype) for y in expected]:
            return "the network's outputs differ from the model's in number, shape or type"
        for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            tolerance = 0.0 if theirs.dtype.kind in "biu" else _TOLERANCE[theirs.itemsize]
            largest = max(_largest(theirs), self._usual_sizes[index] if index < len(self._usual_sizes) else 0)
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            is_wrong = ~np.isclose(ours, theirs, 0, tolerance * largest, equal_nan=True)
            if np.count_nonzero(is_wrong) > math.floor(share * is_wrong.size):
                with np.errstate(invalid="ignore"):
                    gap = np.abs(ours - theirs)[is_wrong].max()
                return f"output {index} differs from the model's by {gap:.3g}, where its largest value is {largest:.3g}"
        return None
