"""How oneDNN splits a graph."""

import dataclasses
import graphlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

from mkldnn_py.errors import ArgumentError, UnsupportedError
from mkldnn_py.graph import logical
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.ops import OPS
from mkldnn_py.graph.pieces import pieces
from mkldnn_py.onednn import _graph, graph_faults
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.geometry import Pairs
from mkldnn_py.values.text import printable, table

CPP_ERRORS = (RuntimeError, ValueError, IndexError)  # what the exceptions that oneDNN lets out become


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """Ops that oneDNN runs as one call, or one op that it cannot run.

    Attributes
    ----------
    ops : tuple of Op
    inputs, outputs : tuple of LogicalTensor
        Its ports, each once. Constants are among the inputs.
    reason : str or None
        Why it is not supported.
    """

    ops: tuple[Op, ...]
    inputs: tuple[LogicalTensor, ...]
    outputs: tuple[LogicalTensor, ...]
    reason: str | None
    handle: _graph.PartitionHandle | None = dataclasses.field(default=None, repr=False)
    ports: Pairs = dataclasses.field(default=(), repr=False)  # oneDNN's id and ours for each input, with repeats
    constants: Mapping[int, Array] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def supported(self) -> bool:
        """Whether oneDNN can run it."""
        return self.reason is None

    def __str__(self) -> str:
        return ", ".join(printable(op.name) for op in self.ops)


class Partitioning(Sequence[Partition]):
    """The partitions of a graph, in an order in which they can run. It prints as a table.

    Ops that no output needs are in none.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        inputs: Sequence[LogicalTensor],
        outputs: Sequence[LogicalTensor],
        constants: Mapping[int, Array],
        fuse: bool,
    ) -> None:
        self.inputs, self.outputs, self.constants = tuple(inputs), tuple(outputs), dict(constants)
        self._given = {x.id: x for x in inputs}
        needed = {tensor.id for tensor in outputs}
        for op in reversed(ops):
            needed.update(tensor.id for tensor in op.inputs if op.output.id in needed)
        ops = [op for op in ops if op.output.id in needed]
        try:
            found = [partition for piece, ends in self._pieces(ops) for partition in self._split(piece, ends, fuse)]
        except CPP_ERRORS as error:
            raise UnsupportedError(f"oneDNN cannot partition this graph: {error}") from None
        found.sort(key=lambda partition: partition.ops[-1].id)
        makers = {op.output.id: partition for partition in found for op in partition.ops}
        sources = {part: [makers[x.id] for x in part.inputs if x.id in makers] for part in found}
        try:
            self._partitions = list(graphlib.TopologicalSorter(sources).static_order())
        except graphlib.CycleError:
            raise UnsupportedError("oneDNN made partitions that depend on each other; use the debug policy") from None
        self._owners = makers

    def _pieces(self, ops: Sequence[Op]) -> Iterator[tuple[Sequence[Op], list[LogicalTensor]]]:
        """Yield each piece with those of its results that are read after it."""
        read_later = {tensor.id for tensor in self.outputs}
        for piece in reversed(list(pieces(ops))):
            yield piece, [op.output for op in piece if op.output.id in read_later]
            read_later.update(x.id for op in piece for x in op.inputs)

    def _split(self, ops: Sequence[Op], ends: list[LogicalTensor], fuse: bool) -> list[Partition]:
        graph, reasons = _graph.GraphHandle(), {}
        tensors = {x.id: self._given.get(x.id, x) for op in ops for x in op.inputs}
        tensors |= {op.output.id: op.output for op in ops}
        unfusable, made = set(graph_faults.unfusable(ops)), {op.output.id for op in ops}
        real: dict[int, int] = {}  # the ids of tensors that pass a barrier, which is a wildcard that does nothing

        def past_barrier(x: LogicalTensor) -> LogicalTensor:
            real[(twin := logical.renamed(x, next(logical.ids))).id] = x.id
            graph.add(next(logical.ids), "wildcard", [x], [twin], {})
            return twin

        for op in ops:
            inputs = [_known(tensors[x.id]) for x in op.inputs]
            inputs = [past_barrier(x) if op in unfusable and x.id in made else x for x in inputs]
            if op.wildcard or not graph.add(op.id, OPS[op.kind].kind, inputs, [_known(op.output)], op.lowered):
                reasons[op.id] = op.wildcard or "oneDNN refuses its types or attributes"
                inputs = inputs or [LogicalTensor(())]  # oneDNN's patterns read the first without looking
                graph.add(op.id, "wildcard", inputs, [_known(op.output)], {})
        for tensor in ends:
            graph.add(next(logical.ids), "end", [_known(tensor)], [], {})
        by_id, found = {op.id: op for op in ops}, []
        for handle in graph.partition(fuse):
            supported, members, ins, outs = handle.describe()
            if supported:
                ports = tuple((key, real.get(key, key)) for key in ins)
                sources = tuple(tensors[key] for key in dict.fromkeys(key for _, key in ports))
                results = tuple(tensors[key] for key in dict.fromkeys(outs))
                own = tuple(by_id.pop(key) for key in sorted(members))
                constants = {key: self.constants[key] for key in ins if key in self.constants}
                found.append(Partition(own, sources, results, None, handle, ports, constants))
        for op in by_id.values():
            reason = reasons.get(op.id, "oneDNN has no kernel for it outside a fusion")
            found.append(Partition((op,), tuple(dict.fromkeys(op.inputs)), (op.output,), reason))
        return found

    @overload
    def __getitem__(self, index: int) -> Partition: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Partition]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._partitions[index]

    def __len__(self) -> int:
        return len(self._partitions)

    def owner(self, op: Op | LogicalTensor) -> Partition:
        """Return the partition that holds an op, given as itself or as its output."""
        key = op.output.id if isinstance(op, Op) else getattr(op, "id", None)
        if key not in self._owners:
            raise ArgumentError("owner: that is not an op of this graph that an output needs")
        return self._owners[key]

    def __str__(self) -> str:
        rows = [
            (
                index,
                part.reason or "yes",
                part,
                *(" ".join(f"%{x.id}" for x in side) for side in (part.inputs, part.outputs)),
            )
            for index, part in enumerate(self)
        ]
        return table(("partition", "supported", "ops", "inputs", "outputs"), rows)

    def to_dot(self) -> str:
        """Return Graphviz source, with a box around each partition."""
        lines = ["digraph {", "  node [shape=box];"]
        lines += [f'  t{x.id} [label="input {k}", shape=oval];' for k, x in enumerate(self.inputs)]
        edges = []
        for index, partition in enumerate(self):
            lines.append(f"  subgraph cluster_{index} {{")
            lines.append(f'    label="partition {index}"; style={"solid" if partition.supported else "dashed"};')
            lines += [f"    t{op.output.id} [label={_quoted(op.name)}];" for op in partition.ops] + ["  }"]
            edges += [(x, f"t{op.output.id}") for op in partition.ops for x in op.inputs if not x.constant]
        for index, tensor in enumerate(self.outputs):
            lines.append(f'  out{index} [label="output {index}", shape=oval];')
            edges.append((tensor, f"out{index}"))
        lines += [f'  t{x.id} -> {target} [label="{"x".join(map(str, x.shape))}"];' for x, target in edges]
        return "\n".join([*lines, "}"])


def _known(tensor: LogicalTensor) -> LogicalTensor:
    """oneDNN wants every tensor strided while it partitions."""
    return tensor if tensor.layout == "strided" else tensor.with_layout()


def _quoted(text: str) -> str:
    return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
