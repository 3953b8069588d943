"""Run example inputs through a copy of a model, and see what is done with each parameter."""

import collections
import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from mkldnn_py.torch.dropin.copying import substituted
from mkldnn_py.torch.dropin.layer_rules import LayerUse, layer_use


class Uses(TorchFunctionMode):
    """By each parameter's name: its uses as a layer's weight, with the input's shape for `x`, and other readers."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._names = {id(value): name for name, value in model.named_parameters()}
        self.as_weight: dict[str, list[LayerUse]] = collections.defaultdict(list)
        self.readers: dict[str, str] = {}

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result, use = func(*args, **kwargs or {}), layer_use(func, args, kwargs or {})
        takes_rows = func is nn.functional.embedding and kwargs["max_norm"] is None  # which a packed matrix can serve
        for item in _pytree.tree_leaves((args, kwargs)):
            if (name := self._names.get(id(item))) is None:
                continue
            if use is not None and item is use.weight and item.ndim == use.rank:
                self.as_weight[name].append(use._replace(x=tuple(use.x.shape), weight=None, bias=None))
            elif isinstance(result, (torch.Tensor, list)) and result is not item and not takes_rows:
                self.readers.setdefault(name, getattr(func, "__name__", str(func)))
        return result


def run(model: nn.Module, example: Any, *, watched: bool = False) -> tuple[nn.Module, Uses]:
    """Return the copy that ran, and the uses if it was `watched`. Nothing is changed, not even the random state."""
    probe = substituted(model, {})
    example = _pytree.tree_map(lambda x: x.detach().clone() if isinstance(x, torch.Tensor) else copy.copy(x), example)
    kwargs = dict(example) if isinstance(example, Mapping) else {}
    args = () if kwargs else tuple(example) if isinstance(example, (tuple, list)) else (example,)
    uses = Uses(probe)
    with torch.no_grad(), torch.random.fork_rng(devices=[]), uses if watched else contextlib.nullcontext():
        probe(*args, **kwargs)
    return probe, uses
