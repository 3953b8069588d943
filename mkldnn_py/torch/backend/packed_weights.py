"""One packed copy of each weight, which all graphs and shapes share, and which goes when the weight does."""

import weakref

import torch

from mkldnn_py.compiler import weights
from mkldnn_py.ir.model import Node
from mkldnn_py.tensor import Tensor
from mkldnn_py.torch.backend.weight_watch import Seal, forms, places, seal_of
from mkldnn_py.torch.tensors import borrow
from mkldnn_py.values import cache

_packed: "weakref.WeakKeyDictionary[Seal, tuple[str, dict[object, Tensor]]]" = weakref.WeakKeyDictionary()
cache.on_clear.append(_packed.clear)


def packed(weight: torch.Tensor, swapped: bool, layer: Node) -> Tensor:
    """Return a weight in the layout of `layer`. A `swapped` one lies as (in, out). A `Watch` must have just seen it."""
    seal = seal_of(weight)
    fingerprint, copies = _packed.get(seal, ("", {}))
    if fingerprint != seal.fingerprint:
        _packed[seal] = fingerprint, copies = seal.fingerprint, {}
    key = layer.op, layer.attributes.get("group"), swapped, places([weight]), forms([weight])
    if key not in copies:
        values = borrow(weight.detach())
        copies.setdefault(key, weights.packed_for(layer, values.T if swapped else values))
    return copies[key]
