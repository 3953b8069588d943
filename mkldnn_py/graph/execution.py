"""Compile partitions and run them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py import _runtime, cache
from mkldnn_py.dtypes import Array
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, Error, UnsupportedError
from mkldnn_py.graph import logical
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.partitions import Partition, Partitioning
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import read_values

_MAX_THREAD_COUNTS = 16  # that one graph keeps kernels for


class Opaque(NamedTuple):
    """A value in a layout that only the next partition can read."""

    tensor: LogicalTensor
    data: Array


class CompiledPartition:
    """The kernels of one partition, for the current thread count.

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
        try:
            ports = [logical.renamed(inputs[key], port) for port, key in partition.ports]
            self._kernel = partition.handle.compile(ports, outputs)
            self.outputs = tuple(map(_chosen, outputs, self._kernel.outputs()))
        except MemoryError:
            raise
        except (Error, RuntimeError, ValueError, IndexError) as error:  # the last three come from C++
            raise UnsupportedError(f"oneDNN cannot run the partition of {partition} here: {error}") from None
        self.inputs = tuple(x for x in inputs.values() if not x.constant)
        self._partition = partition

    def __call__(self, *values: Any) -> list[Any]:
        """Run on an array, Tensor or `Opaque` for each of `inputs`. Return an array or `Opaque` for each output."""
        _check_count(self.inputs, values)
        buffers = {x.id: _bytes_of(x, value) for x, value in zip(self.inputs, values, strict=True)}
        buffers |= self._partition.constants
        results = self._kernel.execute([buffers[key] for _, key in self._partition.ports])
        pairs = zip(self.outputs, results, strict=True)
        return [Opaque(x, data) if x.layout == "opaque" else logical.view(data, x) for x, data in pairs]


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


def _bytes_of(tensor: LogicalTensor, value: Any) -> Array:
    """Return `value` in the layout of `tensor`, in place if it is in it already."""
    if tensor.layout == "strided" and not isinstance(value, Opaque):
        return contiguous(_checked(tensor, value).transpose(logical.memory_order(tensor.strides or ())))
    if not isinstance(value, Opaque) or not tensor.same_layout(value.tensor):
        raise ArgumentError(f"input %{tensor.id} must come in the {tensor.layout} layout that it was compiled for")
    return value.data


class Executable:
    """A compiled graph. Call it with a value for each input; it returns a list with an array for each output."""

    def __init__(self, partitions: Partitioning) -> None:
        self.partitions = partitions
        self._token, self._share = next(logical.ids), cache.Share(_MAX_THREAD_COUNTS)
        self._steps()

    @property
    def compiled(self) -> list[CompiledPartition]:
        """Each partition as it runs, with the layouts that oneDNN chose."""
        return [step for step, _ in self._steps()]

    def _steps(self) -> list[tuple[CompiledPartition, list[int]]]:
        """Return each partition, and the values that are dead after it."""
        key = ("graph", self._token, _runtime.thread_count())
        steps: list[tuple[CompiledPartition, list[int]]] | None = cache.shared.get(key)
        if steps is not None:
            return steps
        parts = self.partitions
        layouts = {x.id: x if x.layout == "strided" else x.with_layout() for x in (*parts.outputs, *parts.inputs)}
        steps = []
        last_uses: dict[int, list[int]] = {}
        for partition in parts:
            ports = [layouts[x.id] for x in (*partition.inputs, *partition.outputs) if x.id in layouts]
            steps.append((compiled := CompiledPartition(partition, ports), []))
            layouts |= {x.id: x for x in compiled.outputs}
            last_uses |= {x.id: steps[-1][1] for x in compiled.inputs}
        for name in last_uses.keys() - {x.id for x in parts.outputs}:
            last_uses[name].append(name)
        return self._share.put(key, steps)

    def __call__(self, *inputs: Any) -> list[Array]:
        parts = self.partitions
        _check_count(parts.inputs, inputs)
        given = {x.id: _checked(x, value) for x, value in zip(parts.inputs, inputs, strict=True)} | parts.constants
        values: dict[int, Any] = dict(given)
        for step, dead in self._steps():
            values |= zip([x.id for x in step.outputs], step(*[values[x.id] for x in step.inputs]), strict=True)
            for key in dead:
                del values[key]
        return [np.array(values[x.id]) if x.id in given else values[x.id] for x in parts.outputs]
