"""The ``torch.compile`` backend, and `explain`."""

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.onednn import _runtime, cache, faults
from mkldnn_py.torch.backend import lowering
from mkldnn_py.torch.backend.partitioned import PartitionedGraph
from mkldnn_py.torch.backend.weight_watch import Watch, addresses, can_watch
from mkldnn_py.values.text import table

_MAX_PROGRAMS = 16  # for one captured graph; each holds its own packed weights
_tokens = itertools.count()


class CompiledGraph:
    """A graph that Dynamo captured. It builds a `PartitionedGraph` for each new set of shapes or weights."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        self._module, self._token = module, next(_tokens)
        names = [node.name for node in module.graph.nodes if node.op == "placeholder"]
        self._is_weight = [
            (type(value) is nn.Parameter or "_buffers_" in name) and _is_plain(value) and can_watch(value)
            for name, value in zip(names, examples, strict=True)
        ]
        self._is_input = [not flag for flag in self._is_weight]
        self._is_tensor = [isinstance(value, torch.Tensor) for value in examples]
        self._enables_grad = any(
            node.target is torch._C._set_grad_enabled and node.args[0] for node in module.graph.nodes
        )
        self._share = cache.Share(_MAX_PROGRAMS)
        self.last: PartitionedGraph | str = "it has not run"

    def __call__(self, *args: Any) -> Any:
        tensors = list(itertools.compress(args, self._is_tensor))
        inputs = list(itertools.compress(args, self._is_input))
        if (torch.is_grad_enabled() or self._enables_grad) and any(tensor.requires_grad for tensor in tensors):
            self.last = program = "it needs gradients; call it under torch.no_grad()"
        elif not all(_is_plain(value) for value in inputs if isinstance(value, torch.Tensor)):
            self.last = program = "it has inputs that are not plain CPU tensors"
        elif torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            self.last = program = "it runs under a function transform"
        else:
            self.last = program = self._program(args, inputs)  # type: ignore[assignment]
        if isinstance(program, str):
            return self._module(*args)
        with _without_autocast():  # the program has autocast's casts in it
            return program.run(tensors)

    def _program(self, args: Sequence[Any], inputs: Sequence[Any]) -> PartitionedGraph | str:
        weights = list(itertools.compress(args, self._is_weight))
        forms = [(x.shape, x.stride(), x.storage_offset()) if isinstance(x, torch.Tensor) else x for x in inputs]
        key = ("compiled", self._token, _runtime.thread_count(), *forms, at := addresses(weights))
        entry: tuple[PartitionedGraph | str, Watch] | None = cache.graphs.get(key)
        if entry is None and self._share.displaced(key) and faults.CODE_NEVER_FREED.present:
            return f"it has had over {_MAX_PROGRAMS} sets of shapes, and this oneDNN leaks when it compiles one again"
        if entry is None or not entry[1].matches(weights, at):
            self._share.discard_if(lambda old: not old[1].is_current())
            entry = self._share.put(key, (self._build(args), Watch(weights)))
        return entry[0]

    def _build(self, args: Sequence[Any]) -> PartitionedGraph | str:
        from torch.fx.experimental.proxy_tensor import make_fx

        is_tensor = self._is_tensor
        tensors = [value.detach() for value in itertools.compress(args, is_tensor)]

        def with_numbers(*given: Any) -> Any:
            rest = iter(given)
            return self._module(*[next(rest) if flag else value for flag, value in zip(is_tensor, args, strict=True)])

        before = _modes()
        try:
            traced = make_fx(torch.func.functionalize(with_numbers), tracing_mode="fake", _allow_non_fake_inputs=True)(
                *tensors
            )
        except Exception as error:  # tracing can fail in many ways, and torch can still run the graph
            return f"it cannot be traced to ATen ops ({type(error).__name__})"
        finally:
            changed = _modes() != before
            torch.set_grad_enabled(before[0])
            torch.set_autocast_enabled("cpu", before[1])
        if changed:
            return "it leaves gradient mode or autocast changed"
        if any(map(_has_effect, traced.graph.nodes)):
            return "it writes to its inputs"
        with _without_autocast():
            try:
                return PartitionedGraph(traced, tensors, list(itertools.compress(self._is_weight, is_tensor)))
            except UnsupportedError as error:
                return str(error)


def _is_plain(x: torch.Tensor) -> bool:
    return type(x) in (torch.Tensor, nn.Parameter) and x.is_cpu and x.layout is torch.strided


def _without_autocast() -> contextlib.AbstractContextManager[object]:
    return torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else contextlib.nullcontext()


def _modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")


def _has_effect(node: fx.Node) -> bool:
    """Tell whether `node` writes to anything but a temporary, as some composite ops do after functionalization."""
    if node.target is torch.ops.aten.native_batch_norm.default:  # its schema does not admit to it
        return bool(node.args[5]) and node.args[3] is not None
    if not _writes(node):
        return False
    target: Any = node
    while isinstance(target, fx.Node) and (_writes(target) or lowering.is_view(target)):
        first = target.target._schema.arguments[0]  # type: ignore[union-attr]
        target = target.args[0] if first.alias_info is not None else None
    return not isinstance(target, fx.Node) or target.op != "call_function" or target.target is operator.getitem


def _writes(node: fx.Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def backend(module: fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """The backend of ``torch.compile(model, backend="mkldnn_py")``. It has no modes or options."""
    return CompiledGraph(module, example_inputs)


@dataclasses.dataclass
class BackendExplanation:
    """What the backend does with a model. It prints as two tables.

    Attributes
    ----------
    partitions : list of list of str
        The ATen ops of each partition that runs in oneDNN.
    left : list of (str, str)
        Each op that stays in torch, and why.
    """

    partitions: list[list[str]]
    left: list[tuple[str, str]]

    def __str__(self) -> str:
        taken = table(("partition", "ops"), [(index, ", ".join(ops)) for index, ops in enumerate(self.partitions)])
        return f"{taken}\n\n{table(('left to torch', 'why'), self.left)}"


def explain(model: Callable[..., Any], *inputs: Any, **keywords: Any) -> BackendExplanation:
    """Run `model` once through the backend, without gradients, and tell what became of each op."""
    graphs: list[CompiledGraph] = []

    def watching(module: fx.GraphModule, examples: Sequence[Any]) -> CompiledGraph:
        graphs.append(CompiledGraph(module, examples))
        return graphs[-1]

    # Each backend counts as a recompile of the code, and past the limit Dynamo would not call this one.
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=1 << 20, accumulated_recompile_limit=1 << 20):
        torch.compile(model, backend=watching, dynamic=False)(*inputs, **keywords)
    found = BackendExplanation([], [])
    for program in (graph.last for graph in graphs):
        if isinstance(program, str):
            found.left.append(("a whole graph", program))
        else:
            found.partitions += [[node.name for node in call.nodes] for call in program.calls]
            found.left += [(node.name, reason) for node, reason in sorted(program.left.items())]
    return found
