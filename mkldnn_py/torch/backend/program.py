"""`PartitionProgram`: a partition with one set of weights, as a network that is bound to each shape of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from mkldnn_py.compiler import binding
from mkldnn_py.compiler.binding import Binding
from mkldnn_py.compiler.passes import activations, padding
from mkldnn_py.compiler.passes.rewriting import Rewriter, rewriter_for, rewritten
from mkldnn_py.compiler.steps import NUMPY
from mkldnn_py.engine import follow_torch
from mkldnn_py.errors import AllocationError, ArgumentError, Error
from mkldnn_py.ir.model import Blueprint, Node, needed
from mkldnn_py.ir.ops.operation import F32, phantom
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


class _Bound(NamedTuple):
    """The network takes and gives its values with their axes in the order of torch's memory."""

    binding: Binding
    input_orders: list[Shape]
    output_axes: list[Shape]  # from that order back to the tensor's own

    def run(self, inputs: Tensors) -> Tensors:
        follow_torch()
        arrays = [
            contiguous(borrow(x.detach()).transpose(order)) for x, order in zip(inputs, self.input_orders, strict=True)
        ]
        follow_torch()
        results = self.binding.run(arrays)
        return [torch.from_numpy(y.transpose(axes)) for y, axes in zip(results, self.output_axes, strict=True)]


class PartitionProgram:
    """It runs torch too on the first inputs of each layout, to learn the results' strides and to check their values."""

    def __init__(self, template: Template, weights: Tensors) -> None:
        self._names, self._bound = template.inputs, binding.Bindings()
        self._output_orders: dict[object, list[Shape] | str] = {}
        try:
            self._blueprint: Blueprint | str = template.blueprint(weights)
        except ArgumentError as error:
            self._blueprint = str(error)

    def run(self, inputs: Tensors, in_torch: Callable[[], Tensors]) -> Tensors | str:
        """Return the outputs, or why torch must make them."""
        key = tuple([(x.shape, x.stride()) for x in inputs])
        bound: _Bound | str | None = self._bound.get(key)
        if bound is None:
            try:
                bound = self._bind(inputs, in_torch)
            except AllocationError:
                raise
            except Error as error:
                bound = str(error)
            self._bound.keep(key, bound, 0 if isinstance(bound, str) else bound.binding.held_bytes)
        return bound if isinstance(bound, str) else bound.run(inputs)

    def _bind(self, inputs: Tensors, in_torch: Callable[[], Tensors]) -> _Bound | str:
        if isinstance(self._blueprint, str):
            return self._blueprint
        orders = list(map(_memory_order, inputs))
        stored = {
            f"{name} in memory": phantom([x.shape[axis] for axis in order], F32)
            for name, x, order in zip(self._names, inputs, orders, strict=True)
        }
        turns = list(map(_transpose, stored, self._names, map(_inverse, orders)))
        rewriter = binding.fused_graph(self._blueprint._replace(nodes=turns + self._blueprint.nodes), stored, set())
        shapes = [*(x.shape for x in inputs), *(rewriter.values.forms[name].shape for name in rewriter.results)]
        if any(0 in shape for shape in shapes):
            return "it has an empty tensor"
        # torch chooses strides by the order of the inputs' axes, and ignores those of size 1.
        layout = (*orders, *[tuple(size == 1 for size in shape) for shape in shapes])
        known, expected = self._output_orders.get(layout), None
        if known is None:
            known = list(map(_memory_order, expected := in_torch()))
        if isinstance(known, str):
            return known
        bound = _Bound(Binding(_delivering(rewriter, known), list(stored)), orders, list(map(_inverse, known)))
        for step in bound.binding.steps:
            if any(action.kernel == NUMPY for action in step.actions):
                return f"we have no native kernel for its {step.node.op} on these shapes"
        if expected is not None and not agree(list(bound.run(inputs)), list(expected), _TOLERANCE):
            self._output_orders[layout] = _DIFFERED
            return _DIFFERED
        self._output_orders[layout] = known
        return bound


def _memory_order(x: torch.Tensor) -> Shape:
    """Return the axes from the outermost in, such that dense strides in that order are a dense tensor's own."""
    shape, strides = x.shape, x.stride()
    return tuple(sorted(range(x.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


def _transpose(source: str, result: str, order: Shape) -> Node:
    return Node("Transpose", result, (source,), (result,), {"perm": list(order)})


def _delivering(rewriter: Rewriter, orders: list[Shape]) -> Rewriter:
    """Return the network with each result's axes in an order."""
    if [rewriter.values.forms[name].ndim for name in rewriter.results] != list(map(len, orders)):
        raise ArgumentError("a shape changes in place")
    turns = [
        _transpose(name, rewriter.new_name(name), order) for name, order in zip(rewriter.results, orders, strict=True)
    ]
    left = [node for node in turns if not rewriter.values.infer(node)]
    return Rewriter(rewriter.nodes + left, [node.outputs[0] for node in turns], rewriter.values)
