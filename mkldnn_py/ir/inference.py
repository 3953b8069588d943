"""Work out the shape and type of each value, and the values that do not depend on the data."""

import collections
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError, OutOfRangeError
from mkldnn_py.ir import symbolic
from mkldnn_py.ir.model import Blueprint, Node, PendingWeight, count_readers
from mkldnn_py.ir.ops import OPS, windows
from mkldnn_py.ir.ops.operation import KNOWN, MISTAKES, Form, Formed, Known, Symbolic, require, same_form
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.sizes import are_fixed


def forms_of(op: str, inputs: Sequence[Formed | None], attributes: Mapping[str, Any]) -> Sequence[Form]:
    """Return the forms of the results of an op. Its shaping inputs must be `Known`."""
    if (form := OPS[op].form) is None:
        raise ValueError("its sizes are not known before it runs")
    return _several(form(*inputs, **attributes))


def evaluate(
    op: str, inputs: Sequence[Formed | None], attributes: Mapping[str, Any], forms: Sequence[Form]
) -> list[Array]:
    """Return the results of an op, computed in NumPy, in the types of their `forms`."""
    if not any(form.size for form in forms):
        return [np.empty(form.shape, form.dtype) for form in forms]
    with np.errstate(all="ignore"):
        results = _several(OPS[op].meaning(*inputs, **attributes))
        typed = [
            np.asarray(result).astype(form.dtype, copy=False) for result, form in zip(results, forms, strict=False)
        ]
    require([result.shape for result in typed] == [form.shape for form in forms], "inputs whose shapes fit each other")
    return typed


def _several(results: Any) -> Sequence[Any]:
    return results if isinstance(results, (tuple, list)) else (results,)


def failure(node: Node | str, inputs: Sequence[Formed | None], error: Exception) -> ArgumentError:
    """Return the error for a node that cannot work on these inputs."""
    shapes = ", ".join(f"{x.dtype.name} {list(x.shape)}" for x in inputs[:8] if x is not None)
    kind = OutOfRangeError if isinstance(error, IndexError) else ArgumentError
    return kind(f"{node} cannot take {shapes}: {error}")


