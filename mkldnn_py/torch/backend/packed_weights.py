"""One packed copy of each weight, which all graphs and shapes share, and which goes when the weight does."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from mkldnn_py.network.blueprint import Node
from mkldnn_py.onednn import cache
from mkldnn_py.packing import network_weights
from mkldnn_py.tensor import Tensor
from mkldnn_py.torch.backend.weight_watch import Watch, addresses
from mkldnn_py.torch.tensors import borrow

_packed: Any = WeakIdKeyDictionary()
cache.on_clear.append(_packed.clear)


def packed(weight: torch.Tensor, swapped: bool, layer: Node) -> Tensor:
    """Return a weight in the layout of `layer`. A `swapped` one lies as (in, out)."""
    watch, forms = _packed.get(weight, (None, {}))
    if watch is None or not watch.matches([weight], addresses([weight])):
        _packed[weight] = watch, forms = Watch([weight]), {}
    key = layer.op, layer.attributes.get("group"), swapped
    if key not in forms:
        values = borrow(weight.detach())
        forms.setdefault(key, network_weights.packed_for(layer, values.T if swapped else values))
    found: Tensor = forms[key]
    return found
