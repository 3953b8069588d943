"""Embedding tables. One that a linear layer also multiplies by is stored once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32

_LARGE = 1 << 16  # elements


def table_of(node: Node, constants: Mapping[str, Any]) -> str | None:
    """Return the name of the large matrix of floats whose rows a node takes, if it does that."""
    is_gather = node.op == "Gather" and node.attributes.get("axis", 0) in (0, -2)
    table = constants.get(node.inputs[0]) if is_gather else None
    return (
        node.inputs[0] if table is not None and (table.ndim, table.dtype) == (2, F32) and table.size >= _LARGE else None
    )


def as_rows(node: Node, table: str) -> Node:
    """Return a Gather as the op that reads a table however it is stored."""
    return Node("Rows", node.name, (node.inputs[1], table), node.outputs, {})


def tie(rewriter: Rewriter) -> None:
    """Let the layers whose weight equals a table read that table."""
    known = rewriter.values.known
    tables = {table_of(node, known) for node in rewriter.nodes}
    tables |= {name for node in rewriter.nodes if node.op == "Rows" for name in node.inputs[1:]}
    candidates = sorted(name for name in tables if name in known)

    def are_equal(first: str, second: str) -> bool:
        a, b = known[first], known[second]
        return (a.shape, a.dtype) == (b.shape, b.dtype) and all(map(np.array_equal, a, b))

    def first_equal(name: str) -> str:
        return next((table for table in candidates if table == name or are_equal(table, name)), name)

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | None:
        if node.op not in ("Linear", "BlockedLinear", "Rows", "Gather"):
            return None
        return [node._replace(inputs=tuple(first_equal(x) if x in known else x for x in node.inputs))]

    if candidates:
        rewriter.rewrite(rule)
