"""Let a network read its embedding tables from another compiled file, which has them already."""

from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.artifact import Artifact
from mkldnn_py.compiler.passes.tables import table_of
from mkldnn_py.ir import borrowing, stored
from mkldnn_py.ir.model import Blueprint, Node, pruned


class SharedConstants(NamedTuple):
    """For the results of some Gathers, those of the Gathers in another model that read an equal table."""

    path: str  # of that model's compiled file
    results: dict[str, str]

    @classmethod
    def between(cls, borrower: Blueprint, lender: Blueprint, path: str) -> "SharedConstants":
        """Compare two models as they were read."""
        ours, theirs = (
            {node.outputs[0]: each.constants[name] for node in each.nodes if (name := table_of(node, each.constants))}
            for each in (borrower, lender)
        )
        return cls(path, {a: b for a in ours for b in theirs if np.array_equal(ours[a], theirs[b])})

    def taken_by(self, blueprint: Blueprint) -> tuple[Blueprint, dict[str, Any]]:
        """Return a network that reads those tables as the lender does, and the extension that says so."""
        lender = stored.read(artifact := Artifact(self.path))
        makers, names = {node.outputs[0]: node for node in lender.nodes}, dict[str, str]()

        def replaced(node: Node) -> Node:
            if node.outputs[0] not in self.results:
                return node
            theirs = makers[self.results[node.outputs[0]]]
            inputs = [f"{name}~borrowed" for name in theirs.inputs]
            inputs[theirs.op == "Gather"] = node.inputs[node.op == "Gather"]  # the indices
            names.update({new: old for new, old in zip(inputs, theirs.inputs, strict=True) if new not in node.inputs})
            return theirs._replace(name=node.name, inputs=tuple(inputs), outputs=node.outputs)

        nodes = list(map(replaced, blueprint.nodes))
        constants = blueprint.constants | {new: lender.constants[old] for new, old in names.items()}
        return pruned(blueprint._replace(nodes=nodes, constants=constants)), borrowing.to_json(artifact, names)
