"""One of our own artifacts, seen as the checkpoint that it was made from."""

import functools
import weakref
from typing import Any

from mkldnn_py.artifact.reader import Artifact, parts, read_checked
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Member, tensor_member
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.errors import SourceError
from mkldnn_py.tensor import Tensor, stored_bytes
from mkldnn_py.values.dtypes import to_data_type
from mkldnn_py.values.record import NETWORK


def read(artifact: Artifact) -> Checkpoint:
    """Give each tensor the shape and type that it had in its source. What was left dense stays so."""
    file, contents = parts(artifact)
    if NETWORK in contents.requires:
        raise SourceError(
            f"{artifact.path}: it is a compiled network, whose weights are folded and no longer its source's; "
            "use the source, or `mkldnn-py compile` to lay it out again"
        )
    members = {}
    for name in artifact:
        stored = contents.aliases.get(name, name)
        item, entry, borrow = contents.items[stored], file.entries[stored], functools.partial(_borrow, artifact, stored)
        if item.record is None or item.origin is None:
            members[name] = Member(
                entry.dtype,
                entry.shape,
                borrow,
                stored,
                Weight(entry.shape, to_data_type(entry.dtype)),
                foreign=entry.foreign,
            )
        else:
            members[name] = tensor_member(item.record, item.origin, borrow, stored)
    return Checkpoint(members, dict(artifact.metadata), extensions=contents.extensions, files=[artifact.path])


def _borrow(artifact: Artifact, name: str) -> Any:
    value = read_checked(artifact, name)
    weakref.finalize(
        (stored_bytes(value) if isinstance(value, Tensor) else value).base, parts(artifact)[0].release, name
    )
    return value
