"""One safetensors file."""

import functools

import numpy as np

from mkldnn_py.artifact import files, load, manifest
from mkldnn_py.artifact.container import Container, Entry
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Member
from mkldnn_py.checkpoints.sources import artifact_file
from mkldnn_py.errors import SourceError
from mkldnn_py.values.dtypes import Array


def read(path: str) -> Checkpoint:
    """Read the header. Each tensor is mapped only while it is in use, so any number of shards can be open."""
    version, file = files.version(path), Container(path)
    if manifest.KEY in file.metadata:
        return artifact_file.read(load(path))
    borrow = functools.partial(_borrow, path, version, len(file.header))
    members = {
        name: Member(entry.dtype, entry.shape, functools.partial(borrow, entry), foreign=entry.foreign)
        for name, entry in file.entries.items()
    }
    return Checkpoint(members, file.metadata)


def _borrow(path: str, version: object, data_start: int, entry: Entry) -> Array:
    if not entry.nbytes:
        return np.empty(entry.shape, entry.dtype)
    with open(path, "rb") as file:
        if files.version(path) != version:
            raise SourceError(f"{path}: it changed while it was being read")
        return np.ndarray(entry.shape, entry.dtype, files.MappedFile(file), data_start + entry.start)
