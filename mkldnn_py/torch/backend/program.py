"""`PartitionProgram`: a partition with one set of weights, as a network for each layout of its tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from mkldnn_py.compiler.listing import NUMPY
from mkldnn_py.compiler.passes import activations, padding
from mkldnn_py.compiler.passes.rewriting import rewriter_for, rewritten
from mkldnn_py.compiler.programs import Programs
from mkldnn_py.compiler.tracing import programs_of
from mkldnn_py.engine import follow_torch
from mkldnn_py.errors import AllocationError, ArgumentError, Error
from mkldnn_py.ir.model import Blueprint, Node, Port, needed
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.reorder import contiguous
from mkldnn_py.torch.backend import packed_weights
from mkldnn_py.torch.backend.draft import Draft
from mkldnn_py.torch.tensors import agree, borrow
from mkldnn_py.values.dtypes import Array, Shape

Tensors = Sequence[torch.Tensor]
_TOLERANCE = 1e-3  # of the largest magnitude
_DIFFERED = "our result for the first input differed from torch's"


class Template(NamedTuple):
    """A partition's network, with its weights by their positions among the arguments."""

    inputs: list[str]
    nodes: list[Node]
    results: tuple[str, ...]
    constants: dict[str, tuple[Callable[..., Array], list[int]]]
    layer_weights: dict[str, tuple[int, bool]]

    @classmethod
    def of(cls, draft: Draft, inputs: list[fx.Node], weights: list[fx.Node], outputs: list[fx.Node]) -> "Template":
        """Return what is left of a draft for these outputs."""
        results = tuple(draft.made[node].value for node in outputs)
        nodes, position = needed(draft.nodes, results), {node: index for index, node in enumerate(weights)}
        read = {name for node in nodes for name in node.inputs}
        return cls(
            [node.name for node in inputs],
            nodes,
            results,
            {
                name: (x.function, [position[each] for each in x.weights])
                for name, x in draft.constants.items()
                if name in read
            },
            {name: (position[x.weight], x.swapped) for name, x in draft.layer_weights.items() if name in read},
        )

    def blueprint(self, weights: Tensors) -> Blueprint:
        """Return the network with these weights."""
        constants: dict[str, Any] = {
            name: function(*[borrow(weights[index].detach()) for index in indices])
            for name, (function, indices) in self.constants.items()
        }
        for node in self.nodes:
            if node.input(1) in self.layer_weights:
                index, swapped = self.layer_weights[node.inputs[1]]
                constants[node.inputs[1]] = packed_weights.packed(weights[index], swapped, node)
        whole = Blueprint((), (), self.results, self.nodes, constants, {})
        rewriter = rewriter_for(whole)
        for rule in (activations.recognise, padding.absorb):
            rewriter.rewrite(rule)
        return rewritten(whole, rewriter)


class _Route(NamedTuple):
    """The network takes and gives its values with their axes in the order of torch's memory."""

    programs: Programs
    input_orders: tuple[Shape, ...]
    output_axes: list[Shape]  # from that order back to the tensor's own

    def arrays(self, inputs: Tensors) -> list[Array]:
        follow_torch()
        pairs = zip(inputs, self.input_orders, strict=True)
        return [contiguous(borrow(x.detach()).transpose(order)) for x, order in pairs]

    def run(self, inputs: Tensors) -> Tensors:
        arrays = self.arrays(inputs)
        follow_torch()
        results = self.programs.run(arrays)
        return [torch.from_numpy(y.transpose(axes)) for y, axes in zip(results, self.output_axes, strict=True)]

    def shapes(self, inputs: Tensors) -> list[Shape]:
        """Return those of the results."""
        case, values, _ = self.programs.sized_for(self.arrays(inputs))
        for step in case.notes.steps:
            if any(call.label == NUMPY for call in step.calls):
                raise ArgumentError(f"we have no native kernel for its {step.op} on these shapes")
        pairs = zip(case.notes.results, self.output_axes, strict=True)
        return [tuple(values[shape[axis]] for axis in axes) for (_, shape), axes in pairs]


class PartitionProgram:
    """It runs torch too on the first inputs of each layout, to learn the results' strides and to check their values."""

    def __init__(self, template: Template, weights: Tensors) -> None:
        self._names = template.inputs
        self._routes: dict[object, dict[object, _Route]] = {}  # by the orders of the inputs, and of the results
        self._by_layout: dict[object, _Route | str] = {}
        self._latest: tuple[object, _Route | str] = (None, "")
        try:
            self._blueprint: Blueprint | str = template.blueprint(weights)
        except ArgumentError as error:
            self._blueprint = str(error)

    def run(self, inputs: Tensors, in_torch: Callable[[], Tensors]) -> Tensors | str:
        """Return the outputs, or why torch must make them."""
        key, (latest_key, route) = [(x.shape, x.stride()) for x in inputs], self._latest
        if key != latest_key:
            try:
                route = self._route(inputs, in_torch)
            except AllocationError:
                raise
            except Error as error:
                route = str(error)
            self._latest = key, route
        return route if isinstance(route, str) else route.run(inputs)

    def _route(self, inputs: Tensors, in_torch: Callable[[], Tensors]) -> _Route | str:
        if isinstance(self._blueprint, str):
            return self._blueprint
        orders = tuple(map(_memory_order, inputs))
        routes = self._routes.setdefault(orders, {})
        expected = None if routes else in_torch()
        shapes = [y.shape for y in expected] if expected is not None else list(routes.values())[-1].shapes(inputs)
        if any(0 in shape for shape in (*[x.shape for x in inputs], *shapes)):
            return "it has an empty tensor"
        # torch chooses strides by the order of the inputs' axes, and ignores those of size 1.
        layout = (*orders, *[tuple(size == 1 for size in shape) for shape in (*[x.shape for x in inputs], *shapes)])
        if (known := self._by_layout.get(layout)) is not None:
            return known if isinstance(known, str) or known.shapes(inputs) == shapes else _DIFFERED
        expected = in_torch() if expected is None else expected
        wanted = tuple(map(_memory_order, expected))
        if wanted not in routes:
            network = _between_transposes(self._blueprint, self._names, orders, wanted)
            routes[wanted] = _Route(programs_of(network), orders, list(map(_inverse, wanted)))
        route = routes[wanted]
        is_right = route.shapes(inputs) == shapes and agree(list(route.run(inputs)), list(expected), _TOLERANCE)
        return self._by_layout.setdefault(layout, route if is_right else _DIFFERED)


def _memory_order(x: torch.Tensor) -> Shape:
    """Return the axes from the outermost in, such that dense strides in that order are a dense tensor's own."""
    shape, strides = x.shape, x.stride()
    return tuple(sorted(range(x.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


def _transpose(source: str, result: str, order: Shape) -> Node:
    return Node("Transpose", result, (source,), (result,), {"perm": list(order)})


def _between_transposes(
    blueprint: Blueprint, names: list[str], input_orders: Sequence[Shape], output_orders: Sequence[Shape]
) -> Blueprint:
    """Return the network with the axes of each input and each result in an order."""
    inputs = [f"{name} in memory" for name in names]
    results = tuple(f"result {index} in memory" for index in range(len(output_orders)))
    before = map(_transpose, inputs, names, map(_inverse, input_orders))
    after = map(_transpose, blueprint.results, results, output_orders)
    ports = tuple(Port(name, F32, None) for name in inputs)
    return blueprint._replace(inputs=ports, nodes=[*before, *blueprint.nodes, *after], results=results)
