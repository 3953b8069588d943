"""One safetensors file."""

import functools
import weakref

from mkldnn_py.artifact import load, manifest
from mkldnn_py.artifact.container import Container
from mkldnn_py.packing.checkpoint import Checkpoint, Member
from mkldnn_py.packing.sources import artifact_file
from mkldnn_py.values.dtypes import Array


def read(path: str) -> Checkpoint:
    """Map the file, and read no tensor yet."""
    file = Container(path)
    if manifest.KEY in file.metadata:
        return artifact_file.read(load(path))
    members = {
        name: Member(entry.dtype, entry.shape, functools.partial(_borrow, file, name))
        for name, entry in file.entries.items()
    }
    return Checkpoint(members, file.metadata)


def _borrow(file: Container, name: str) -> Array:
    array = file.array(name)
    weakref.finalize(array.base, file.release, name)
    return array
