"""Open an artifact."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from mmap import ACCESS_COPY
from types import MappingProxyType
from typing import Any

import numpy as np

from mkldnn_py.artifact import manifest
from mkldnn_py.artifact.container import Container
from mkldnn_py.artifact.files import PathLike, as_path
from mkldnn_py.errors import ArgumentError, ArtifactError
from mkldnn_py.tensor import Tensor, from_record
from mkldnn_py.values import record
from mkldnn_py.values.dtypes import Array

_COPIED_BYTES = 4 << 20


class Artifact(Mapping[str, Any]):
    """The tensors of a file by name: a read-only mapping whose values are Tensors and read-only arrays.

    Tensors, and arrays of more than 4 MiB, point into the file's mapping and keep it alive, so they may outlive this
    object. Smaller arrays are copies, which no later change to the file can reach.

    Attributes
    ----------
    path : str
    metadata : mapping of str to str
        What was given to `save`, or what the checkpoint held.
    packed_by : mapping
        The versions, instruction set and thread count that chose the layouts.
    """

    __eq__ = object.__eq__  # Mapping's would read every tensor
    __hash__ = object.__hash__

    def __init__(self, path: PathLike, *, verify: bool = True, mmap: bool = True) -> None:
        self.path = as_path(path)
        try:
            self._file = self._open(ACCESS_COPY if mmap else None)
            self._manifest = manifest.decode(self._file)
        except (ValueError, TypeError) as error:
            raise ArtifactError(f"{self.path}: {error}") from None
        self.metadata = MappingProxyType({k: v for k, v in self._file.metadata.items() if k != manifest.KEY})
        self.packed_by = MappingProxyType(self._manifest.packed_by)
        if self._file.mapped is not None:
            self._file.mapped.guard.expect(len(self._file.header), self._manifest.data_checksum)
        self._verify = verify
        self._taken: dict[str, Tensor | Array] = {}
        self._copies: dict[str, Array] = {}

    def _open(self, access: int | None) -> Container:
        return Container(self.path, access)

    def __len__(self) -> int:
        return len(self._manifest.items) + len(self._manifest.aliases)

    def __iter__(self) -> Iterator[str]:
        yield from self._manifest.items
        yield from self._manifest.aliases

    def __contains__(self, name: object) -> bool:
        return name in self._manifest.items or name in self._manifest.aliases

    def __getitem__(self, name: str) -> Any:
        name = self._manifest.aliases.get(name, name)
        if name in self._copies:
            return self._copies[name]
        value = in_place(self, name)
        is_copied = not isinstance(value, Tensor) and self._file.mapped is not None and value.nbytes <= _COPIED_BYTES
        if is_copied:
            value = np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)
        self._file.confirm()
        return self._copies.setdefault(name, value) if is_copied else value

    def __repr__(self) -> str:
        return f"<Artifact {self.path!r} with {len(self)} tensors>"

    def __reduce__(self) -> Any:
        raise TypeError("an Artifact is an open file and cannot be pickled; send its path, or dict(artifact)")

    def verify(self) -> None:
        """Check every tensor now, and raise `ArtifactError` for the first that is damaged."""
        for name in self._manifest.items:
            self._read(name, True)
            self._file.release(name)
        self._file.confirm()

    def _read(self, name: str, verify: bool) -> Tensor | Array:
        item = self._manifest.items[name]
        data = self._file.raw(name)
        try:
            if verify and record.checksum(data) != item.checksum:
                raise ArgumentError("its bytes do not match their checksum")
            if item.record is None:
                return self._file.array(name)
            if any(data[item.record.desc.nbytes :]):
                raise ArgumentError("the padding after its bytes is not zero")
            return from_record(item.record, data[: item.record.desc.nbytes])
        except ValueError as error:
            self._file.confirm()
            raise ArtifactError(f"{self.path}: tensor {name!r} is damaged: {error}") from None


def load(path: PathLike, *, verify: bool = True, mmap: bool = True) -> Artifact:
    """Open an artifact. Nothing is reordered, and no code from the file runs.

    Parameters
    ----------
    path
    verify : bool
        Check each tensor's checksum when it is first taken. The header is always checked, at once.
    mmap : bool
        Map the file, so that processes share one copy of it. With False it is read.

    Raises
    ------
    ArtifactError
        If the file is damaged, is not an artifact, or needs a newer release.
    """
    return Artifact(path, verify=verify, mmap=mmap)


class VerifiedMeanwhile(Artifact):
    """Checks all tensors on another thread, from the moment that the file is mapped to the end of its `with` block.

    As that takes one call, it never waits for the GIL.
    """

    def __init__(self, path: PathLike) -> None:
        self._found: list[str] = []
        super().__init__(path, verify=False)

    def _open(self, access: int | None) -> Container:
        file, found = super()._open(access), self._found
        self._checker = threading.Thread(target=lambda: found.append(record.checksum(file.data)))
        with contextlib.suppress(RuntimeError):  # the system has no thread to spare
            self._checker.start()
        return file

    def __enter__(self) -> Artifact:
        return self

    def __exit__(self, *error: object) -> None:
        if self._checker.is_alive():
            self._checker.join()
        if self._found != [self._manifest.data_checksum]:
            self.verify()


def in_place(artifact: Artifact, name: str) -> Any:
    """Return a tensor on the file's own bytes. Whoever reads those must then confirm that the file is unchanged."""
    name = artifact._manifest.aliases.get(name, name)
    if name not in artifact._taken:
        artifact._taken.setdefault(name, artifact._read(name, artifact._verify))
    return artifact._taken[name]


def read_checked(artifact: Artifact, name: str) -> Tensor | Array:
    """Check and return a stored tensor, which the artifact does not keep."""
    return artifact._read(name, True)


def parts(artifact: Artifact) -> tuple[Container, manifest.Manifest]:
    """Return the container and the manifest, for the parts of this package that describe or copy files."""
    return artifact._file, artifact._manifest
