"""Bind a network to the shapes of its inputs: lower every node, and join the steps into one program."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

from mkldnn_py.compiler.concatenations import Home, plan_homes
from mkldnn_py.compiler.liveness import plan_workspace
from mkldnn_py.compiler.lowering import RULES
from mkldnn_py.compiler.lowering.builder import Input, StepBuilder
from mkldnn_py.compiler.passes import attention, identities, norms, post_ops, scales, softmax
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.compiler.steps import BoundStep, Buffer, Located
from mkldnn_py.engine import Program, _memory
from mkldnn_py.errors import Error, OutOfRangeError
from mkldnn_py.ir import checks
from mkldnn_py.ir.inference import Values, failure, forms_of, infer_all
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops import PACKED
from mkldnn_py.ir.ops.operation import MISTAKES, phantom
from mkldnn_py.values import cache, limits
from mkldnn_py.values.arguments import require_memory
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.views import CHANNELS_LAST, dense

_T = TypeVar("_T")


def fused_graph(blueprint: Blueprint, inputs: Mapping[str, Array], settings: set[str]) -> Rewriter:
    """Return the nodes that are left to run on inputs of these shapes, and on these values of the `settings`."""
    values = Values(blueprint)
    for name, x in inputs.items():
        values.forms[name] = phantom(x.shape, x.dtype)
        if name in settings:
            values.learn(name, x.copy())
    rewriter = Rewriter(infer_all(blueprint, values), blueprint.results, values)
    for rule in (
        identities.drop,
        scales.recognise,
        norms.recognise,
        softmax.recognise,
        attention.recognise,
        post_ops.fuse,
    ):
        rewriter.rewrite(rule)
    return rewriter


class Binding:
    """A network for one set of input shapes. It is immutable, so threads share it. `threads` is as for `Program`."""

    def __init__(self, rewriter: Rewriter, inputs: Sequence[str], threads: int | None = None) -> None:
        values = rewriter.values
        self.outputs = [phantom(values.forms[name].shape, values.forms[name].dtype) for name in rewriter.results]
        self.looks_for_nan = checks.looks_for_nan(rewriter.nodes, values.forms)
        _require_memory(max([form.nbytes for form in self.outputs], default=0))
        builder = StepBuilder(RULES)
        self.steps = [step for step in _lower(rewriter, inputs, builder) if step.actions]
        actions = [action for step in self.steps for action in step.actions]
        _require_memory(plan_workspace(actions) + sum(form.nbytes for form in self.outputs))
        calls = [(each.call, [buffer.place(offset) for buffer, offset in each.places]) for each in actions]
        self.program = Program(len(inputs) + len(self.outputs), calls, threads=threads)
        self.held_bytes = builder.held_bytes + 2000 * len(self.steps)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Return the results for contiguous inputs."""
        results = self._new_results()
        self.program.execute(*inputs, *results)
        return results

    def seconds(self, inputs: Sequence[Array]) -> list[float]:
        """Run, and return the time of each step."""
        return list(map(sum, self._by_steps(self.program.timed(*inputs, *self._new_results()))))

    def item_seconds(self, inputs: Sequence[Array]) -> list[list[list[list[float]]]]:
        """Run, and return what `Program.timed_by_items` does for each step, with its calls' phases in one list."""
        timed = self.program.timed_by_items(*inputs, *self._new_results())
        return [list(itertools.chain(*calls)) for calls in self._by_steps(timed)]

    def kernels(self) -> list[list[str]]:
        """Return the names of each step's kernels."""
        names = (action.kernel for step in self.steps for action in step.actions)
        return self._by_steps([name + variant for name, variant in zip(names, self.program.variants, strict=True)])

    def step_that_raised(self, error: OutOfRangeError) -> BoundStep:
        """Return the step that met an index that is out of range."""
        return [step for step in self.steps for _ in step.actions][error.step]

    def _new_results(self) -> list[Array]:
        return [_memory.empty(form.shape, form.dtype) for form in self.outputs]

    def _by_steps(self, for_each_action: list[_T]) -> list[list[_T]]:
        remaining = iter(for_each_action)
        return [list(itertools.islice(remaining, len(step.actions))) for step in self.steps]


