"""NumPy's .npz archives, without pickle."""

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

from mkldnn_py.artifact import container
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Member
from mkldnn_py.errors import ArgumentTypeError, SourceError
from mkldnn_py.values.dtypes import Array


def read(path: str) -> Checkpoint:
    """Read the header of each array."""
    archive, checkpoint = zipfile.ZipFile(path), Checkpoint()
    container.check_count(len(archive.namelist()))
    for file in archive.namelist():
        name = file.removesuffix(".npy")
        if name == file:
            checkpoint.left_out.append(f"{file} (not an array)")
            continue
        with _opened(archive, file) as stream:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            if not dtype.hasobject and np.prod(shape, dtype=object) * dtype.itemsize > archive.getinfo(file).file_size:
                raise ValueError(f"it is too short for shape {shape}")
        try:
            entry = container.plain_entry(name, dtype, shape)
        except ArgumentTypeError:
            checkpoint.lose(name, "needs pickle" if dtype.hasobject else f"has the type {dtype}", dtype.kind in "fc")
        else:
            checkpoint.members[name] = Member(entry.dtype, shape, functools.partial(_read_array, archive, file))
    if not checkpoint.members:
        raise ArgumentTypeError(f"it holds no array that can be stored, only: {', '.join(checkpoint.left_out[:8])}")
    return checkpoint


@contextlib.contextmanager
def _opened(archive: zipfile.ZipFile, file: str) -> Iterator[IO[bytes]]:
    try:
        with archive.open(file) as stream:
            yield stream
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise SourceError(f"{archive.filename}: {file!r} is damaged: {error}") from None


def _read_array(archive: zipfile.ZipFile, file: str) -> Array:
    with _opened(archive, file) as stream:
        return npy.read_array(stream, allow_pickle=False)
