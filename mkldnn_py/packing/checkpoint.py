"""What every checkpoint reader returns."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.artifact.manifest import Origin
from mkldnn_py.casts import dequantize_array
from mkldnn_py.dtypes import Array, Shape
from mkldnn_py.packing.weight import Weight
from mkldnn_py.record import Record
from mkldnn_py.tensor import Tensor

Locate = Callable[[str], str]  # finds a file that a checkpoint names, such as a shard


class Member(NamedTuple):
    """One tensor of a checkpoint, not yet read."""

    dtype: np.dtype[Any]
    shape: Shape
    read: Callable[[], Array]
    identity: Hashable = None  # the same for tied tensors
    weight: Weight | None = None  # what the source says about packing it; None calls for a guess
    stored: tuple[Record, Origin, Callable[[], Tensor]] | None = None  # if the source holds it as a Tensor


@dataclasses.dataclass
class Checkpoint:
    """The tensors of a source, by name."""

    members: dict[str, Member] = dataclasses.field(default_factory=dict)
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    left_out: list[str] = dataclasses.field(default_factory=list)
    extensions: dict[str, Any] = dataclasses.field(default_factory=dict)


def tensor_member(known: Record, origin: Origin, load: Callable[[], Tensor], identity: Hashable) -> Member:
    """Describe a Tensor as the dense tensor that it was made from."""
    weight = None
    if known.role is not None:
        legacy = len(origin.shape) != len(known.shape)
        weight = Weight(origin.shape, known.desc.data_type, known.role, origin.swapped, legacy=legacy)
    return Member(origin.dtype, origin.shape, lambda: _restore(load(), origin), identity, weight, (known, origin, load))


def _restore(tensor: Tensor, origin: Origin) -> Array:
    dense = tensor.to_dense()
    if tensor.quantization is not None:
        dense = dequantize_array(dense, tensor.quantization)
    return (dense.T if origin.swapped else dense).reshape(origin.shape).astype(origin.dtype, copy=False)