class Bindings(cache.Cache):
    """The latest bindings of one network, as many as fit in a limit of bytes."""

    def __init__(self) -> None:
        super().__init__(1)

    def keep(self, key: Hashable, value: _T, held_bytes: int) -> _T:
        """Keep a binding, or something that holds one, and return it."""
        self.capacity = min(max(limits.BINDING_BYTES // (held_bytes + 1), 4), cache.kernels.capacity)
        return self.put(key, value)


def _require_memory(nbytes: int) -> None:
    require_memory(nbytes, "these inputs")


def _lower(rewriter: Rewriter, inputs: Sequence[str], builder: StepBuilder) -> list[BoundStep]:
    values, located, steps = rewriter.values, {}, []
    last_reads: dict[str, float] = {name: index for index, node in enumerate(rewriter.nodes) for name in node.inputs}
    last_reads |= dict.fromkeys(rewriter.results, math.inf)
    for slot, name in enumerate(inputs):
        if name not in values.known:
            form = values.forms[name]
            located[name] = Located(Buffer(form.nbytes, slot), dense(form.shape), form.dtype)

    def find(name: str, as_weight: bool = False) -> Any:
        if as_weight and name in values.packed:
            return values.packed[name]
        if name not in located:
            located[name] = builder.constant(
                values.packed[name].to_dense() if name in values.packed else values.known[name]
            )
        return located[name]

    homes, joined = plan_homes(rewriter)
    wholes: dict[str, Located] = {}

    def window(name: str, home: Home) -> Located:
        if home.whole not in wholes:
            form = values.forms[home.whole]
            wholes[home.whole] = builder.new(dense(form.shape, CHANNELS_LAST), form.dtype)
            wholes[home.whole].buffer.is_shared = True
        whole, shape = wholes[home.whole], values.forms[name].shape
        return whole.seen_as(whole.view.window((0, home.first_channel, *[0] * len(shape[2:])), shape))

    for builder.position, node in enumerate(rewriter.nodes):
        builder.step = step = BoundStep(node)
        given: list[Input] = [
            find(name, k == 1 and node.op in PACKED) if name else None for k, name in enumerate(node.inputs)
        ]
        wanted = node.outputs[: 1 + max(k for k, name in enumerate(node.outputs) if name and name in last_reads)]
        forms = _forms(node, values)[: len(wanted)]
        _require_memory(0 if node.op == "Expand" else max(form.nbytes for form in forms))
        first = node.outputs[0]
        builder.home = home = window(first, homes[first]) if first in homes else None
        try:
            if first in joined:
                results: Sequence[Located] = [window(first, joined[first])]
            else:
                results = builder.lower(node.op, given, node.attributes, forms)
        except Error:
            raise
        except MISTAKES as error:
            raise failure(node, [values.forms.get(name) for name in node.inputs], error) from None
        if home is not None and (
            results[0].buffer is not home.buffer
            or results[0].view.offset != home.view.offset
            or not results[0].view.lies_like(home.view)
        ):
            builder.copy(results[0], home)
        for name, result in zip(wanted, results, strict=False):
            located[name] = result
            result.buffer.read_until = max(result.buffer.read_until, last_reads.get(name, -1) if name else -1)
        step.source, step.result = given[0] if isinstance(given[0], Located) else None, results[0]
        steps.append(step)
    for slot, name in enumerate(rewriter.results, len(inputs)):
        builder.step = step = BoundStep(Node("Output", name, (name,), (), {}), source=find(name))
        step.result = _deliver(builder, find(name), slot)
        steps.append(step)
    return steps


def _forms(node: Node, values: Values) -> Sequence[Array]:
    """Return phantoms of a node's results, those without a name included."""
    if all(node.outputs):
        return [values.forms[name] for name in node.outputs]
    return forms_of(node.op, [values.forms[name] if name else None for name in node.inputs], node.attributes)


def _deliver(builder: StepBuilder, x: Located, slot: int) -> Located:
    """Let a result be made in the caller's array, or else copy it there."""
    target = Located(Buffer(x.size * x.dtype.itemsize, slot), dense(x.shape), x.dtype)
    if x.buffer.is_temporary and x.fills_buffer and x.view.lies_like(target.view):
        x.buffer.inside = target.buffer
    else:
        builder.copy(x, target)
    return target
