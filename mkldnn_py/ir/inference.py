"""Work out the shape and type of each value, and the values that do not depend on the data."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError, OutOfRangeError
from mkldnn_py.ir.model import Blueprint, Node, count_readers
from mkldnn_py.ir.ops import OPS, windows
from mkldnn_py.ir.ops.operation import MISTAKES, phantom, require, same_form
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array


def forms_of(op: str, inputs: Sequence[Array | None], attributes: Mapping[str, Any]) -> Sequence[Array]:
    """Return phantoms of the results of an op. All but its shaping inputs may be phantoms."""
    operation = OPS[op]
    if operation.form is not None:
        return _several(operation.form(*inputs, **attributes))
    hollow = [x if x is None or k in operation.shaping else phantom(x.shape, x.dtype) for k, x in enumerate(inputs)]
    return _several(operation.meaning(*hollow, **attributes))


def evaluate(
    op: str, inputs: Sequence[Array | None], attributes: Mapping[str, Any], forms: Sequence[Array]
) -> list[Array]:
    """Return the results of an op, computed in NumPy, in the types of their `forms`."""
    if not any(form.size for form in forms):
        return list(forms)
    with np.errstate(all="ignore"):
        results = _several(OPS[op].meaning(*inputs, **attributes))
        typed = [
            np.asarray(result).astype(form.dtype, copy=False) for result, form in zip(results, forms, strict=False)
        ]
    require([result.shape for result in typed] == [form.shape for form in forms], "inputs whose shapes fit each other")
    return typed


def _several(results: Any) -> Sequence[Array]:
    return results if isinstance(results, (tuple, list)) else (results,)


def failure(node: Node, inputs: Sequence[Array | None], error: Exception) -> ArgumentError:
    """Return the error for a node that cannot work on these inputs."""
    shapes = ", ".join(f"{x.dtype.name} {list(x.shape)}" for x in inputs[:8] if x is not None)
    kind = OutOfRangeError if isinstance(error, IndexError) else ArgumentError
    return kind(f"{node} cannot take {shapes}: {error}")


class Values:
    """What is known of the values of a network, by name."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.packed = {name: value for name, value in blueprint.constants.items() if isinstance(value, Tensor)}
        self.known = {name: value for name, value in blueprint.constants.items() if not isinstance(value, Tensor)}
        self.forms = self.known | {name: phantom(value.shape, value.dtype) for name, value in self.packed.items()}
        self._growth_left = limits.FOLDED_BYTES
        self._room = limits.FOLDED_BYTES + 4 * sum(value.nbytes for value in self.known.values())  # as floats of bytes
        self._folded: dict[str, int] = {}  # the bytes of each

    def learn(self, name: str, value: Array) -> None:
        """Note the value of `name`."""
        self.forms[name] = self.known[name] = value

    def infer(self, node: Node) -> bool:
        """Note the forms of a node's results. If its inputs decide them, note their values too, and return True."""
        operation, inputs = OPS[node.op], [self.forms[name] if name else None for name in node.inputs]
        unknown = [k for k, name in enumerate(node.inputs) if name and name not in self.known]
        try:
            require(
                set(unknown).isdisjoint(operation.shaping),
                "sizes that follow from small values, within the limit of folding",
            )
            forms = forms_of(node.op, inputs, node.attributes)[: len(node.outputs)]
            require(len(forms) == len(node.outputs), f"no more than {len(forms)} outputs")
            is_known = (
                set(unknown).issubset(operation.measured)
                and _is_quick(node, forms, inputs)
                and self._affords(forms, inputs)
            )
            results = evaluate(node.op, inputs, node.attributes, forms) if is_known else forms
        except MISTAKES as error:
            raise failure(node, inputs, error) from None
        named = [(name, result) for name, result in zip(node.outputs, results, strict=True) if name]
        self.forms.update(named)
        for name, result in named if is_known else ():
            self.known[name], self._folded[name] = result, result.nbytes
            self._room -= result.nbytes
        return is_known

    def release_inputs(self, folded: Node, readers: collections.Counter[str]) -> None:
        """Take a node that was folded off the `readers` of its inputs, and forget the values that then have none."""
        readers.subtract(folded.inputs)
        for name in folded.inputs:
            if not readers[name] and name in self._folded:
                self._room += self._folded.pop(name)
                self.forms[name] = same_form(self.known.pop(name))

    def _affords(self, forms: Sequence[Array], inputs: Sequence[Array | None]) -> bool:
        """Count what results add to their largest input, so that a small file cannot ask for much memory."""
        size = sum(form.nbytes for form in forms)
        if size <= 8 * limits.SETTING_ELEMENTS:
            return True
        held = sum(x.nbytes for x in {id(x): x for x in inputs if x is not None and any(x.strides)}.values())
        growth = max(size - 2 * held, size // 64)
        if size > self._room or growth > min(self._growth_left, limits.FOLDED_VALUE_BYTES):
            return False
        self._growth_left -= growth
        return True


def _is_quick(node: Node, forms: Sequence[Array], inputs: Sequence[Any]) -> bool:
    """Each result of a window op may read its whole input."""
    return node.op not in windows.OPS or forms[0].size * inputs[0].size <= limits.FOLDED_WINDOWS


def infer_all(blueprint: Blueprint, values: Values) -> list[Node]:
    """Infer every node, given the inputs, and return those that are left to run.

    A mistake is raised only if an output depends on it: it may lie in a branch that is not taken.
    """
    failures: dict[str, ArgumentError] = {}
    left = []
    readers = count_readers(blueprint.nodes, blueprint.results)
    for written in blueprint.nodes:
        for node in _branch_taken(written, values) if written.op == "If" else (written,):
            error = next((failures[name] for name in node.inputs if name in failures), None) if failures else None
            try:
                if error is None and values.infer(node):
                    values.release_inputs(node, readers)
                elif error is None:
                    left.append(node)
            except ArgumentError as own:
                error = own
            if error is not None:
                failures.update(dict.fromkeys(filter(None, node.outputs), error))
    for name in blueprint.results:
        if name in failures:
            raise failures[name]
    return left


def _branch_taken(node: Node, values: Values) -> list[Node]:
    condition, count = values.known.get(node.inputs[0]), len(node.outputs)
    if condition is None or condition.size != 1 or len(node.inputs) != 1 + 2 * count:
        return [node]  # to fail
    chosen = node.inputs[1 : 1 + count] if condition.item() else node.inputs[1 + count :]
    return [Node("Identity", node.name, (old,), (new,), {}) for old, new in zip(chosen, node.outputs, strict=True)]
