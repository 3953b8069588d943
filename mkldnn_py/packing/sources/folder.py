"""Find the checkpoint in a model's folder, and the files that it names."""

import os
import reprlib
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from mkldnn_py.errors import ArgumentError, SourceError

Choose = Callable[[str, Collection[str]], str]  # picks one of the names of the files that are somewhere
USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "model.onnx",
    "onnx/model.onnx",
)
_ENDINGS = ((".index.json",), (".safetensors",), (".pt", ".pth", ".bin", ".ckpt", ".npz", ".onnx"))


def choose(where: str, names: Collection[str]) -> str:
    """Return the one of `names` that is the checkpoint."""
    for name in USUAL_NAMES:
        if name in names:
            return name
    for endings in _ENDINGS:
        found = sorted(name for name in names if name.lower().endswith(endings))
        if len(found) > 1:
            raise SourceError(f"{where}: it holds several checkpoints; name one of {', '.join(found[:8])}")
        if found:
            return found[0]
    raise SourceError(f"{where}: found no checkpoint in it; name the file")


def choose_onnx(where: str, names: Collection[str]) -> str:
    """Return the one of `names` that is the ONNX model."""
    models = [name for name in names if name.lower().endswith(".onnx")]
    if not models:
        raise SourceError(f"{where}: it holds no ONNX model; compile a PyTorch one with mkldnn_py.torch.export")
    return choose(where, models)


def checkpoint_in(folder: str, choose: Choose = choose) -> str:
    """Return the path of the checkpoint in `folder`."""
    names = [name for name in {*os.listdir(folder), *USUAL_NAMES} if os.path.lexists(os.path.join(folder, name))]
    others = [name for name in names if not _is_artifact(os.path.join(folder, name))]  # such as an earlier output
    has_others = any(name.lower().endswith(endings) for name in others for endings in _ENDINGS)
    return os.path.join(folder, choose(folder, others if has_others else names))


def _is_artifact(path: str) -> bool:
    if not path.lower().endswith(sum(_ENDINGS, ())) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(64)[8:].startswith(b'{"__metadata__":{"mkldnn_py":')


def relative(name: object) -> str:
    """Return a file name that a checkpoint gives, if it cannot leave the checkpoint's folder."""
    if not isinstance(name, str) or not name or name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise ArgumentError(f"the file {reprlib.repr(name)} that it names is not inside its folder")
    return name


def beside(path: str, name: str) -> str:
    """Return the file `name` that the checkpoint at `path` refers to."""
    found = Path(path).parent / relative(name)
    folders = [Path(os.path.realpath(Path(path).parent))]
    # In the hub's cache, every file of a snapshot is a link into the model's folder of blobs.
    folders += [parent.parent / "blobs" for parent in folders[0].parents if parent.name == "snapshots"]
    if not any(Path(os.path.realpath(found)).is_relative_to(folder) for folder in folders):
        raise ArgumentError(f"the file {name!r} that it names is a link that leaves its folder")
    return str(found)
