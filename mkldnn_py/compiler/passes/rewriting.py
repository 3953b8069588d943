"""What passes share: who makes and who reads each value."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mkldnn_py.ir.inference import Values
from mkldnn_py.ir.model import Blueprint, Node, count_readers, needed, pruned
from mkldnn_py.ir.ops.operation import Known
from mkldnn_py.ir.ops.reductions import reduced_axes
from mkldnn_py.values.dtypes import Array


class Rewriter:
    """The nodes of a network, while rules replace them one at a time.

    A rule replaces only the last node of what it recognises. The others stay for as long as anything reads them.
    """

    def __init__(
        self, nodes: Sequence[Node], results: Sequence[str], values: Values, taken: Iterable[str] = ()
    ) -> None:
        self.nodes, self.results, self.values = needed(nodes, results), tuple(results), values
        self._taken = {*taken, *values.forms, *(name for node in nodes for name in node.outputs)}
        self._numbers = itertools.count()
        self._makers: dict[str, Node] = {}
        self._derived: dict[tuple[str, str], str] = {}
        self.readers: collections.Counter[str] = collections.Counter()

    def rewrite(self, rule: "Callable[[Rewriter, Node], Sequence[Node] | str | None]") -> None:
        """Offer each node to `rule`. It may return nodes to replace it, or a value that equals its result."""
        self.readers = count_readers(self.nodes, self.results)
        aliases: dict[str, str] = {}
        self._makers, rewritten = {}, []
        for node in self.nodes:
            if aliases:
                node = node._replace(inputs=tuple([aliases.get(name, name) for name in node.inputs]))
            replacement = rule(self, node)
            if isinstance(replacement, str):
                aliases[node.outputs[0]] = replacement
                self.readers[replacement] += self.readers[node.outputs[0]] - 1
                continue
            for new in (node,) if replacement is None else replacement:
                self._makers.update((name, new) for name in new.outputs if name)
                rewritten.append(new)
        self.results = tuple(aliases.get(name, name) for name in self.results)
        self.nodes = needed(rewritten, self.results)

    def forget_unread(self) -> None:
        """Free the constants that no node reads any longer."""
        self.readers = count_readers(self.nodes, self.results)
        self._derived.clear()
        for name in [name for name in self.values.known if not self.readers[name]]:
            self.forget(name)

    def forget(self, name: str) -> None:
        """Free a constant."""
        del self.values.known[name], self.values.forms[name]

    def maker(self, name: str, *ops: str) -> Node | None:
        """Return the node whose first result is `name`, if it is one of `ops`."""
        node = self._makers.get(name)
        return node if node is not None and node.op in ops and node.outputs[0] == name else None

    def any_maker(self, name: str, op: str) -> Node | None:
        """Return the node that has `name` among its results, if it is an `op`."""
        node = self._makers.get(name)
        return node if node is not None and node.op == op else None

    def private_maker(self, name: str, *ops: str) -> Node | None:
        """Return the `maker` of a value that has one reader, and is no output."""
        return self.maker(name, *ops) if self.readers[name] == 1 else None

    def activation_input(self, name: str, function: str) -> tuple[str, float, float] | None:
        """Return the input, alpha and beta of the activation `function`, if that makes `name`."""
        node = self.maker(name, "Activation")
        if node is None or node.attributes["function"] != function:
            return None
        return node.inputs[0], node.attributes.get("alpha", 0.0), node.attributes.get("beta", 0.0)

    def reduction_input(self, name: str, op: str) -> tuple[str, list[int]] | None:
        """Return the input and the axes of the reduction `op`, if that makes `name` and keeps its axes."""
        node = self.maker(name, op)
        if node is None or not node.attributes.get("keepdims", 1) or node.input(1) not in self.values.known:
            return None
        rank, axes = self.values.forms[node.inputs[0]].ndim, self.values.known[node.inputs[1]]
        return node.inputs[0], sorted(reduced_axes(rank, axes, node.attributes.get("noop_with_empty_axes", 0)))

    def number(self, name: str) -> float | None:
        """Return the value of a constant that is a single float."""
        value = self.values.known.get(name)
        return float(value.item()) if value is not None and value.size == 1 and value.dtype.kind == "f" else None

    def new_name(self, like: str) -> str:
        """Return a name that no value has."""
        name = next(name for number in self._numbers if (name := f"{like}~{number}") not in self._taken)
        self._taken.add(name)
        return name

    def new_constant(self, like: str, value: Known) -> str:
        """Add a constant, and return its name."""
        self.values.learn(name := self.new_name(like), value)
        return name

    def make(self, nodes: list[Node], origin: Node, op: str, *inputs: str, **attributes: Any) -> str:
        """Return the result of a new node, whose inputs have forms. Append it to `nodes`, unless it is folded."""
        node = Node(op, origin.name, inputs, (self.new_name(origin.outputs[0]),), attributes)
        if not self.values.infer(node):
            nodes.append(node)
        return node.outputs[0]

    def derived(self, name: str, how: str, make: Callable[[Array], Array]) -> str:
        """Return the name of what `make` gives for a constant, which all that ask for it in this way share."""
        if (name, how) not in self._derived:
            self._derived[name, how] = self.new_constant(name, make(self.values.known[name]))
        return self._derived[name, how]

    def transposed(self, name: str) -> str:
        """Return the name of a constant's transpose."""
        return self.derived(name, "transposed", lambda values: values.T)


def rewriter_for(blueprint: Blueprint) -> Rewriter:
    """Return a network's nodes for rules that need no shapes."""
    return Rewriter(blueprint.nodes, blueprint.results, Values(blueprint), [port.name for port in blueprint.inputs])


def rewritten(blueprint: Blueprint, rewriter: Rewriter) -> Blueprint:
    """Return a network as the rules have left its `rewriter`."""
    constants: Any = rewriter.values.known | rewriter.values.packed
    return pruned(blueprint._replace(nodes=rewriter.nodes, results=rewriter.results, constants=constants))


def either_order(node: Node) -> list[tuple[str, str]]:
    """Return the two inputs of a node whose op commutes, in both orders."""
    first, second = node.inputs
    return [(first, second), (second, first)]
