"""Run partitions, and the ATen ops between them, in order.

A model's weights push everything else out of the CPU's caches, so each line of Python here runs cold. Whatever can
be decided beforehand is, and a value goes from one partition to the next as bare bytes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx

from mkldnn_py.graph import CompiledPartition, execution, logical
from mkldnn_py.reorder import contiguous
from mkldnn_py.torch.backend import lowering
from mkldnn_py.torch.tensors import borrow
from mkldnn_py.values.dtypes import Array

Strides = Mapping[fx.Node, tuple[int, ...]]


class PartitionCall(NamedTuple):
    """A partition, and the nodes that it stands for."""

    kernel: CompiledPartition
    nodes: list[fx.Node]
    inputs: list[fx.Node]
    outputs: list[fx.Node]


class _ScheduledCall:
    """A call, ready to run. `spent` are the values that it may overwrite."""

    def __init__(self, call: PartitionCall, made: set[fx.Node], spent: set[fx.Node], strides: Strides) -> None:
        ports = list(zip(call.inputs, call.kernel.inputs, strict=True))
        self._run = execution.on_bytes(call.kernel, {x.id for node, x in ports if node in spent})
        self._sources = [(node, None if node in made else logical.memory_order(x.strides or ())) for node, x in ports]
        self._outputs = call.outputs
        self._leaving = [
            (node, x.shape, x.dtype, [stride * x.dtype.itemsize for stride in strides[node]])
            for node, x in zip(call.outputs, call.kernel.outputs, strict=True)
            if node in strides
        ]

    def __call__(self, values: dict[fx.Node, Any], raw: dict[fx.Node, Array]) -> None:
        buffers = [
            raw[node] if order is None else contiguous(borrow(values[node]).transpose(order))
            for node, order in self._sources
        ]
        raw.update(zip(self._outputs, self._run(buffers), strict=True))
        for node, shape, dtype, strides in self._leaving:
            values[node] = torch.from_numpy(np.ndarray(shape, dtype, raw[node], 0, strides))


class Schedule:
    """The steps of a graph, with each call at the place of its last node.

    `strides` has, for each result of a call that torch reads, the very strides that torch's op gives. Later views
    depend on them, even along axes of size 1.

    Attributes
    ----------
    in_torch : set of Node
        The ops that run outside the calls. A view that only a call needed is in neither.
    """

    def __init__(self, graph: fx.Graph, calls: Sequence[PartitionCall], strides: Strides) -> None:
        *nodes, output = graph.nodes
        ending = {call.nodes[-1]: call for call in calls}
        inside = {node for call in calls for node in call.nodes}
        made = {node for call in calls for node in call.outputs}
        needed = set(output.all_input_nodes)
        self._results = output.args[0]
        self._steps: list[
            tuple[fx.Node | _ScheduledCall, list[fx.Node]]
        ] = []  # each with the values that are dead after it
        for node in reversed(nodes):
            call, unread = ending.get(node), node not in needed and lowering.is_view(node)
            if call is None and (node.op == "placeholder" or node in inside or unread):
                continue
            dead = [source for source in (call.inputs if call else node.all_input_nodes) if source not in needed]
            spent = made.intersection(dead).difference(strides)  # torch may hold views of the others
            self._steps.append((_ScheduledCall(call, made, spent, strides) if call else node, dead))
            needed.update(dead)
        self._steps.reverse()
        placeholders = [node for node in nodes if node.op == "placeholder"]
        self._inputs = [(index, node) for index, node in enumerate(placeholders) if node in needed]
        self.in_torch = {step for step, _ in self._steps if isinstance(step, fx.Node)}

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Any:
        values: dict[fx.Node, Any] = {node: inputs[index] for index, node in self._inputs}
        raw: dict[fx.Node, Array] = {}
        for step, dead in self._steps:
            if isinstance(step, _ScheduledCall):
                step(values, raw)
            else:
                values[step] = lowering.run(step, values)
            for node in dead:
                values.pop(node, None)
                raw.pop(node, None)
        return fx.node.map_arg(self._results, values.__getitem__)
