"""Compute what depends on constants alone, and keep one of each equal thing."""

import contextlib
from collections.abc import Callable, Hashable

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import Symbolic
from mkldnn_py.values.sizes import Unknown

_COMPARED_BYTES = 4096


def fold(rewriter: Rewriter, node: Node) -> list[Node] | str | None:
    """Replace a node by its results, if all its inputs are constant and those are within the limit of size."""
    known = rewriter.values.known
    if node.op == "Identity":
        return node.inputs[0]
    if node.op == "If" and node.inputs[0] in known and known[node.inputs[0]].size == 1:
        start = 1 if known[node.inputs[0]].item() else 1 + len(node.outputs)
        pairs = zip(node.inputs[start:], node.outputs, strict=False)
        return [Node("Identity", node.name, (old,), (new,), {}) for old, new in pairs]
    if all(name in known for name in node.inputs if name):
        with contextlib.suppress(ArgumentError):  # it may lie in a branch that is never taken
            if rewriter.values.infer(node):
                rewriter.values.release_inputs(node, rewriter.readers)
                return []
    return None


def deduplicator() -> Callable[[Rewriter, Node], list[Node] | str | None]:
    """Return a rule that makes a node, or a small constant, the first of those that equal it."""
    firsts: dict[Hashable, str] = {}

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | str | None:
        def first_equal(name: str) -> str:
            if isinstance(sizes := rewriter.values.forms.get(name), Symbolic):
                elements = tuple(id(x) if isinstance(x, Unknown) else repr(x) for x in sizes.elements.flat)
                return firsts.setdefault((sizes.dtype, sizes.shape, elements), name)
            value = rewriter.values.known.get(name)
            if value is None or value.nbytes > _COMPARED_BYTES:
                return name
            return firsts.setdefault((value.dtype, value.shape, value.tobytes()), name)

        node = node._replace(inputs=tuple(map(first_equal, node.inputs)))
        if len(node.outputs) > 1 or "band" in node.attributes:  # whose sizes have no text of their own
            return [node]
        first = firsts.setdefault((node.op, node.inputs, repr(sorted(node.attributes.items()))), node.outputs[0])
        return [node] if first == node.outputs[0] else first

    return rule
