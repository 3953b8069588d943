"""Open a checkpoint of any kind."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from mkldnn_py.artifact import Artifact
from mkldnn_py.artifact.files import as_path
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Locate, check_described
from mkldnn_py.checkpoints.sources import (
    artifact_file,
    folder,
    hub,
    mapping,
    npz_file,
    onnx_file,
    safetensors_file,
    shards,
    torch_file,
    torchscript_file,
)
from mkldnn_py.checkpoints.sources.sniff import identify
from mkldnn_py.errors import ArgumentError, ArtifactError, SourceError
from mkldnn_py.ir.input_shapes import InputShapes

_READERS = {
    "safetensors": safetensors_file.read,
    "torch": torch_file.read,
    "torchscript": torchscript_file.read,
    "npz": npz_file.read,
}


def open_source(source: Any, input_shapes: InputShapes | None = None) -> Checkpoint:
    """Open a file, a model folder, ``hf://owner/name[/file]``, an `Artifact` or a mapping of arrays."""
    if isinstance(source, Mapping):
        _refuse_shapes(input_shapes)
        return artifact_file.read(source) if isinstance(source, Artifact) else mapping.read(source)
    path, locate, files = find_source(source)
    checkpoint = _open_file(path, locate, input_shapes)
    with naming(path):
        check_described(checkpoint.nbytes, sum(map(os.path.getsize, files)))
    return dataclasses.replace(checkpoint, files=files)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn the faults of a source into a `SourceError` that names it."""
    try:
        yield
    except (ArtifactError, SourceError):
        raise
    except (ValueError, TypeError) as error:
        raise SourceError(f"{path}: {error}") from None


def find_source(source: Any, choose: folder.Choose = folder.choose) -> tuple[str, Locate, list[str]]:
    """Return the file that a path or an address stands for, a way to find its parts, and the list of all so found."""
    path = as_path(source, "source")
    if path.startswith(hub.SCHEME):
        path, locate = hub.download(path, choose)
    else:
        path = folder.checkpoint_in(path, choose) if os.path.isdir(path) else path
        locate = functools.partial(folder.beside, path)
    files = [path]

    @functools.cache
    def locate_part(name: str) -> str:
        files.append(locate(name))
        return files[-1]

    return path, locate_part, files


def _open_file(path: str, locate: Locate, input_shapes: InputShapes | None, shard: bool = False) -> Checkpoint:
    with naming(path):
        kind = identify(path)
        if shard and kind not in _READERS:
            raise ArgumentError(f"a shard must be safetensors or PyTorch, not {kind}")
        if kind == "onnx":
            return onnx_file.read(path, locate, input_shapes)
        _refuse_shapes(input_shapes)
        if kind == "json":
            return shards.read(path, lambda name: _open_file(locate(name), locate, None, shard=True))
        return _READERS[kind](path)


def _refuse_shapes(input_shapes: object) -> None:
    if input_shapes:
        raise ArgumentError("input shapes apply to ONNX models only; for this source, set input_size in a plan")
