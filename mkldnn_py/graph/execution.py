"""Compile partitions and run them."""

import functools
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.engine import thread_count
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, Error, UnsupportedError
from mkldnn_py.graph import logical, trust
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.own_kernels import on_own_kernels
from mkldnn_py.graph.partitions import CPP_ERRORS, Partition, Partitioning
from mkldnn_py.onednn import _graph, graph_faults
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import read_values
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import FLOATS, Array

_MAX_THREAD_COUNTS = 16  # that one graph keeps kernels for
_Run = Callable[[list[Array]], list[Array]]


class Opaque(NamedTuple):
    """A value in a layout that only the next partition can read."""

    tensor: LogicalTensor
    data: Array


class CompiledPartition:
    """The kernels of one partition, for the current thread count: oneDNN's where they are right, and else our own.

    Parameters
    ----------
    partition : Partition
    layouts : iterable of LogicalTensor
        Layouts for its ports, matched by id: pass the `outputs` of the partitions before it. Other inputs are
        as the graph declares them, or row-major; other outputs are ``any``.

    Attributes
    ----------
    inputs, outputs : tuple of LogicalTensor
        The variable inputs that a call takes, and what it returns, with their final layouts.
    """

    def __init__(self, partition: Partition, layouts: Iterable[LogicalTensor] = ()) -> None:
        if partition.handle is None:
            raise UnsupportedError(
                f"oneDNN cannot run the op {partition} ({partition.ops[0].kind}): {partition.reason}"
            )
        given = {tensor.id: tensor for tensor in layouts if not tensor.constant}
        inputs = {x.id: given.get(x.id, x) for x in partition.inputs}
        inputs = {key: x.with_layout() if x.layout == "any" else x for key, x in inputs.items()}
        outputs = [given.get(x.id, x) for x in partition.outputs]
        self.inputs = tuple(x for x in inputs.values() if not x.constant)
        self._partition = partition
        self._kernel: _graph.Kernel | None = None
        self._largest_safe: float | None = -math.inf
        if trust.is_ever_right(partition):
            self._largest_safe = trust.largest_safe_input(partition)
        if self._largest_safe != -math.inf and trust.may_compile(partition, [*inputs.values(), *outputs]):
            self._compile(inputs, outputs)
        else:
            self.outputs = tuple(x if x.layout == "strided" else x.with_layout() for x in outputs)

    def _compile(self, inputs: dict[int, LogicalTensor], outputs: list[LogicalTensor]) -> None:
        partition, asked = self._partition, [*inputs.values(), *outputs]
        assert partition.handle is not None
        forced = graph_faults.safe_layouts(partition.ops, asked)
        inner = {x.id: x for x in asked} | forced
        sources: dict[int, Array | int] = {x.id: index for index, x in enumerate(self.inputs)}
        sources |= {key: _in_layout(inner[key], values) for key, values in partition.constants.items()}
        try:
            ports = [logical.renamed(inner[key], port) for port, key in partition.ports]
            if not self.inputs:  # oneDNN 3.2 would write a result that is constant only once
                ports = list(map(logical.variable, ports))
            results = [inner[x.id] for x in outputs]
            self._kernel = partition.handle.compile(ports, results, [sources[key] for _, key in partition.ports])
            results = list(map(_chosen, results, self._kernel.outputs()))
        except MemoryError:
            raise
        except (Error, *CPP_ERRORS) as error:
            raise UnsupportedError(f"oneDNN cannot run the partition of {partition} here: {error}") from None
        pairs = zip(outputs, results, strict=True)
        self.outputs = tuple(x if x.id in forced and x.layout != "any" else result for x, result in pairs)
        own = [inner[x.id] for x in self.inputs]
        self._copies = not all(map(LogicalTensor.same_layout, (*self.inputs, *self.outputs), own + results))
        self._before, self._after = _moving(self.inputs, own), _moving(results, self.outputs)

    @functools.cached_property
    def _on_own_kernels(self) -> _Run:
        return on_own_kernels(self._partition)

    def _suits_onednn(self, buffers: list[Array]) -> bool:
        if (limit := self._largest_safe) is None:
            return True
        floats = [logical.view(data, x) for x, data in zip(self.inputs, buffers, strict=True) if x.data_type in FLOATS]
        return all(trust.largest_size(values) <= limit for values in floats)

    def _run(self, buffers: list[Array], overwrite: int | None = None) -> list[Array]:
        """Return the bytes of each output. The input at the position `overwrite` may become the only one."""
        if self._kernel is None or not self._suits_onednn(buffers):
            results = self._on_own_kernels(list(map(logical.view, buffers, self.inputs)))
            return list(map(_in_layout, self.outputs, results))
        if self._copies:
            return self._after(self._kernel.execute(None, self._before(buffers)))
        return self._kernel.execute(overwrite, buffers)

    def __call__(self, *values: Any) -> list[Any]:
        """Run on an array, Tensor or `Opaque` for each of `inputs`. Return an array or `Opaque` for each output."""
        _check_count(self.inputs, values)
        results = self._run(list(map(_bytes_of, self.inputs, values)))
        pairs = zip(self.outputs, results, strict=True)
        return [Opaque(x, data) if x.layout == "opaque" else logical.view(data, x) for x, data in pairs]


