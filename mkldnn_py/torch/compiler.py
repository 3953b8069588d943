"""The ``torch.compile`` backend, and `explain`."""

import dataclasses
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from mkldnn_py import _runtime, cache
from mkldnn_py.text import table
from mkldnn_py.torch.partitioned import Program

_MAX_PROGRAMS = 16  # for one captured graph; each holds its own packed weights
_tokens = itertools.count()
_steps: Any = WeakIdKeyDictionary()


class _Weights:
    """The state of the weights that a program was built from."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._references = [weakref.ref(tensor) for tensor in tensors]
        self._storages = [tensor.untyped_storage() for tensor in tensors]  # so that no other takes their addresses
        self._marks, self._statistics = _marks(tensors), _statistics(tensors)

    def are(self, tensors: Sequence[torch.Tensor]) -> bool:
        return self._marks == _marks(tensors) and torch.equal(self._statistics, _statistics(tensors))

    def are_current(self) -> bool:
        tensors = [tensor for reference in self._references if (tensor := reference()) is not None]
        return self.are(tensors)


def _count_steps(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    """Note the steps of fused optimizers, which leave version counters alone."""
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("fused") else ():
            _steps[parameter] = _steps.get(parameter, 0) + 1


register_optimizer_step_post_hook(_count_steps)


def _marks(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    stepped = len(_steps) > 0
    return [(x.data_ptr(), x._version + (_steps.get(x, 0) if stepped else 0)) for x in tensors]


def _statistics(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the bits of the 1-D buffers: batch norm updates its statistics without touching their versions."""
    buffers = [tensor for tensor in tensors if type(tensor) is torch.Tensor and tensor.ndim == 1]
    return torch.cat([*buffers, torch.zeros(1)]).detach().view(torch.int32)


class CompiledGraph:
    """A graph that Dynamo captured. It builds a `Program` for each new set of shapes or weights."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        self._module, self._token = module, next(_tokens)
        names = [node.name for node in module.graph.nodes if node.op == "placeholder"]
        self._is_weight = [
            (type(value) is nn.Parameter or "_buffers_" in name)
            and value.dtype is torch.float32
            and not value.is_inference()
            for name, value in zip(names, examples, strict=True)
        ]
        self._enables_grad = any(
            node.target is torch._C._set_grad_enabled and node.args[0] for node in module.graph.nodes
        )
        self._keys: list[Any] = []
        self.last: Program | str = "it has not run"
        weakref.finalize(self, _forget, self._keys, 0)

    def __call__(self, *args: Any) -> Any:
        tensors = [value for value in args if isinstance(value, torch.Tensor)]
        if (torch.is_grad_enabled() or self._enables_grad) and any(tensor.requires_grad for tensor in tensors):
            self.last = program = "it needs gradients; call it under torch.no_grad()"
        elif not all(
            type(x) in (torch.Tensor, nn.Parameter) and x.is_cpu and x.layout is torch.strided for x in tensors
        ):
            self.last = program = "it has inputs that are not plain CPU tensors"
        elif torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            self.last = program = "it runs under a function transform"
        else:
            self.last = program = self._program(args)  # type: ignore[assignment]
        if isinstance(program, str):
            return self._module(*args)
        with torch.autocast("cpu", enabled=False):  # the program has autocast's casts in it
            return program(tensors)

    def _program(self, args: Sequence[Any]) -> Program | str:
        weights = list(itertools.compress(args, self._is_weight))
        forms = [(x.shape, x.stride(), x.storage_offset()) if isinstance(x, torch.Tensor) else x for x in args]
        key = ("compiled", self._token, _runtime.thread_count(), *forms, *[weight.data_ptr() for weight in weights])
        entry: tuple[Program | str, _Weights] | None = cache.shared.get(key)
        if entry is None or not entry[1].are(weights):
            for old in self._keys:
                if (stale := cache.shared.get(old)) is not None and not stale[1].are_current():
                    cache.shared.discard(old)
            entry = cache.shared.put(key, (self._build(args), _Weights(weights)))
            self._keys[:] = [*(old for old in self._keys if old != key and cache.shared.get(old)), key]
            _forget(self._keys, _MAX_PROGRAMS)
        return entry[0]

    def _build(self, args: Sequence[Any]) -> Program | str:
        from torch.fx.experimental.proxy_tensor import make_fx

        is_tensor = [isinstance(value, torch.Tensor) for value in args]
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
        with torch.autocast("cpu", enabled=False):
            return Program(traced, tensors, list(itertools.compress(self._is_weight, is_tensor)))


def _modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")


def _has_effect(node: fx.Node) -> bool:
    """Tell whether `node` writes to anything but a temporary, as some composite ops do after functionalization."""
    if node.target is torch.ops.aten.native_batch_norm.default:  # its schema does not admit to it
        return bool(node.args[5]) and node.args[3] is not None
    if not _writes(node):
        return False
    target: Any = node
    while isinstance(target, fx.Node) and (_writes(target) or getattr(target.target, "is_view", False)):
        first = target.target._schema.arguments[0]  # type: ignore[union-attr]
        target = target.args[0] if first.alias_info is not None else None
    return not isinstance(target, fx.Node) or target.op != "call_function" or target.target is operator.getitem


def _writes(node: fx.Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _forget(keys: list[Any], keep: int) -> None:
    while len(keys) > keep:
        cache.shared.discard(keys.pop(0))


def backend(module: fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """The backend of ``torch.compile(model, backend="mkldnn_py")``. It has no modes or options."""
    return CompiledGraph(module, example_inputs)


@dataclasses.dataclass
class Explanation:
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


def explain(model: Callable[..., Any], *inputs: Any, **keywords: Any) -> Explanation:
    """Run `model` once through the backend, without gradients, and tell what became of each op."""
    graphs: list[CompiledGraph] = []

    def watching(module: fx.GraphModule, examples: Sequence[Any]) -> CompiledGraph:
        graphs.append(CompiledGraph(module, examples))
        return graphs[-1]

    # Each backend counts as a recompile of the code, and past the limit Dynamo would not call this one.
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=1 << 20, accumulated_recompile_limit=1 << 20):
        torch.compile(model, backend=watching, dynamic=False)(*inputs, **keywords)
    found = Explanation([], [])
    for program in (graph.last for graph in graphs):
        if isinstance(program, str):
            found.left.append(("a whole graph", program))
        else:
            found.partitions += [[node.name for node in call.nodes] for call in program.calls]
            found.left += [(node.name, reason) for node, reason in sorted(program.left.items())]
    return found
