"""Run example inputs through a copy of a model, and see how each module is called."""

import copy
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.torch.dropin.copying import substituted
from mkldnn_py.torch.dropin.tracing import Signature, signature_of
from mkldnn_py.values.dtypes import Shape


class ModuleCall(NamedTuple):
    """One call of a module."""

    signature: Signature | None
    shape: Shape | None  # of its first argument


def run(model: nn.Module, inputs: tuple[Any, ...]) -> tuple[list[torch.Tensor], dict[str, list[ModuleCall]]]:
    """Return the output tensors, and the calls by module name. Nothing is changed, not even the random state."""
    probe = substituted(model, {})
    calls: dict[str, list[ModuleCall]] = defaultdict(list)
    for name, module in probe.named_modules():
        vars(module)["_compiled_call_impl"] = _recorder(module, calls[name])
    inputs = _pytree.tree_map(lambda x: x.detach().clone() if isinstance(x, torch.Tensor) else copy.copy(x), inputs)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs = _pytree.tree_leaves(probe(*inputs))
    return [output for output in outputs if isinstance(output, torch.Tensor)], calls


def _recorder(module: nn.Module, calls: list[ModuleCall]) -> Any:
    """Watch without a hook, which would count as a customisation."""

    def call(*args: Any, **kwargs: Any) -> Any:
        first = next(iter((*args, *kwargs.values())), None)
        calls.append(
            ModuleCall(signature_of(args, kwargs), tuple(first.shape) if isinstance(first, torch.Tensor) else None)
        )
        return module._call_impl(*args, **kwargs)

    return call
