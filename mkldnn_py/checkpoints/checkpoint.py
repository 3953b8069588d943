"""What every checkpoint reader returns."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.artifact import container
from mkldnn_py.artifact.files import version
from mkldnn_py.artifact.manifest import Origin
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.errors import ArgumentError, SourceError
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import limits
from mkldnn_py.values.casts import cast, dequantize_array
from mkldnn_py.values.dtypes import Array, DataType, Shape, to_data_type
from mkldnn_py.values.record import Record

Locate = Callable[[str], str]  # finds a file that a checkpoint names, such as a shard


class Member(NamedTuple):
    """One tensor of a checkpoint, not yet read."""

    dtype: np.dtype[Any]
    shape: Shape
    read: Callable[[], Array]
    identity: Hashable = None  # the same for tied tensors
    weight: Weight | None = None  # what the source says about packing it; None calls for a guess
    stored: tuple[Record, Origin, Callable[[], Tensor]] | None = None  # if the source holds it as a Tensor
    foreign: container.ForeignType | None = None  # if NumPy lacks its type, so that it is read as bytes

    def entry(self, name: str) -> container.Entry:
        """Return the entry that holds it dense."""
        return container.plain_entry(name, self.dtype, self.shape)._replace(foreign=self.foreign)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def exact_values(self) -> Array:
        """Return its numbers. Unlike `read`, do not round those of a Tensor to the type of its first source."""
        if self.stored is None:
            return self.read()
        _, origin, load = self.stored
        return _source_values(load(), origin)


@dataclasses.dataclass
class Checkpoint:
    """The tensors of a source, by name."""

    members: dict[str, Member] = dataclasses.field(default_factory=dict)
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    left_out: list[str] = dataclasses.field(default_factory=list)
    extensions: dict[str, Any] = dataclasses.field(default_factory=dict)
    files: list[str] = dataclasses.field(default_factory=list)  # all that it is read from, its own first
    lost: dict[str, str] = dataclasses.field(default_factory=dict)  # the weights among `left_out`, each with the cause

    def __post_init__(self) -> None:
        self._versions = {path: version(path) for path in self.files}

    def confirm(self) -> None:
        """Raise if one of its files has changed since it was opened."""
        for path, earlier in self._versions.items():
            if version(path) != earlier:
                raise SourceError(f"{path}: it changed while it was being read")

    def lose(self, name: str, cause: str, is_weight: bool = True) -> None:
        """Note a tensor that cannot be read or stored."""
        self.left_out.append(f"{name} ({cause})")
        if is_weight:
            self.lost[name] = cause

    @property
    def nbytes(self) -> int:
        """The size of its tensors, with tied ones counted once."""
        distinct = {(name,) if each.identity is None else each.identity: each for name, each in self.members.items()}
        return sum(member.nbytes for member in distinct.values())


def check_described(nbytes: int, file_bytes: int) -> None:
    """Refuse tensors that are far larger than their files, as expanded or overlapping views can be."""
    if nbytes > limits.DESCRIBED_FACTOR * file_bytes + limits.DESCRIBED_ALLOWANCE:
        raise ArgumentError(
            f"its {file_bytes:,} bytes describe tensors of {nbytes:,} or more, which is past the limit of "
            f"{limits.DESCRIBED_FACTOR} times its size plus {limits.DESCRIBED_ALLOWANCE >> 20} MiB"
        )


def tensor_member(known: Record, origin: Origin, load: Callable[[], Tensor], identity: Hashable) -> Member:
    """Describe a Tensor as the dense tensor that it was made from."""
    weight = None
    if known.role is not None:
        legacy = len(origin.shape) != len(known.shape)
        weight = Weight(origin.shape, known.desc.data_type, known.role, origin.swapped, legacy=legacy)
    return Member(origin.dtype, origin.shape, lambda: _restore(load(), origin), identity, weight, (known, origin, load))


def _source_values(tensor: Tensor, origin: Origin) -> Array:
    """Return the numbers that a Tensor stands for, with the axes that they had in its source."""
    dense = tensor.to_dense()
    if tensor.quantization is not None:
        dense = dequantize_array(dense, tensor.quantization)
    return (dense.T if origin.swapped else dense).reshape(origin.shape)


def _restore(tensor: Tensor, origin: Origin) -> Array:
    values, data_type = _source_values(tensor, origin), to_data_type(origin.dtype)
    if data_type is DataType.f16 and values.dtype != origin.dtype:  # rounding may have carried its extremes past it
        largest = float(np.finfo(np.float16).max)
        values = np.where(np.isinf(values := values.astype(np.float32)), values, values.clip(-largest, largest))
    return values.astype(origin.dtype) if data_type is DataType.undef else cast(values, data_type, "unpack")
