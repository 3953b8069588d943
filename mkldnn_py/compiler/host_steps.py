"""`HostStep`: an op that runs as its meaning in NumPy, between the engine's steps."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import stored
from mkldnn_py.ir.inference import evaluate, failure, forms_of
from mkldnn_py.ir.model import Node, element_type
from mkldnn_py.ir.ops import MULTIPLYING
from mkldnn_py.ir.ops.operation import MISTAKES, require
from mkldnn_py.values.dtypes import Array


class HostStep(NamedTuple):
    """It is called with the bytes of its results and of the inputs that are present, and then with their views.

    A view is an offset, the sizes and the strides, counted in elements.
    """

    node: Node  # whose name is how errors speak of it, and whose inputs only say which are present
    arrays: Sequence[tuple[np.dtype[Any], int]]  # the type and the rank of each

    def to_json(self) -> dict[str, Any]:
        """Return it as a listing holds it."""
        node = stored.node_to_json(self.node)
        node[4] = {name: list(value) if isinstance(value, tuple) else value for name, value in node[4].items()}
        node[2:4] = map(list, node[2:4])
        return {"node": node, "arrays": [[dtype.name, rank] for dtype, rank in self.arrays]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "HostStep":
        """Check one."""
        node = stored.node_from_json(data["node"])
        arrays = [(element_type(name), rank) for name, rank in data["arrays"]]
        if len(arrays) != len(node.outputs) + sum(map(bool, node.inputs)):
            raise ArgumentError(f"{node.name} needs an array for each result and each input")
        return cls(node, arrays)

    def __call__(self, threads: int, *arguments: Any) -> None:
        op, name, present, outputs, attributes = self.node
        inputs: list[Array | None] = []
        try:
            arrays = iter(self._arrays(arguments))
            targets = list(itertools.islice(arrays, len(outputs)))
            inputs = [next(arrays) if is_present else None for is_present in present]
            forms = forms_of(op, inputs, attributes)[: len(targets)]
            require([form.shape for form in forms] == [x.shape for x in targets], "room for its results")
            with _blas_within(threads) if op in MULTIPLYING else contextlib.nullcontext():
                for target, result in zip(targets, evaluate(op, inputs, attributes, forms), strict=True):
                    target[...] = result
        except MISTAKES as error:
            raise failure(name, inputs, error) from None

    def _arrays(self, arguments: Sequence[Any]) -> list[Array]:
        arrays, at = [], len(self.arrays)
        for (dtype, rank), buffer in zip(self.arrays, arguments, strict=False):
            offset, *axes = arguments[at : (at := at + 1 + 2 * rank)]
            shape, strides = axes[:rank], [stride * dtype.itemsize for stride in axes[rank:]]
            if 0 in shape:
                arrays.append(np.empty(shape, dtype))
                continue
            spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
            first, last = (offset * dtype.itemsize + sum(side(span, 0) for span in spans) for side in (min, max))
            require(
                min(shape, default=1) > 0 and 0 <= first <= last <= buffer.nbytes - dtype.itemsize,
                "views inside their arrays",
            )
            arrays.append(np.ndarray(shape, dtype, buffer, offset * dtype.itemsize, strides))
        require(len(arrays) == len(self.arrays), "more arrays")
        return arrays


def _blas_within(threads: int) -> contextlib.AbstractContextManager[None]:
    from mkldnn_py.compiler import blas  # which is slow to load, and seldom needed

    return blas.at_most(threads)
