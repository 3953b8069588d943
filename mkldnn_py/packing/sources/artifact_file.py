"""One of our own artifacts, seen as the checkpoint that it was made from."""

import functools
import weakref

from mkldnn_py.artifact.manifest import Origin
from mkldnn_py.artifact.reader import Artifact, parts
from mkldnn_py.casts import dequantize_array
from mkldnn_py.dtypes import Array
from mkldnn_py.packing.checkpoint import Checkpoint, Member
from mkldnn_py.tensor import Tensor


def read(artifact: Artifact) -> Checkpoint:
    """Give each tensor the shape and type that it had in its source."""
    file, contents = parts(artifact)
    members = {}
    for name in artifact:
        stored = contents.aliases.get(name, name)
        form = contents.items[stored].origin or file.entries[stored]
        members[name] = Member(form.dtype, form.shape, functools.partial(_read, artifact, stored), stored)
    return Checkpoint(members, dict(artifact.metadata))


def _read(artifact: Artifact, name: str) -> Array:
    file, contents = parts(artifact)
    value, origin = artifact[name], contents.items[name].origin
    array = value.view() if origin is None else restore(value, origin)
    weakref.finalize(array, file.release, name)
    return array


def restore(tensor: Tensor, origin: Origin) -> Array:
    """Undo what packing did to the shape and type of a tensor."""
    dense = tensor.to_dense()
    if tensor.quantization is not None:
        dense = dequantize_array(dense, tensor.quantization)
    return (dense.T if origin.swapped else dense).reshape(origin.shape).astype(origin.dtype, copy=False)
