"""Replace each run of mapped nodes in a graph that Dynamo captured by one call.

A run has no other node in its midst, so everything happens in the model's own order, writes in place included.
"""

import collections
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from mkldnn_py.torch.backend import lowering
from mkldnn_py.torch.backend.calls import PartitionCall
from mkldnn_py.torch.backend.draft import Draft, Made, Unmapped, example, hint, require_float
from mkldnn_py.torch.backend.weight_watch import is_plain

_CALLS = ("call_function", "call_method", "call_module")
# `explain` calls these by ATen's names.
_ATEN_NAMES = {
    **{f"conv{kind}{axes}d": "convolution" for kind in ("", "_transpose") for axes in (1, 2, 3)},
    **{f"{kind}_norm": f"native_{kind}_norm" for kind in ("batch", "layer", "group")},
}


class SplitGraph:
    """`run` does what the module did.

    Attributes
    ----------
    calls : list of (PartitionCall, list of str)
        Each partition, with the names of its ops.
    left : list of (str, str)
        The other ops that make tensors, each with the reason.
    """

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        self._graph = graph = fx.Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        given = dict(zip(graph.find_nodes(op="placeholder"), examples, strict=True))
        self._weights = {node for node, value in given.items() if _is_weight(node, value)}
        self._numbers = _hoisted_numbers(list(given))
        self._reasons: dict[fx.Node, str] = {}
        labels = _labels(graph)
        self.calls: list[tuple[PartitionCall, list[str]]] = []
        for draft in reversed(list(self._drafts())):  # a draft names the nodes before it, so those must still be there
            if draft.work >= lowering.WORTH_A_CALL:
                self.calls.append((self._replace(draft), [labels[node] for node in draft.made]))
            else:
                reason = "its layers are too small to gain" if draft.work else "it would be a lone cheap op"
                self._reasons |= dict.fromkeys(draft.made, reason)
        self.calls.reverse()
        self.left = [
            (labels[node], self._reasons[node])
            for node in graph.nodes
            if node in self._reasons and isinstance(example(node), (torch.Tensor, tuple, list))
        ]
        for node in given:  # Dynamo's notes refer to the weights, and torch refuses to swap a tensor that has such
            node.meta = {}
        self.run: Callable[..., Any] = fx.GraphModule(module, graph).forward if self.calls else module.forward

    def _drafts(self) -> Iterator[Draft]:
        draft = Draft(self._weights)
        for node in self._graph.nodes:
            if node.op not in _CALLS or node in self._numbers:
                continue
            try:
                self._add(draft, node)
            except Unmapped as reason:
                self._reasons[node] = str(reason)
                yield draft
                draft = Draft(self._weights)
        yield draft

    def _add(self, draft: Draft, node: fx.Node) -> None:
        if node.op == "call_module" or node.target not in lowering.RULES:
            raise Unmapped("it has no mapping")
        require_float(node)
        if example(node).requires_grad:
            raise Unmapped("it needs gradients; call it under torch.no_grad()")
        positional, named, writes = lowering.without_inplace(node)
        first = draft.made.get(node.args[0]) if node.args and isinstance(node.args[0], fx.Node) else None
        if writes and (first is None or first.is_view or first.has_views):
            raise Unmapped("it writes to a tensor that torch holds, or that has views")
        positional, named = fx.node.map_arg((positional, named), lambda source: self._numbers.get(source, source))
        try:
            value = lowering.RULES[node.target](draft, *positional, **named)
        except (TypeError, AttributeError):
            raise Unmapped("these arguments are not mapped") from None
        draft.assumed |= {source: self._numbers[source] for source in node.all_input_nodes if source in self._numbers}
        if writes and first is not None:
            first.value, draft.made[node] = value, first
            return
        draft.made[node] = Made(value, is_view=node.target in lowering.VIEWS)
        if node.target in lowering.VIEWS:
            for source in filter(draft.made.__contains__, node.all_input_nodes):
                draft.made[source].has_views = True

    def _replace(self, draft: Draft) -> PartitionCall:
        members = list(draft.made)
        read = dict.fromkeys(source for node in members for source in node.all_input_nodes if source not in draft.made)
        weights = [node for node in read if node in self._weights]
        inputs = [node for node in read if node not in self._weights and node not in draft.assumed]
        staying: set[fx.Node] = set()
        leaving: dict[Made, fx.Node] = {}
        for node in reversed(members):
            if any(user in staying or user not in draft.made for user in node.users):
                if draft.made[node].is_view:
                    staying.add(node)
                    self._reasons[node] = "it is a view"
                else:
                    leaving.setdefault(draft.made[node], node)
        call = PartitionCall(draft, inputs, weights, list(leaving.values()))
        with self._graph.inserting_before(members[0]):
            results = self._graph.call_function(call.run, (tuple(inputs), tuple(weights), tuple(draft.assumed)))
            parts = {made: self._graph.call_function(operator.getitem, (results, k)) for k, made in enumerate(leaving)}
        for node in reversed(members):
            if node not in staying:
                if node.users:
                    node.replace_all_uses_with(parts[draft.made[node]])
                self._graph.erase_node(node)
        return call


def _is_weight(node: fx.Node, value: Any) -> bool:
    """Tell whether an input is a parameter or a buffer that can be packed."""
    if (
        not (type(value) is nn.Parameter or "_buffers_" in node.name)
        or not is_plain(value)
        or value.dtype != torch.float32
    ):
        return False
    # One that another op takes is likely to be written to on every call.
    return all(
        user.target in lowering.RULES or (user.target is F.embedding and not any(user.args[3:4])) for user in node.users
    )


def _hoisted_numbers(placeholders: list[fx.Node]) -> dict[fx.Node, float]:
    """Move the nodes that read a float input to the front, and return their traced values.

    With dynamic shapes, Dynamo passes even a norm's epsilon as a tensor.
    """
    numbers = {}
    for placeholder in placeholders:
        for user in placeholder.users if all(user.target == "item" for user in placeholder.users) else ():
            if isinstance(value := hint(example(user)), float):
                placeholders[-1].append(user)
                numbers[user] = value
    return numbers


def _labels(graph: fx.Graph) -> dict[fx.Node, str]:
    """Name each call by its function, and number the repeats."""
    seen: collections.Counter[str] = collections.Counter()
    labels = {}
    for node in (node for node in graph.nodes if node.op in _CALLS):
        name = getattr(node.target, "__name__", str(node.target))
        name = _ATEN_NAMES.get(name, name)
        labels[node] = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1
    return labels