class Values:
    """What is known of the values of a network, by name. The form of one that is `Known` is that value."""

    def __init__(self, blueprint: Blueprint) -> None:
        constants: dict[str, Any] = blueprint.constants
        self.packed = {name: x for name, x in constants.items() if isinstance(x, (Tensor, PendingWeight))}
        self.known: dict[str, Array] = {name: x for name, x in constants.items() if name not in self.packed}
        self.forms: dict[str, Formed] = {name: Form(x.shape, x.dtype) for name, x in self.packed.items()}
        self.forms |= self.known
        self._growth_left = limits.FOLDED_BYTES
        self._room = limits.FOLDED_BYTES + 4 * sum(value.nbytes for value in self.known.values())  # as floats of bytes
        self._folded: dict[str, int] = {}  # the bytes of each

    def learn(self, name: str, value: Formed) -> None:
        """Note the value of `name`, or its form."""
        if not isinstance(value, Form):
            self.known[name] = value = np.asarray(value)
        self.forms[name] = value

    def simplify(self, names: Iterable[str]) -> None:
        """Write the sizes of these values in the terms that the equations so far have left."""
        for name in names:
            if name and name not in self.known:
                self.learn(name, symbolic.simplest_form(self.forms[name]))

    def forms_of(self, node: Node) -> Sequence[Form]:
        """Return the forms of the results of a node whose inputs have theirs, and learn nothing."""
        inputs = [self.forms[name] if name else None for name in node.inputs]
        try:
            return forms_of(node.op, inputs, node.attributes)
        except MISTAKES as error:
            raise failure(node, inputs, error) from None

    def infer(self, node: Node) -> bool:
        """Note the forms of a node's results. If its inputs decide them, note their values too, and return True."""
        self.simplify(node.inputs)
        inputs = [self.forms[name] if name else None for name in node.inputs]
        try:
            require(
                all(x is None or isinstance(x, KNOWN) for k, x in enumerate(inputs) if k in OPS[node.op].shaping),
                "sizes that follow from small values, within the limit of folding",
            )
            forms = forms_of(node.op, inputs, node.attributes)[: len(node.outputs)]
            require(len(forms) == len(node.outputs), f"no more than {len(forms)} outputs")
            results = self._results(node, inputs, forms)
        except MISTAKES as error:
            raise failure(node, inputs, error) from None
        for name, result in zip(node.outputs, results or forms, strict=True):
            if name:
                self.learn(name, result)
            if name in self.known:
                self._folded[name] = result.nbytes
                self._room -= result.nbytes
        return results is not None

    def _results(self, node: Node, inputs: Sequence[Formed | None], forms: Sequence[Form]) -> Sequence[Known] | None:
        read = [x for k, x in enumerate(inputs) if x is not None and k not in OPS[node.op].measured]
        if node.op in ("Shape", "Size") or any(isinstance(x, Symbolic) for x in read):
            return symbolic.follow(node, inputs, forms)
        arrays = [x for x in read if isinstance(x, np.ndarray)]
        if len(arrays) < len(read) or not all(are_fixed(form.shape) for form in forms):
            return None
        is_worth_it = _is_quick(node, forms, inputs) and self._affords(forms, arrays)
        return evaluate(node.op, inputs, node.attributes, forms) if is_worth_it else None

    def release_inputs(self, folded: Node, readers: collections.Counter[str]) -> None:
        """Take a node that was folded off the `readers` of its inputs, and forget the values that then have none."""
        readers.subtract(folded.inputs)
        for name in folded.inputs:
            if not readers[name] and name in self._folded:
                self._room += self._folded.pop(name)
                self.forms[name] = same_form(self.known.pop(name))

    def _affords(self, forms: Sequence[Form], inputs: Sequence[Array]) -> bool:
        """Count what results add to their largest input, so that a small file cannot ask for much memory."""
        size = sum(form.nbytes for form in forms)
        if size <= 8 * limits.SETTING_ELEMENTS:
            return True
        held = sum(x.nbytes for x in {id(x): x for x in inputs if any(x.strides)}.values())
        growth = max(size - 2 * held, size // 64)
        if size > self._room or growth > min(self._growth_left, limits.FOLDED_VALUE_BYTES):
            return False
        self._growth_left -= growth
        return True


def _is_quick(node: Node, forms: Sequence[Form], inputs: Sequence[Any]) -> bool:
    """Each result of a window op may read its whole input."""
    return node.op not in windows.OPS or forms[0].size * inputs[0].size <= limits.FOLDED_WINDOWS


def infer_all(blueprint: Blueprint, values: Values) -> list[Node]:
    """Infer the nodes that the outputs depend on, given the inputs, and return those that are left to run.

    A branch that an If does not take is never looked at.
    """
    nodes, readers = blueprint.nodes, count_readers(blueprint.nodes, blueprint.results)
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    waiting: list[int] = []  # a heap
    seen: set[int] = set()

    def ask_for(names: Sequence[str]) -> None:
        pending = list(names)
        while pending:
            if (index := makers.get(pending.pop())) is not None and index not in seen:
                seen.add(index)
                heapq.heappush(waiting, index)
                pending += nodes[index].inputs[: 1 if nodes[index].op == "If" else None]

    ask_for(blueprint.results)
    left = []
    while waiting:
        index = waiting[0]
        taken = _branch_taken(nodes[index], values) if nodes[index].op == "If" else [nodes[index]]
        if nodes[index].op == "If":
            ask_for([name for node in taken for name in node.inputs])
        if waiting[0] < index:
            continue
        heapq.heappop(waiting)
        for node in taken:
            if values.infer(node):
                values.release_inputs(node, readers)
            else:
                left.append(node)
    return left


def _branch_taken(node: Node, values: Values) -> list[Node]:
    condition, count = values.forms[node.inputs[0]], len(node.outputs)
    if not isinstance(condition, KNOWN) or condition.size != 1 or len(node.inputs) != 1 + 2 * count:
        return [node]  # to fail
    chosen = node.inputs[1 : 1 + count] if condition.item() else node.inputs[1 + count :]
    return [Node("Identity", node.name, (old,), (new,), {}) for old, new in zip(chosen, node.outputs, strict=True)]
