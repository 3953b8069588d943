"""Rewrite a network so that what it appends to its caches is written in place."""

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mkldnn_py.compiler.streaming.plan import EXTENT
from mkldnn_py.ir import checks
from mkldnn_py.ir.model import Blueprint, Node

_OF_ATTENTION = {1: 4, 2: 5}  # the positions of its present keys and values, and those of their pasts


class Growth(NamedTuple):
    """How a cache is made from its past."""

    axis: int
    steps: list[Node]  # which append to it
    firsts: list[str]  # what it is in the branches that start it afresh


class CacheFinder:
    """Tells which carried values only grow."""

    def __init__(self, blueprint: Blueprint, may_start_afresh: bool) -> None:
        self._may_start_afresh, self._results = may_start_afresh, blueprint.results
        self._makers = {name: node for node in blueprint.nodes for name in node.outputs if name}
        self._ranks = {port.name: len(port.shape or ()) for port in blueprint.inputs}
        self.readers = collections.defaultdict(list)  # of each value's elements
        for node in blueprint.nodes:
            for name in checks.read_for_values(node):
                self.readers[name].append(node)

    def growth(self, past: str, result: str) -> Growth | None:
        """Return how `result` is `past` with more behind it, if it is, and nothing else reads that."""
        branches = {name: self._steps(past, name) for name in self._branches(result)}
        steps = [step for own in branches.values() for step in own]
        firsts, joins = (
            [name for name, own in branches.items() if not own],
            [own[0] for own in branches.values() if own],
        )
        is_private = past not in self._results and all(reader in joins for reader in self.readers[past])
        if not joins or not is_private or not self._ranks[past] or (firsts and not self._may_start_afresh):
            return None
        axes = {node.attributes["axis"] % self._ranks[past] if node.op == "Concat" else 2 for node in joins}
        return Growth(axes.pop(), steps, firsts) if len(axes) == 1 else None

    def _branches(self, name: str) -> Iterator[str]:
        node = self._makers.get(name)
        if node is not None and node.op == "If":
            yield from node.inputs[1 + node.outputs.index(name) :: len(node.outputs)]
        else:
            yield name

    def _steps(self, past: str, name: str) -> list[Node]:
        if (node := self._makers.get(name)) is None:
            return []
        if node.op == "ScatterElements" and node.attributes.get("appends") and len(self.readers[node.inputs[0]]) == 1:
            before = self._steps(past, node.inputs[0])
            return before and [*before, node]
        if node.op == "Attention":
            position = _OF_ATTENTION.get(node.outputs.index(name))
            return [node] if position and node.input(position) == past and not any(node.outputs[3:]) else []
        return [node] if node.op == "Concat" and len(node.inputs) == 2 and node.inputs[0] == past else []


def in_place(blueprint: Blueprint, growths: Mapping[str, Growth]) -> list[Node]:
    """Return the nodes for inputs that are the rooms of these caches."""
    changed = {step.outputs for growth in growths.values() for step in growth.steps}
    firsts = {name: past for past, growth in growths.items() for name in growth.firsts}
    pasts = {past: f"{past}~past" for past in growths}

    def appended(origin: Node, past: str, new: str, result: str, **options: int) -> Node:
        return Node("Append", origin.name, (past, EXTENT, new), (result,), {"axis": growths[past].axis, **options})

    nodes = [Node("Filled", past, (past, EXTENT), (pasts[past],), {"axis": growths[past].axis}) for past in growths]
    for node in blueprint.nodes:
        if node.outputs not in changed:
            inputs = [pasts.get(name, name) for name in node.inputs]
            for k, name in enumerate(node.inputs if node.op == "If" else ()):
                if name in firsts:
                    inputs[k] = f"{name}~first~{len(nodes)}"
                    nodes.append(appended(node, firsts[name], name, inputs[k]))
            nodes.append(node._replace(inputs=tuple(inputs)))
        elif node.op == "Concat":
            nodes.append(appended(node, *node.inputs, *node.outputs))
        elif node.op == "Attention":
            heads, wholes = node.attributes.get("kv_num_heads", 0), node.outputs[1:3]
            nodes += [
                appended(node, node.inputs[past], node.inputs[k], node.outputs[k], heads=heads)
                for k, past in _OF_ATTENTION.items()
            ]
            attributes = {**node.attributes, "outputs": 1, "queries_last": 1}
            nodes.append(
                Node(node.op, node.name, (node.inputs[0], *wholes, node.input(3)), node.outputs[:1], attributes)
            )
        else:
            nodes.append(node._replace(attributes={**node.attributes, "in_place": True}))
    return nodes
