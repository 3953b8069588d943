"""`Blueprint`: a network as a list of nodes, before any input size is known."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import ArgumentError
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array, Shape, numpy_dtype
from mkldnn_py.values.post_op import PostOp

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ELEMENT_TYPES = ("bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64")
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def element_type(name: str) -> np.dtype[Any]:
    """Return the type of this name, if networks have it."""
    if name not in ELEMENT_TYPES:
        raise ValueError(f"networks have no type {name!r}")
    return numpy_dtype(name)


LOOSE = "?"  # ends the name of sizes that are usually the same, but need not be


class Port(NamedTuple):
    """An input or an output of a network.

    Attributes
    ----------
    name : str
    dtype : numpy.dtype
    shape : tuple of int or str, or None
        A name stands for a size that is free. None leaves even the number of axes free.
    """

    name: str
    dtype: np.dtype[Any]
    shape: Sequence[int | str] | None

    @property
    def type(self) -> str:
        """The type as ONNX Runtime writes it, such as ``"tensor(float)"``."""
        return f"tensor({_ONNX_NAMES.get(self.dtype.name, self.dtype.name)})"

    def __str__(self) -> str:
        sizes = "of any shape" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name}: {self.dtype.name} {sizes}"


class Node(NamedTuple):
    """One use of an op. An absent input, or an output that is not wanted, has the name ""."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    def input(self, position: int) -> str:
        """Return the name of an input, which may be absent."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"


class PendingWeight(NamedTuple):
    """Stands for a Tensor that is made only if its values are needed."""

    shape: Shape
    dtype: np.dtype[Any]
    desc: MemoryDesc
    make: Callable[[], Any]


class Blueprint(NamedTuple):
    """Each node comes after those that make its inputs."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    results: tuple[str, ...]  # the value of each output
    nodes: list[Node]
    constants: dict[str, Array | Tensor]
    expected: Mapping[str, Shape]  # the usual shapes of inputs, as far as they are known
    conditions: tuple[Any, ...] = ()  # on the sizes of the inputs; see conditions.py
    defaults: Mapping[str, Array] = MappingProxyType({})  # of the last inputs, which a call may leave out


def needed(nodes: Sequence[Node], results: Iterable[str]) -> list[Node]:
    """Return the nodes that `results` depend on."""
    wanted, kept = set(results), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(filter(None, node.inputs))
            kept.append(node)
    return kept[::-1]


def count_readers(nodes: Sequence[Node], results: Iterable[str]) -> collections.Counter[str]:
    """Return how often each value is an input or a result."""
    return collections.Counter(itertools.chain(results, *(node.inputs for node in nodes)))


def pruned(blueprint: Blueprint) -> Blueprint:
    """Drop the nodes and constants that no output depends on."""
    nodes = needed(blueprint.nodes, blueprint.results)
    read = {name for node in nodes for name in node.inputs}.union(blueprint.results)
    constants = {name: value for name, value in blueprint.constants.items() if name in read}
    return blueprint._replace(nodes=nodes, constants=constants)


def count_ops(blueprint: Blueprint) -> dict[str, int]:
    """Return how many nodes there are of each op, or of each activation, the most frequent first."""
    names = [str(node.attributes["function"]) if node.op == "Activation" else node.op for node in blueprint.nodes]
    return dict(collections.Counter(names).most_common())


def summary(inputs: Iterable[object], outputs: Iterable[object], ops: Mapping[str, int]) -> list[str]:
    """Return lines that describe a network."""
    counts = ", ".join(f"{count} {op}" for op, count in ops.items())
    alike = collections.defaultdict(list)  # such as the caches of all layers
    for line in (*(f"input  {port}" for port in inputs), *(f"output {port}" for port in outputs)):
        alike[re.sub(r"(?<=\.)\d+(?=\.\S*:)", "*", line)].append(line)
    ports = [
        each for key, lines in alike.items() for each in (lines if len(lines) < 3 else [f"{key}, {len(lines)} times"])
    ]
    return [*ports, f"{sum(ops.values())} nodes: {counts}"]


def check_shapes(ports: Sequence[Port], shapes: Mapping[str, Shape], op: str = "Network") -> None:
    """Raise unless each of `shapes` fits its input, and each name stands for one size."""
    meanings: dict[str, tuple[int, str]] = {}
    for port in ports:
        if port.shape is None or (shape := shapes.get(port.name)) is None:
            continue
        start = f"{op}: input {port.name!r} must be [{', '.join(map(str, port.shape))}], not {list(shape)}"
        if len(shape) != len(port.shape):
            raise ArgumentError(f"{start}: it needs {len(port.shape)} axes, not {len(shape)}")
        for axis, (wanted, size) in enumerate(zip(port.shape, shape, strict=True)):
            if isinstance(wanted, int) and wanted != size:
                raise ArgumentError(f"{start}: axis {axis} needs the size {wanted}, not {size}")
            is_binding = isinstance(wanted, str) and not wanted.endswith(LOOSE)
            if is_binding and (first := meanings.setdefault(str(wanted), (size, port.name)))[0] != size:
                raise ArgumentError(f"{start}: {wanted} is {first[0]} in {first[1]!r}")


def activation_node(last: Node, x: str, step: PostOp) -> Node:
    """Return the node that applies `step` to `x`, in place of `last`."""
    return Node(
        "Activation", last.name, (x,), last.outputs, {"function": step.name, "alpha": step.alpha, "beta": step.beta}
    )
