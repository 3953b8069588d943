"""Round the matrices and the tables of a network to 8 or 4 bits, in blocks."""

from collections.abc import Collection

import numpy as np

from mkldnn_py.compiler.passes.blocked_layers import Placed
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.compiler.passes.tables import table_of
from mkldnn_py.compiler.recipes import Recipe
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Node
from mkldnn_py.values import blocked
from mkldnn_py.values.dtypes import Array

_MOST_ERROR = 0.1  # of a matrix in 4 bits. One of normal numbers has 0.08.
_SHORT_TABLE = 4096  # rows; it holds positions or kinds, and every call reads it
_MULTIPLYING = ("Conv", "ConvTranspose", "Linear", "Recur")


def require_finite(name: str, values: Array) -> None:
    """Raise unless a weight can be quantized."""
    if not np.isfinite([values.min(), values.max()]).all():
        raise ArgumentError(f"tensor {name!r} holds NaN or infinity; name its layer in keep_float")


def _heads(rewriter: Rewriter) -> set[str]:
    """Return the weights of the last layers, whose errors nothing evens out."""
    last, found = set(rewriter.results), set()
    for node in reversed(rewriter.nodes):
        if not last.isdisjoint(node.outputs):
            if node.op == "Linear":
                found.add(node.inputs[1])
            elif node.op not in _MULTIPLYING and "Normalization" not in node.op and node.op != "Split":
                last.update(filter(None, node.inputs))
    return found


class Blocking:
    """A rule for these `layers`, and for the tables if it `takes_tables`. In s4, sensitive matrices get 8 bits."""

    def __init__(self, rewriter: Rewriter, recipe: Recipe, layers: Collection[str], takes_tables: bool) -> None:
        self._recipe, self._layers, self._takes_tables = recipe, layers, takes_tables
        self._placed: dict[str, Placed] = {}
        known = rewriter.values.known
        tables = set(filter(None, (table_of(node, known) for node in rewriter.nodes)))
        weights = {node.outputs[0]: node.inputs[1] for node in rewriter.nodes if node.op == "Linear"}
        self._sensitive = {name for name in tables if len(known[name]) < _SHORT_TABLE}
        self._sensitive |= {weights[result] for result in recipe.in_bytes if result in weights}
        if len(weights) > 1:
            self._sensitive |= _heads(rewriter)

    def __call__(self, rewriter: Rewriter, node: Node) -> list[Node] | None:
        if node.outputs[0] in self._layers:
            return [self._matrix(rewriter, node.inputs[1]).layer(node, node.input(2), rounds=True)]
        table = table_of(node, rewriter.values.known)
        if table and self._takes_tables and node.outputs[0] not in self._recipe.kept:
            return [self._matrix(rewriter, table).rows(node, node.inputs[1])]
        return None

    def _matrix(self, rewriter: Rewriter, name: str) -> Placed:
        if name not in self._placed:
            require_finite(name, values := rewriter.values.known[name])
            matrix, error = blocked.quantized(values, 8 if self._recipe.dtype == "s8" or name in self._sensitive else 4)
            if matrix.bits == 4 and error > _MOST_ERROR:
                matrix = blocked.quantized(values, 8)[0]
            self._placed[name] = Placed(rewriter, name, matrix)
        return self._placed[name]
