"""Build a graph."""

import functools
import math
import reprlib
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError, ArgumentTypeError, Error
from mkldnn_py.graph import logical
from mkldnn_py.graph.execution import Executable
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.ops import OPS
from mkldnn_py.graph.partitions import Partitioning
from mkldnn_py.onednn import _graph
from mkldnn_py.tensor import from_dense, read_values
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import FLOATS, Array, DataType


class Graph:
    """A computation for oneDNN to partition and run.

    Each op of the table is a method that takes logical tensors and attributes, and returns its output.

    Examples
    --------
    >>> g = Graph()
    >>> x = g.input((1, 8, 16, 16))
    >>> g.output(g.relu(g.conv(x, g.constant(weight), padding=1)))
    >>> [y] = g.compile()(images)
    """

    def __init__(self) -> None:
        self._inputs: list[LogicalTensor] = []
        self._outputs: list[LogicalTensor] = []
        self._ops: list[Op] = []
        self._constants: dict[int, Array] = {}
        self._tensors: dict[int, LogicalTensor] = {}

    @property
    def ops(self) -> tuple[Op, ...]:
        """The ops, in the order in which they were added."""
        return tuple(self._ops)

    def input(self, shape: Sequence[int] | LogicalTensor, dtype: object = "f32") -> LogicalTensor:
        """Add an input, of a shape and type or as a strided `LogicalTensor`."""
        tensor = shape if isinstance(shape, LogicalTensor) else LogicalTensor(shape, dtype)
        if tensor.layout != "strided" or tensor.constant or tensor.id in self._tensors:
            raise ArgumentError("Graph.input: an input must be new, strided and variable; use constant() for weights")
        self._inputs.append(tensor)
        return self._tensors.setdefault(tensor.id, tensor)

    def constant(self, value: Any) -> LogicalTensor:
        """Add a weight, which oneDNN packs once. It is copied now, so later changes to `value` have no effect.

        A quantized Tensor is followed by a ``dequantize`` op with its scales.
        """
        array, quantization = read_values(value, "Graph.constant", "value")
        tensor = LogicalTensor(array.shape, array.dtype, constant=True)
        if tensor.data_type is not DataType.undef:
            self._constants[tensor.id] = np.asarray(from_dense(array))
        self._tensors[tensor.id] = tensor
        return tensor if quantization is None else self.op("dequantize", tensor, **quantization._asdict())

    def op(self, kind: str, *inputs: LogicalTensor, name: str | None = None, **attributes: Any) -> LogicalTensor:
        """Add an op and return its output. An unknown `kind` is a wildcard with the shape of its first input."""
        self._check_own(str(kind), inputs)
        if not isinstance(kind, str) or not inputs:
            raise ArgumentTypeError("Graph.op: give the op's name, then at least one input")
        if (spec := OPS.get(kind)) is None:
            return self.wildcard(kind, inputs, inputs[0].shape, inputs[0].dtype, name=name)
        if len(inputs) not in spec.counts:
            counts = " or ".join(map(str, spec.counts)) if len(spec.counts) < 3 else f"1 to {max(spec.counts)}"
            raise ArgumentError(f"{kind}: takes {counts} inputs, not {len(inputs)}")
        try:
            form = spec.check(kind, inputs, **attributes)
        except Error:
            raise
        except TypeError as error:  # an unknown or missing attribute
            raise ArgumentTypeError(f"{kind}: {str(error).split('() ')[-1]}") from None
        output = LogicalTensor(form.shape, form.dtype or inputs[0].dtype, "strided" if kind == "reorder" else "any")
        reason = form.lacks or _obstacle(kind, inputs, output)
        return self._add(kind, name, inputs, output, attributes, reason, form.attributes)

    def wildcard(
        self,
        kind: str,
        inputs: Sequence[LogicalTensor],
        shape: Sequence[int],
        dtype: object = "f32",
        *,
        name: str | None = None,
        reason: str = "oneDNN has no such op",
    ) -> LogicalTensor:
        """Add an op that something else runs. No partition reaches across it."""
        self._check_own(kind, inputs)
        return self._add(kind, name, tuple(inputs), LogicalTensor(shape, dtype, "any"), {}, reason, {})

    def _add(
        self, kind: str, name: str | None, inputs: Any, output: LogicalTensor, given: Any, *rest: Any
    ) -> LogicalTensor:
        name = f"{kind}_{len(self._ops)}" if name is None else str(name)
        self._ops.append(Op(next(logical.ids), str(kind), name, inputs, output, MappingProxyType(given), *rest))
        return self._tensors.setdefault(output.id, output)

    def output(self, *tensors: LogicalTensor) -> None:
        """Mark results. One that is given a strided layout, with `with_layout`, is returned in it."""
        self._check_own("Graph.output", tensors)
        self._outputs += tensors

    def partition(self, policy: str = "fusion") -> Partitioning:
        """Split the graph as it is now. The ``"debug"`` policy gives each op a partition of its own."""
        if policy not in ("fusion", "debug"):
            raise ArgumentError(f"Graph.partition: policy must be 'fusion' or 'debug', not {reprlib.repr(policy)}")
        if not self._outputs:
            raise ArgumentError("Graph.partition: mark at least one result with output()")
        return Partitioning(self._ops, self._inputs, self._outputs, self._constants, policy == "fusion")

    def compile(self, policy: str = "fusion") -> Executable:
        """Partition and compile the graph. An op that oneDNN cannot run is an error that names it."""
        return Executable(self.partition(policy))

    def _check_own(self, op: str, tensors: Sequence[object]) -> None:
        for tensor in tensors:
            if not isinstance(tensor, LogicalTensor):
                raise ArgumentTypeError(f"{op}: got a {type(tensor).__name__}; wrap arrays with input() or constant()")
            if tensor.id not in self._tensors:
                raise ArgumentError(f"{op}: tensor {tensor.id} is not from this graph")

    def __getattr__(self, kind: str) -> Callable[..., LogicalTensor]:
        if kind not in OPS:
            raise AttributeError(f"Graph has no op {reprlib.repr(kind)}; its ops are {', '.join(sorted(OPS))}")
        return functools.partial(self.op, kind)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *OPS]


def _obstacle(kind: str, inputs: Sequence[LogicalTensor], output: LogicalTensor) -> str | None:
    """Return why an op of the table cannot be given to oneDNN with these tensors."""
    if OPS[kind].kind not in _graph.KINDS:
        return "this version of oneDNN has no such op"
    for tensor in (*inputs, output):
        if tensor.data_type is DataType.undef:
            return f"oneDNN has no {tensor.dtype}"
        if not 0 < math.prod(tensor.shape) * tensor.dtype.itemsize <= limits.SAMPLE_BYTES or len(tensor.shape) > 6:
            return f"oneDNN cannot be trusted with the shape {tensor.shape}"
    if kind != "dequantize" and any(x.data_type not in FLOATS or x.dtype != inputs[0].dtype for x in inputs):
        return "its inputs must be floats of one type"
    return None
