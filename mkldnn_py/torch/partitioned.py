"""Run a functional ATen graph with each supported partition as one call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from mkldnn_py.errors import Error
from mkldnn_py.graph import CompiledPartition, Graph, LogicalTensor, Partition, logical
from mkldnn_py.torch import lowering, merging, probing
from mkldnn_py.torch.lowering import Lowering, Unmapped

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


class Call(NamedTuple):
    """A partition, and the nodes that it stands for."""

    kernel: CompiledPartition
    nodes: list[fx.Node]
    inputs: list[fx.Node]
    outputs: list[fx.Node]


class Program:
    """The steps for one graph, one set of input shapes and one set of weights.

    Building it runs the graph once in torch. A partition whose result is not torch's is not taken.
    """

    def __init__(self, module: fx.GraphModule, inputs: list[torch.Tensor], constant: list[bool]) -> None:
        lowering.simplify(module.graph)
        self._module, self._nodes = module, list(module.graph.nodes)
        self._placeholders = [node for node in self._nodes if node.op == "placeholder"]
        self.left: dict[fx.Node, str] = {}
        self.calls: list[Call] = []
        self._tensors: dict[fx.Node, LogicalTensor] = {}
        self._members: dict[str, list[fx.Node]] = {}  # the nodes that the ops of each name stand for
        weights = {node: value for node, value, flag in zip(self._placeholders, inputs, constant, strict=True) if flag}
        partitions = self._partition(weights)
        with torch.random.fork_rng(devices=[]):
            self._choose(partitions, self._reference(inputs))
        self._steps = self._schedule()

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
            values[node] = self._run(node, values)
        return values

    def _run(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        if node.op == "get_attr":
            return getattr(self._module, str(node.target))
        return lowering.run(node, *fx.node.map_arg((node.args, node.kwargs), values.__getitem__))

    def _choose(self, partitions: list[Partition], reference: dict[fx.Node, Any]) -> None:
        """Take what partitions can be taken. If one fails late, those that fed it must give strided values instead."""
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
        values: dict[fx.Node, Any] = {}
        self.calls = []
        for partition, nodes in members.items():
            inputs = [self._by_id[x.id] for x in partition.inputs if not x.constant]
            outputs = [self._by_id[x.id] for x in partition.outputs]
            leaving = [node for node in outputs if not node.users or not taken.issuperset(node.users)]
            ports = [layouts.get(node) or self._as_in_torch(node, reference) for node in (*inputs, *leaving)]
            try:
                kernel = CompiledPartition(partition, ports)
                results = kernel(*[values[node] if node in values else reference[node] for node in inputs])
            except Error as error:
                return partition, str(error)
            for node, layout, result in zip(outputs, kernel.outputs, results, strict=True):
                layouts[node], values[node] = layout, result
                if layout.layout == "strided" and not probing.agree(
                    [torch.from_numpy(result)], [reference[node]], 1e-3
                ):
                    return partition, "oneDNN's result for the first input differed from torch's"
            self.calls.append(Call(kernel, nodes, inputs, outputs))
        self._strides = {node: reference[node].stride() for node in values if not taken.issuperset(node.users)}
        return None

    def _as_in_torch(self, node: fx.Node, reference: dict[fx.Node, Any]) -> LogicalTensor:
        value = reference[node]
        return self._tensors[node].with_layout(strides=logical.dense_strides(value.shape, value.stride()))

    def _schedule(self) -> list[tuple[fx.Node | Call, list[fx.Node]]]:
        """Return the steps, with each call at the place of its last node, and the values that are dead after each."""
        calls = {call.nodes[-1]: call for call in self.calls}
        inside = {node for call in self.calls for node in call.nodes}
        steps: list[tuple[fx.Node | Call, list[fx.Node]]] = []
        needed = set(self._nodes[-1].all_input_nodes)
        for node in reversed(self._nodes[len(self._placeholders) : -1]):
            if node in calls or (node not in inside and (node in needed or not lowering.is_view(node))):
                sources = calls[node].inputs if node in calls else node.all_input_nodes
                steps.append((calls.get(node, node), [source for source in sources if source not in needed]))
                needed.update(sources)
            elif node not in inside:
                del self.left[node]  # a transposed weight, which its partition reads directly
        return steps[::-1]

    def __call__(self, inputs: list[torch.Tensor]) -> Any:
        values: dict[fx.Node, Any] = dict(zip(self._placeholders, inputs, strict=True))
        for step, dead in self._steps:
            if isinstance(step, Call):
                for node, result in zip(
                    step.outputs, step.kernel(*[values[node] for node in step.inputs]), strict=True
                ):
                    values[node] = _with_strides(result, self._strides[node]) if node in self._strides else result
            else:
                values[step] = self._run(step, values)
            for node in dead:
                del values[node]
        return fx.node.map_arg(self._nodes[-1].args[0], values.__getitem__)


def _described(node: fx.Node) -> LogicalTensor:
    value = node.meta["val"]
    return LogicalTensor(value.shape, strides=logical.dense_strides(value.shape, value.stride()))


def _with_strides(array: Any, strides: tuple[int, ...]) -> torch.Tensor:
    """Return a partition's result with the very strides that torch's op gives, on which later views depend."""
    tensor = torch.from_numpy(array)
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(tensor.shape, strides)
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype).copy_(tensor)
