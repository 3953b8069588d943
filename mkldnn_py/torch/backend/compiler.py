"""The ``torch.compile`` backend, and `explain`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn

from mkldnn_py.torch.backend.partitioning import SplitGraph
from mkldnn_py.values.text import table

# By the names of all versions of torch.
_RECOMPILE_LIMITS = (
    "recompile_limit",
    "accumulated_recompile_limit",
    "cache_size_limit",
    "accumulated_cache_size_limit",
)


def backend(module: fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """The backend of ``torch.compile(model, backend="mkldnn_py")``. It has no modes or options."""
    return SplitGraph(module, example_inputs).run


@dataclasses.dataclass
class BackendExplanation:
    """What the backend does with a model. It prints as two tables.

    Attributes
    ----------
    partitions : list of list of str
        The ops of each partition that runs as one native call.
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
    graphs: list[SplitGraph] = []

    def watching(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        graphs.append(SplitGraph(module, examples))
        return graphs[-1].run

    # Each backend counts as a recompile of the code, and past the limit Dynamo would not call this one.
    limits = {name: 1 << 20 for name in _RECOMPILE_LIMITS if hasattr(torch._dynamo.config, name)}
    with torch.no_grad(), torch._dynamo.config.patch(limits):
        torch.compile(model, backend=watching, dynamic=False)(*inputs, **keywords)
    found = BackendExplanation([], [])
    for name, module in model.named_modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, nn.RNNBase) and not torch._dynamo.config.allow_rnn:
            why = "torch.compile does not trace a recurrent layer, nor the function that calls one"
            found.left.append((f"{name} ({type(module).__name__})".strip(), why))
    for graph in graphs:
        found.left += graph.left
        for call, ops in graph.calls:
            if call.refusal is None:
                found.partitions.append(ops)
            else:
                found.left += [(op, call.refusal) for op in ops]
    return found