def _on_bytes(compiled: CompiledPartition, spent: Container[int]) -> _Run:
    """Return a function from the bytes of each input to those of each output, all in their compiled layouts.

    `spent` has the ids of the inputs that came from other partitions and are never read again. A residual among
    them is summed in place, which saves oneDNN a copy.
    """
    partition, kernel = compiled._partition, compiled._kernel
    overwritable = () if kernel is None else kernel.overwritable()
    allowed = {key for port, key in partition.ports if port in overwritable and key in spent}
    if partition.ops[0].kind in ("conv", "conv_transpose", "matmul"):
        for index, x in enumerate(compiled.inputs):
            readers = [op.kind for op in partition.ops for operand in op.inputs if operand.id == x.id]
            if x.id in allowed and readers == ["add"] and x.same_layout(compiled.outputs[0]):
                return functools.partial(compiled._run, overwrite=index)
    return compiled._run


def _moving(old: Sequence[LogicalTensor], new: Sequence[LogicalTensor]) -> _Run:
    """Return a function that takes bytes from one strided layout each to another, with a copy where they differ."""
    return lambda buffers: list(map(_in_layout, new, map(logical.view, buffers, old)))


def _chosen(asked: LogicalTensor, answer: tuple[Any, Any, int]) -> LogicalTensor:
    shape, layout, nbytes = answer
    if shape != (asked.shape or (1,)):
        raise UnsupportedError(f"it would give shape {shape}, not {asked.shape}")
    if isinstance(layout, int):
        return logical.opaque(asked, layout, nbytes)
    return asked.with_layout(strides=layout[: len(asked.shape)])


def _check_count(inputs: Sequence[LogicalTensor], values: Sequence[object]) -> None:
    if len(values) != len(inputs):
        raise ArgumentTypeError(f"the graph takes {len(inputs)} inputs, not {len(values)}")


def _checked(tensor: LogicalTensor, value: Any) -> Array:
    array = read_values(value, "graph", "an input")[0]
    if array.shape != tensor.shape or array.dtype != tensor.dtype:
        raise ArgumentError(
            f"input %{tensor.id} must be {tensor.shape} {tensor.dtype}, not {array.shape} {array.dtype}"
        )
    return array


def _in_layout(tensor: LogicalTensor, array: Array) -> Array:
    return contiguous(array.transpose(logical.memory_order(tensor.strides or ())))


def _bytes_of(tensor: LogicalTensor, value: Any) -> Array:
    """Return `value` in the layout of `tensor`, in place if it is in it already."""
    if tensor.layout == "strided" and not isinstance(value, Opaque):
        return _in_layout(tensor, _checked(tensor, value))
    if not isinstance(value, Opaque) or not tensor.same_layout(value.tensor):
        raise ArgumentError(f"input %{tensor.id} must come in the {tensor.layout} layout that it was compiled for")
    return value.data


class _Scheduled(NamedTuple):
    partition: CompiledPartition
    run: _Run
    dead: set[int]  # the ids that nothing reads after it


class Executable:
    """A compiled graph. Call it with a value for each input; it returns a list with an array for each output."""

    def __init__(self, partitions: Partitioning) -> None:
        self.partitions = partitions
        self._token, self._share = next(logical.ids), cache.Share(_MAX_THREAD_COUNTS)
        self._plan()

    @property
    def compiled(self) -> list[CompiledPartition]:
        """Each partition as it runs, with the layouts that oneDNN chose."""
        return [step.partition for step in self._plan()[0]]

    def _plan(self) -> tuple[list[_Scheduled], dict[int, LogicalTensor]]:
        """Return the steps for the current thread count, and the layout of each value."""
        key = ("graph", self._token, thread_count())
        plan: tuple[list[_Scheduled], dict[int, LogicalTensor]] | None = cache.graphs.get(key)
        if plan is not None:
            return plan
        parts = self.partitions
        layouts = {x.id: x if x.layout == "strided" else x.with_layout() for x in (*parts.outputs, *parts.inputs)}
        outer, last_readers = set(layouts), {x.id: partition for partition in parts for x in partition.inputs}
        steps = []
        for partition in parts:
            ports = [layouts[x.id] for x in (*partition.inputs, *partition.outputs) if x.id in layouts]
            compiled = CompiledPartition(partition, ports)
            dead = {x.id for x in compiled.inputs if last_readers[x.id] is partition} - outer
            steps.append(_Scheduled(compiled, _on_bytes(compiled, dead), dead))
            layouts |= {x.id: x for x in compiled.outputs}
        return self._share.put(key, (steps, layouts))

    def __call__(self, *inputs: Any) -> list[Array]:
        parts, (steps, layouts) = self.partitions, self._plan()
        _check_count(parts.inputs, inputs)
        given = {x.id: _checked(x, value) for x, value in zip(parts.inputs, inputs, strict=True)} | parts.constants
        raw = {x.id: _in_layout(x, given[x.id]) for x in parts.inputs}
        for partition, run, dead in steps:
            raw |= zip([x.id for x in partition.outputs], run([raw[x.id] for x in partition.inputs]), strict=True)
            for key in dead:
                del raw[key]
        return [
            np.array(given[x.id]) if x.id in given else logical.view(raw[x.id], layouts[x.id]) for x in parts.outputs
        ]
