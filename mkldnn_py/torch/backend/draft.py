"""`Draft`: consecutive nodes of a graph that Dynamo captured, while they become the nodes of a network."""

import dataclasses
import itertools
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx

from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.dtypes import Array

MOST_AXES = 6


class Unmapped(Exception):
    """The op stays in torch, for this reason."""


def need(condition: object, what: str) -> None:
    """Leave the op to torch unless the condition holds."""
    if not condition:
        raise Unmapped(f"{what} is not mapped")


def example(node: fx.Node) -> Any:
    """Return the fake tensor, or the symbolic number, that Dynamo traced a node with."""
    return node.meta.get("example_value")


def rank(node: fx.Node) -> int:
    """Return the number of axes of a node's tensor."""
    return int(example(node).ndim)


def hint(number: Any) -> Any:
    """Return what a number was while it was traced, or None if it depends on data. Dynamo does not guard on that."""
    return number.node.hint if isinstance(number, (torch.SymInt, torch.SymFloat)) else number


def require_float(node: Any) -> None:
    """Leave the op to torch unless a node's value is one that networks take."""
    value = example(node) if isinstance(node, fx.Node) else None
    if not isinstance(value, torch.Tensor) or value.dtype is not torch.float32:
        raise Unmapped("only float32 tensors are mapped")
    if not value.is_cpu or value.layout is not torch.strided or value.is_nested or value.ndim > MOST_AXES:
        raise Unmapped(f"only dense tensors on the CPU with up to {MOST_AXES} axes are mapped")


class Derived(NamedTuple):
    """A constant that is a function of some weights' values."""

    function: Callable[..., Array]
    weights: tuple[fx.Node, ...]


class LayerWeight(NamedTuple):
    """A weight that is packed. A `swapped` matrix lies as (in, out)."""

    weight: fx.Node
    swapped: bool


@dataclasses.dataclass(eq=False)
class Made:
    """A tensor that the draft makes. An op in place gives it another value."""

    value: str
    is_view: bool = False  # so torch makes it again, if anything else reads it
    has_views: bool = False


class Draft:
    """Values are named by strings. The network's inputs have the names of the graph's nodes."""

    def __init__(self, weights: Container[fx.Node]) -> None:
        self._weights, self._numbers = weights, itertools.count()
        self.made: dict[fx.Node, Made] = {}  # in the graph's order
        self.nodes: list[Node] = []
        self.constants: dict[str, Derived] = {}
        self.layer_weights: dict[str, LayerWeight] = {}
        self.assumed: dict[fx.Node, float] = {}  # the numbers that were taken for constants
        self.work = 0  # multiplications, for the traced sizes

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its result. An input is a value, a node of the graph, a number or None."""
        name = self._new_name()
        self.nodes.append(Node(op, name, tuple(map(self.value, inputs)), (name,), attributes))
        return name

    def _new_name(self) -> str:
        return f"%{next(self._numbers)}"

    def value(self, given: Any) -> str:
        """Return the name of an input."""
        if given is None or isinstance(given, str):
            return given or ""
        if not isinstance(given, fx.Node):
            need(isinstance(given, (int, float, np.ndarray)), f"an argument of type {type(given).__name__}")
            with np.errstate(over="ignore"):
                values = given if isinstance(given, np.ndarray) else np.array(given, F32)
            return self.derived(lambda: values)
        if given in self.made:
            return self.made[given].value
        require_float(given)
        return self.derived(np.array, given) if given in self._weights else given.name

    def derived(self, function: Callable[..., Array], *weights: Any) -> str:
        """Add a constant. `function` gets the values of `weights`, and must return an array of its own."""
        self._require_weights(*weights)
        self.constants[name := self._new_name()] = Derived(function, weights)
        return name

    def packed(self, weight: Any, swapped: bool = False) -> str:
        """Add the weight of a layer."""
        self._require_weights(weight)
        self.layer_weights[name := self._new_name()] = LayerWeight(weight, swapped)
        return name

    def _require_weights(self, *weights: Any) -> None:
        for weight in weights:
            require_float(weight)
            if weight not in self._weights:
                raise Unmapped("its weights are computed, or could change unnoticed")
