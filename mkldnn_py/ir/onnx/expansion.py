"""`Expansion`: writes one node of a file as several of ours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.model import Node
from mkldnn_py.values.dtypes import Array


class Surroundings(NamedTuple):
    """What an expansion needs of the reader."""

    fresh: Callable[[str], str]  # gives a name that no value has
    constant: Callable[[str, Array], str]
    steps: tuple[str, ...]  # the values that count the steps of the loops around the node
    number: int  # which no other node has


class Expansion:
    """Collects the `nodes` that stand for one. An input that is not a name becomes a constant."""

    def __init__(self, node: Node, surroundings: Surroundings) -> None:
        self.node, self.surroundings, self.attributes = node, surroundings, dict(node.attributes)
        self.nodes: list[Node] = []

    def inputs(self, count: int) -> list[str]:
        """Return the node's inputs, with "" for absent ones."""
        if len(self.node.inputs) > count:
            raise UnsupportedError(f"it is not supported with more than {count} inputs")
        return list(map(self.node.input, range(count)))

    def refuse_attributes(self, *names: str) -> None:
        """Raise if one of these is set."""
        for name in names:
            if self.attributes.pop(name, 0):
                raise UnsupportedError(f"it is not supported with {name}")

    def several(self, count: int, op: str, *inputs: Any, **attributes: Any) -> tuple[str, ...]:
        """Add a node, and return its results."""
        label = next(filter(None, self.node.outputs))
        names = [x if isinstance(x, str) else self.surroundings.constant(label, np.asarray(x)) for x in inputs]
        while names and not names[-1]:
            names.pop()
        results = tuple(self.surroundings.fresh(label) for _ in range(count))
        self.nodes.append(Node(op, self.node.name, tuple(names), results, attributes))
        return results

    def add(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its result."""
        return self.several(1, op, *inputs, **attributes)[0]

    def like(self, x: str, numbers: Any) -> str:
        """Return numbers in the type of `x`."""
        return self.add("CastLike", numbers, x)

    def total(self, *terms: str) -> str:
        """Return the sum of those that are present."""
        total, *others = filter(None, terms)
        for term in others:
            total = self.add("Add", total, term)
        return total

    def size(self, x: str, axis: int) -> str:
        """Return the size of an axis, as a list of one."""
        return self.add("Gather", self.add("Shape", x), [axis])

    def sizes(self, *parts: str | int) -> str:
        """Return a shape."""
        return self.add("Concat", *[part if isinstance(part, str) else [part] for part in parts], axis=0)

    def rank(self, x: str) -> str:
        """Return the number of axes."""
        return self.add("Size", self.add("Shape", x))

    def by_rank(self, x: str, rank: int, then: str, otherwise: str) -> str:
        """Return one of two values, by whether `x` has so many axes."""
        return self.add("If", self.add("Equal", self.rank(x), rank), then, otherwise)

    def positions(self, count: str) -> str:
        """Return 0, 1 and so on, to before a size."""
        return self.add("Range", 0, self.add("Squeeze", count), 1)


# It returns the value for each of the node's outputs. It may give fewer, or "", for those that it cannot make.
Expand = Callable[[Expansion], str | Sequence[str]]
