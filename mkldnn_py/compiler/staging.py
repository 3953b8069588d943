"""Cut a network into stages: segments that are one program each, and what has to run between those.

That is an op whose sizes follow from its data, an If, or a loop. A segment also ends where it has computed a value that
decides a later shape, which the next one takes as a setting.
"""

import collections
import dataclasses
from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple

from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import checks
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops import OPS

# A small result of these has small inputs, so a later segment can follow them as it does arithmetic on shapes.
_KEEP_SMALL = ("Concat", "Unsqueeze", "Squeeze", "Reshape", "Add", "Sub", "Mul", "Neg")


class Stage(NamedTuple):
    """A segment has `nodes`. Any other stage has one `node`, and `reads` begin with that node's own inputs."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]
    nodes: Sequence[Node] = ()
    node: Node | None = None
    spent: tuple[str, ...] = ()  # the values that nothing reads afterwards


class Planner:
    """Plans any part of one network."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._nodes = blueprint.nodes
        self._positions = {name: index for index, node in enumerate(self._nodes) for name in node.outputs if name}

    def start_of(self, loop: Node) -> Node:
        """Return the LoopStart of a Loop."""
        start = self._nodes[self._positions[loop.inputs[0]]] if loop.inputs[0] in self._positions else loop
        if start.op != "LoopStart" or not 2 <= len(start.outputs) == max(len(start.inputs), 2) <= len(loop.inputs):
            raise ArgumentError(f"{loop} needs a start, and a result for each carried value")
        return start

    def _own_inputs(self, node: Node) -> tuple[str, ...]:
        """Those that are needed whichever branch is taken, and however many steps."""
        return node.inputs[:1] if node.op == "If" else self.start_of(node).inputs if node.op == "Loop" else node.inputs

    def _walk(
        self, names: Iterable[str], ends: Container[str], *, goes_inside: bool = False
    ) -> tuple[list[Node], list[str]]:
        """Return the nodes that lead from the `ends` to the `names`, in their order, and the ends that they read."""
        pending, found = list(names), set()
        reached: dict[str, None] = {}
        while pending:
            name = pending.pop()
            if name in ends:
                reached[name] = None
            elif (position := self._positions.get(name)) is not None and position not in found:
                found.add(position)
                pending += self._nodes[position].inputs if goes_inside else self._own_inputs(self._nodes[position])
        return [self._nodes[position] for position in sorted(found)], list(reached)

    def plan(self, targets: Sequence[str], given: Collection[str]) -> list[Stage]:
        """Return the stages that make the `targets` from the values that are `given`."""
        nodes = self._walk(targets, given)[0]
        data = _data_among(nodes, given)
        settings = _split_off_settings(nodes, data)
        reads = {id(node): self._reads(node, data) for node in nodes if is_between(node)}
        times = _times(nodes, reads, settings)
        last = max(times.values(), default=0)
        between: dict[int, list[Stage]] = collections.defaultdict(list)
        for node in filter(is_between, nodes):
            between[times[_first_output(node)] - 1].append(Stage(reads[id(node)], node.outputs, node=node))
        made_between = {name for stages in between.values() for stage in stages for name in stage.writes}
        wanted: dict[int, dict[str, None]] = collections.defaultdict(dict)

        def ask_for(names: Iterable[str]) -> None:
            for name in names:
                if name in times and name not in made_between:
                    wanted[times[name]][name] = None

        ask_for([*targets, *(name for names in reads.values() for name in names)])
        stages: list[Stage] = []
        for time in reversed(range(last + 1)):
            stages += between[time][::-1]
            if results := tuple(wanted[time]):
                ends = _Earlier(data, times, made_between, time)
                segment, inputs = self._walk(results, ends)
                stages.append(Stage(tuple(inputs), results, segment))
                ask_for(inputs)
        return _with_spent(stages[::-1], targets)

    def _reads(self, node: Node, data: Collection[str]) -> tuple[str, ...]:
        if node.op == "LoopStart":
            raise ArgumentError(f"a value of {node} is used outside its loop")
        inner = self._walk(node.inputs[1:], data, goes_inside=True)[1] if node.op in ("If", "Loop") else ()
        return (*self._own_inputs(node), *inner)


@dataclasses.dataclass
class _Earlier:
    """The values that the segment of a `time` is given."""

    data: Collection[str]
    times: dict[str, int]
    made_between: Collection[str]
    time: int

    def __contains__(self, name: object) -> bool:
        return name in self.data and (name in self.made_between or self.times.get(name, -1) < self.time)  # type: ignore[call-overload]


def is_between(node: Node) -> bool:
    """Tell whether a node is a stage of its own."""
    return node.op == "If" or OPS[node.op].form is None


def _first_output(node: Node) -> str:
    return next(filter(None, node.outputs))


def _data_among(nodes: Sequence[Node], given: Iterable[str]) -> set[str]:
    """Return the values that follow from more than sizes. Any other is made again by each segment that needs it."""
    data = set(given)
    for node in nodes:
        if is_between(node) or not data.isdisjoint(checks.read_for_values(node)):
            data.update(filter(None, node.outputs))
    return data


def _split_off_settings(nodes: Sequence[Node], data: set[str]) -> dict[int, list[str]]:
    """Return the inputs of each node, by its id, that must be settings. Between those and a shape lies no data."""
    settings: dict[int, list[str]] = {}
    deciding: set[str] = set()
    followed: set[str] = set()
    for node in reversed(nodes):
        keeps_small = node.op in _KEEP_SMALL or (node.op == "Cast" and node.attributes["to"] == "float32")
        is_followed = keeps_small and node.outputs[0] in deciding and node.outputs[0] in data
        if not is_between(node):
            settings[id(node)] = list(node.inputs if is_followed else map(node.input, OPS[node.op].shaping))
            deciding.update(settings[id(node)])
        followed.update(node.outputs if is_followed else ())
    data -= followed
    return {key: [name for name in names if name in data] for key, names in settings.items()}


def _times(nodes: Sequence[Node], reads: dict[int, tuple[str, ...]], settings: dict[int, list[str]]) -> dict[str, int]:
    """Return the first segment that can read each value. Other stages run after the segment before that."""
    times: dict[str, int] = {}
    in_segments: set[str] = set()
    for node in nodes:
        time = max([times.get(name, 0) for name in reads.get(id(node), node.inputs)], default=0)
        if is_between(node):
            time += 1
        else:
            time = max([time, *[times[name] + 1 for name in settings[id(node)] if name in in_segments]])
            in_segments.update(node.outputs)
        times.update(dict.fromkeys(filter(None, node.outputs), time))
    return times


def _with_spent(stages: list[Stage], targets: Sequence[str]) -> list[Stage]:
    last = {name: index for index, stage in enumerate(stages) for name in (*stage.writes, *stage.reads)}
    last |= dict.fromkeys(targets, -1)
    return [
        stage._replace(spent=tuple({name for name in (*stage.reads, *stage.writes) if last[name] == index}))
        for index, stage in enumerate(stages)
    ]
