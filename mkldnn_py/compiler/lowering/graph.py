"""Lower every node of a network."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from mkldnn_py.compiler import chains
from mkldnn_py.compiler.concatenations import Home, plan_homes
from mkldnn_py.compiler.lowering import RULES
from mkldnn_py.compiler.lowering.builder import Input, StepBuilder
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.compiler.steps import Buffer, Located, LoweredStep, PackedWeight
from mkldnn_py.errors import Error
from mkldnn_py.ir.inference import failure, forms_of
from mkldnn_py.ir.model import Node, PendingWeight
from mkldnn_py.ir.ops import PACKED
from mkldnn_py.ir.ops.operation import KNOWN, MISTAKES
from mkldnn_py.values.sizes import same
from mkldnn_py.values.views import CHANNELS_LAST, dense


def lower(rewriter: Rewriter, inputs: Sequence[str], stored: Collection[str]) -> list[LoweredStep]:
    """Return a step for each node, and then for each result. The constants that are `stored` are used by name."""
    lowering = _Lowering(rewriter, inputs, stored)
    planned = chains.planned(rewriter)
    chained = {position for chain in planned for position in chain}
    steps = [lowering.node(position, node, position in chained) for position, node in enumerate(rewriter.nodes)]
    for chain in reversed(planned):
        steps[chain.start : chain.stop] = chains.joined(steps[chain.start : chain.stop])
    return steps + [lowering.result(name, slot) for slot, name in enumerate(rewriter.results, len(inputs))]


class _Lowering:
    def __init__(self, rewriter: Rewriter, inputs: Sequence[str], stored: Collection[str]) -> None:
        self._values, self._stored, self._builder = rewriter.values, stored, StepBuilder(RULES)
        self._last_reads: dict[str, float] = {
            name: position for position, node in enumerate(rewriter.nodes) for name in node.inputs
        } | dict.fromkeys(rewriter.results, math.inf)
        self._homes, self._joined = plan_homes(rewriter)
        self._wholes: dict[str, Located] = {}
        self._located: dict[str, Located] = {}
        for slot, name in enumerate(inputs):
            self._located[name] = self._in_base(name, slot)

    def _in_base(self, name: str, base: int | str) -> Located:
        form: Any = self._values.forms[name]
        value = form if isinstance(form, KNOWN) else None
        return Located(Buffer(form.nbytes, base), dense(form.shape), form.dtype, value)

    def _weight(self, name: str) -> PackedWeight:
        x = self._values.packed[name]
        load = x.make if isinstance(x, PendingWeight) else lambda: x
        return PackedWeight(Buffer(x.desc.nbytes, name), x.shape, x.dtype, x.desc, load)

    def _find(self, name: str) -> Located:
        if name not in self._located:
            if name in self._values.packed:
                self._located[name] = self._builder.constant(self._weight(name).load().to_dense())
            elif name in self._stored:
                self._located[name] = self._in_base(name, name)
            else:
                self._located[name] = self._builder.constant(self._values.forms[name])
        return self._located[name]

    def _input(self, node: Node, position: int) -> Input:
        name = node.inputs[position]
        is_weight = position == 1 and node.op in PACKED and name in self._values.packed
        return self._weight(name) if is_weight else self._find(name) if name else None

    def _window(self, name: str, home: Home) -> Located:
        forms = self._values.forms
        if home.whole not in self._wholes:
            form = forms[home.whole]
            self._wholes[home.whole] = self._builder.new(dense(form.shape, CHANNELS_LAST), form.dtype)
            self._wholes[home.whole].buffer.is_shared = True
        whole, shape = self._wholes[home.whole], forms[name].shape
        return whole.seen_as(whole.view.window((0, home.first_channel, *[0] * len(shape[2:])), shape))

    def node(self, position: int, node: Node, is_chained: bool) -> LoweredStep:
        builder, first = self._builder, node.outputs[0]
        builder.is_chained = is_chained
        builder.position, builder.step = position, (step := LoweredStep(node))
        given = [self._input(node, k) for k in range(len(node.inputs))]
        wanted = node.outputs[: 1 + max(k for k, name in enumerate(node.outputs) if name and name in self._last_reads)]
        builder.home = home = self._window(first, self._homes[first]) if first in self._homes else None
        results = (
            [self._window(first, self._joined[first])]
            if first in self._joined
            else self._by_rule(node, given, len(wanted))
        )
        if home is not None and not (
            results[0].buffer is home.buffer
            and same(results[0].view.offset, home.view.offset)
            and results[0].view.lies_like(home.view)
        ):
            builder.copy(results[0], home)
        for name, result in zip(wanted, results, strict=False):
            self._located[name] = result
            result.buffer.read_until = max(result.buffer.read_until, self._last_reads.get(name, -1) if name else -1)
        step.source, step.result = given[0] if isinstance(given[0], Located) else None, results[0]
        return step

    def _by_rule(self, node: Node, given: list[Input], count: int) -> Sequence[Located]:
        known = self._values.forms
        inputs = [known[name] if name else None for name in node.inputs]
        try:
            forms = (
                [known[name] for name in node.outputs]
                if all(node.outputs)
                else forms_of(node.op, inputs, node.attributes)
            )
            return self._builder.lower(node.op, given, node.attributes, forms[:count])
        except Error:
            raise
        except MISTAKES as error:
            raise failure(node, inputs, error) from None

    def result(self, name: str, slot: int) -> LoweredStep:
        """Let a result be made in the caller's array, or else copy it there."""
        x = self._find(name)
        self._builder.step = step = LoweredStep(Node("Output", name, (name,), (), {}), source=x)
        step.result = target = Located(Buffer(x.size * x.dtype.itemsize, slot), dense(x.shape), x.dtype)
        if x.buffer.is_temporary and x.fills_buffer and x.view.lies_like(target.view) and x.buffer.filling is None:
            x.buffer.inside = target.buffer
        else:
            self._builder.copy(x, target)
        return step
