"""`PartitionCall`: runs one partition, as a network where it can and else in torch."""

import functools
import weakref
from collections.abc import Sequence

import torch
from torch import fx, nn

from mkldnn_py.torch.backend.draft import Draft
from mkldnn_py.torch.backend.program import PartitionProgram, Template
from mkldnn_py.torch.backend.weight_watch import Watch, is_plain, places
from mkldnn_py.values import cache

Tensors = Sequence[torch.Tensor]
_calls: "weakref.WeakSet[PartitionCall]" = weakref.WeakSet()


class PartitionCall:
    """Any number of threads may call it. Modules of one class may share a graph, so it keeps a program for each.

    Attributes
    ----------
    refusal : str or None
        Why the latest call ran in torch, if it did.
    """

    def __init__(self, draft: Draft, inputs: list[fx.Node], weights: list[fx.Node], outputs: list[fx.Node]) -> None:
        self._in_torch = _torch_function(list(draft.made), [*inputs, *weights, *draft.assumed], outputs)
        self._template = Template.of(draft, inputs, weights, outputs)
        self._assumed = tuple(draft.assumed.values())
        self._programs: dict[tuple[int, ...], tuple[Watch, PartitionProgram | None]] = {}
        self._is_new = True
        self.refusal: str | None = "it has not run"
        _calls.add(self)

    def run(self, inputs: Tensors, weights: Tensors, numbers: tuple[float, ...]) -> Tensors:
        """Return the partition's outputs."""
        found: Tensors | str
        if numbers != self._assumed:
            found = "a number differs from the one that was traced"
        elif not all(map(is_plain, inputs)):
            found = "it has inputs that are not plain CPU tensors"
        elif torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            found = "it runs under a function transform"
        elif (program := self._program(weights)) is None:
            found = "its weights have just changed"
        else:
            found = program.run(inputs, lambda: self._in_torch(*inputs, *weights, *numbers))
        self.refusal = found if isinstance(found, str) else None
        return self._in_torch(*inputs, *weights, *numbers) if isinstance(found, str) else found

    def _program(self, weights: Tensors) -> PartitionProgram | None:
        """Weights that change between all calls are not worth packing, so new ones wait for their second."""
        watch, program = self._programs.get(at := places(weights), (None, None))
        if watch is None or not watch.matches(weights):
            is_new, self._is_new = self._is_new, False
            watch, program = Watch(weights, functools.partial(self._programs.pop, at, None)), None
            self._programs[at] = watch, None
            if not is_new:
                return None
        if program is None:
            self._programs[at] = watch, (program := PartitionProgram(self._template, weights))
        return program

    def forget(self) -> None:
        """Drop every program."""
        self._programs.clear()
        self._is_new = True


def _torch_function(members: list[fx.Node], arguments: list[fx.Node], outputs: list[fx.Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in arguments}
    for node in members:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(nn.Module(), graph)


def _clear() -> None:
    for call in list(_calls):
        call.forget()


cache.on_clear.append(_clear)
