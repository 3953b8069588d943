"""What a model of the transformers library knows about its checkpoints."""

import importlib
import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn

from mkldnn_py.torch.dropin import copying


def _pretrained_parts(model: nn.Module) -> Iterator[Any]:
    """Yield the models of that library inside `model`, outermost first."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return (module for module in model.modules() if isinstance(module, base))


def renamed(model: nn.Module, names: Collection[str]) -> dict[str, str]:
    """Return each name as the model has it today. Since version 5, published checkpoints may have older ones."""
    if next(_pretrained_parts(model), None) is not model or "transformers.core_model_loading" not in sys.modules:
        return {}
    loading = sys.modules["transformers.core_model_loading"]
    steps = importlib.import_module("transformers.conversion_mapping").get_model_conversion_mapping(model)
    renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, loading.WeightConverter)]
    found = {name: loading.rename_source_key(name, renamings, converters) for name in names}
    # A tensor that it would also reshape or join gets a name that fits nothing, so that it is reported.
    return {
        name: f"{name} (which transformers converts)" if converter else key for name, (key, converter) in found.items()
    }


def is_ignored(model: nn.Module, key: str) -> bool:
    """Tell whether the model expects checkpoints to have `key`, and has no use for it."""
    parts = _pretrained_parts(model)
    return any(re.search(pattern, key) for part in parts for pattern in part._keys_to_ignore_on_load_unexpected or ())


def computed_buffers(model: nn.Module) -> dict[int, torch.Tensor]:
    """Return the values of the meta buffers that no checkpoint holds, such as positions, by the ids of those."""
    owners = {module: part for part in _pretrained_parts(model) for module in part.modules()}
    computed: dict[int, torch.Tensor] = {}
    for module, owner in owners.items():
        unsaved = {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
        if wanted := {name: buffer for name, buffer in unsaved.items() if buffer is not None and buffer.is_meta}:
            # Only a buffer that comes out the same from two starts has really been set.
            first, second = (_initialized(owner, module, wanted, start) for start in (0, 1))
            computed |= {id(wanted[name]): first[name] for name in wanted if torch.equal(first[name], second[name])}
    return computed


def _initialized(owner: Any, module: nn.Module, buffers: dict[str, torch.Tensor], start: int) -> dict[str, Any]:
    stand_ins = {id(x): copying.on_meta(x) for x in (*module.parameters(), *module.buffers())}
    stand_ins |= {id(x): torch.full(x.shape, start, dtype=x.dtype, device="cpu") for x in buffers.values()}
    probe = copying.substituted(module, stand_ins)
    with torch.device("cpu"), torch.no_grad():
        owner._init_weights(probe)
    return probe._buffers
