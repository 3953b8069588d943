"""Partition a functional ATen graph, and choose the partitions that oneDNN will run."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from mkldnn_py.errors import Error
from mkldnn_py.graph import CompiledPartition, Graph, LogicalTensor, Partition, logical
from mkldnn_py.torch.backend import lowering, merging, partition_check
from mkldnn_py.torch.backend.lowering import Lowering, Unmapped
from mkldnn_py.torch.backend.schedule import PartitionCall, Schedule

# A partition of one op is worth leaving torch for only if it is one of these.
_COSTLY = {
    "conv",
    "conv_transpose",
    "matmul",
    "max_pool",
    "avg_pool",
    "softmax",
    "log_softmax",
    "layer_norm",
    "group_norm",
}


class PartitionedGraph:
    """The steps for one graph, one set of input shapes and one set of weights.

    Building it runs the graph in torch. A partition whose result is not torch's is not taken.
    """

    def __init__(self, module: fx.GraphModule, inputs: list[torch.Tensor], constant: list[bool]) -> None:
        lowering.simplify(module.graph)
        self._module, self._nodes = module, list(module.graph.nodes)
        self._placeholders = [node for node in self._nodes if node.op == "placeholder"]
        self.left: dict[fx.Node, str] = {}
        self.calls: list[PartitionCall] = []
        self._tensors: dict[fx.Node, LogicalTensor] = {}
        self._members: dict[str, list[fx.Node]] = {}  # the nodes that the ops of each name stand for
        weights = {node: value for node, value, flag in zip(self._placeholders, inputs, constant, strict=True) if flag}
        partitions = self._partition(weights)
        with torch.random.fork_rng(devices=[]):
            self._choose(partitions, self._reference(inputs))
        self.run = Schedule(module.graph, self.calls, self._strides)
        self.left = {node: reason for node, reason in self.left.items() if node in self.run.in_torch}

    def _partition(self, weights: Mapping[fx.Node, torch.Tensor]) -> list[Partition]:
        graph, tensors = Graph(), self._tensors

        def tensor_of(node: fx.Node) -> LogicalTensor:
            if node not in tensors:  # a weight is copied only if a mapped op reads it
                tensors[node] = graph.constant(weights[node]) if node in weights else graph.input(_described(node))
            return tensors[node]

        for nodes, lower in merging.find_runs(self._module.graph, weights):
            node = nodes[-1]
            self._members[node.name] = nodes
            try:
                tensors[node] = lower(Lowering(graph, tensor_of, node.name))
            except (Unmapped, Error) as reason:
                read = [source for member in nodes for source in member.all_input_nodes if source not in nodes]
                sources = [tensors[source] for source in read if source.op == "call_function"]
                shape = node.meta["val"].shape if lowering.is_float(node) else ()
                tensors[node] = graph.wildcard(node.name, sources, shape, name=node.name, reason=str(reason))
                self.left |= dict.fromkeys(nodes, str(reason))
        results = [node for node in self._nodes if node.op == "call_function" and not node.users]
        results += [node for node in self._nodes[-1].all_input_nodes if node.op == "call_function"]
        graph.output(*(tensors[node] for node in results))
        return list(graph.partition()) if results else []

    def _reference(self, inputs: list[torch.Tensor]) -> dict[fx.Node, Any]:
        """Return the value of every node, from torch."""
        values: dict[fx.Node, Any] = dict(zip(self._placeholders, inputs, strict=True))
        for node in self._nodes[len(values) : -1]:
            values[node] = lowering.run(node, values)
        return values

    def _choose(self, partitions: list[Partition], reference: dict[fx.Node, Any]) -> None:
        """Take what partitions can be taken. If one fails late, those that fed it must give torch's strides instead."""
        self._by_id = {tensor.id: node for node, tensor in self._tensors.items()}
        members = {part: sorted({node for op in part.ops for node in self._members[op.name]}) for part in partitions}
        for part, nodes in list(members.items()):
            if reason := self._obstacle(part, nodes):
                self.left |= {node: self.left.get(node, reason) for node in members.pop(part)}
        while failed := self._compile(members, reference):
            self.left |= dict.fromkeys(members.pop(failed[0]), failed[1])

    def _obstacle(self, partition: Partition, nodes: list[fx.Node]) -> str | None:
        if not partition.supported:
            return partition.reason
        if len(nodes) == 1 and not any(op.kind in _COSTLY for op in partition.ops):
            return "it would be a lone cheap op"
        outputs = {self._by_id.get(x.id) for x in partition.outputs}
        if None in outputs or any(x.id not in self._by_id for x in partition.inputs if not x.constant):
            return "oneDNN split it across partitions"
        readers = [(node, user) for node in nodes for user in node.users if user not in nodes]
        if any(node not in outputs or user < nodes[-1] for node, user in readers):
            return "a value inside its partition is needed outside"
        return None

    def _compile(self, members: dict[Partition, list[fx.Node]], reference: dict[fx.Node, Any]) -> Any:
        """Compile and check each partition in turn. Return the first that fails and why, or None."""
        taken = {node for nodes in members.values() for node in nodes}
        layouts: dict[fx.Node, LogicalTensor] = {}
        self.calls = []
        self._strides: dict[fx.Node, tuple[int, ...]] = {}
        for partition, nodes in members.items():
            inputs = [self._by_id[x.id] for x in partition.inputs if not x.constant]
            outputs = [self._by_id[x.id] for x in partition.outputs]
            leaving = [node for node in outputs if not taken.issuperset(node.users)]
            ports = [layouts.get(node) or self._as_in_torch(node, reference) for node in (*inputs, *leaving)]
            try:
                call = PartitionCall(CompiledPartition(partition, ports), nodes, inputs, outputs)
                if fault := partition_check.fault(call, leaving, reference):
                    return partition, fault
            except Error as error:
                return partition, str(error)
            layouts |= zip(outputs, call.kernel.outputs, strict=True)
            self._strides |= {node: reference[node].stride() for node in leaving}
            self.calls.append(call)
        return None

    def _as_in_torch(self, node: fx.Node, reference: dict[fx.Node, Any]) -> LogicalTensor:
        value = reference[node]
        return self._tensors[node].with_layout(strides=logical.dense_strides(value.shape, value.stride()))


def _described(node: fx.Node) -> LogicalTensor:
    value = node.meta["val"]
    return LogicalTensor(value.shape, strides=logical.dense_strides(value.shape, value.stride()))
