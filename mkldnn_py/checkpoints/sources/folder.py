"""Find the checkpoint in a model's folder, and the files that it names."""

import collections
import glob
import os
import posixpath
import reprlib
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from mkldnn_py.errors import ArgumentError, NoGraphError, SourceError

Choose = Callable[[str, Collection[str]], str]  # picks one of the names of the files that are somewhere
USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "model.onnx",
    "onnx/model.onnx",
)
# Best first. A folder often holds one model in several of these forms.
_ENDINGS = (
    (".safetensors.index.json",),
    (".index.json",),
    (".safetensors",),
    (".pt", ".pth", ".bin", ".ckpt", ".npz", ".onnx"),
)
SUFFIXES = sum(_ENDINGS, ())
_MOST_LISTED = 12


def choose(where: str, names: Collection[str]) -> str:
    """Return the one of `names` that is the checkpoint. With none at the top, each folder is a component."""
    for name in USUAL_NAMES:
        if name in names:
            return name
    folders = collections.defaultdict(list)
    for name in sorted(names):
        folders[posixpath.dirname(name)].append(name)
    found = _in_best_form(folders[""]) or [name for inside in folders.values() for name in _in_best_form(inside)]
    if len(found) > 1:
        raise SourceError(f"{where}: it holds several checkpoints; name one of {', '.join(found[:_MOST_LISTED])}")
    if not found:
        raise SourceError(f"{where}: found no checkpoint in it; name the file")
    return found[0]


def _in_best_form(names: list[str]) -> list[str]:
    forms = ([name for name in names if name.lower().endswith(endings)] for endings in _ENDINGS)
    return next(filter(None, forms), [])


def choose_onnx(where: str, names: Collection[str]) -> str:
    """Return the one of `names` that is the ONNX model."""
    models = [name for name in names if name.lower().endswith(".onnx")]
    is_clear = len(models) == 1 or any(name in USUAL_NAMES for name in models)
    if not is_clear and any(name in names for name in USUAL_NAMES):
        raise NoGraphError(f"{where}: it holds no one ONNX model")
    if not models:
        raise SourceError(f"{where}: it holds no ONNX model; compile a PyTorch one with mkldnn_py.torch.export")
    return choose(where, models)


def checkpoint_in(folder: str, choose: Choose = choose) -> str:
    """Return the path of the checkpoint in `folder`."""
    names = [*os.listdir(folder), *glob.glob("*/*", root_dir=folder)]
    others = [name for name in names if not _is_artifact(os.path.join(folder, name))]  # such as an earlier output
    has_others = any(name.lower().endswith(SUFFIXES) for name in others if "/" not in name or name in USUAL_NAMES)
    return os.path.join(folder, choose(folder, others if has_others else names))


def _is_artifact(path: str) -> bool:
    if not path.lower().endswith(SUFFIXES) or not os.path.isfile(path):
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
    # In the hub's cache, every file of a snapshot is a link into the model's blobs, or on to those that models share.
    models = [parent.parent for parent in folders[0].parents if parent.name == "snapshots"]
    folders += [owner / "blobs" for model in models for owner in (model, model.parent)]
    if not any(Path(os.path.realpath(found)).is_relative_to(folder) for folder in folders):
        raise ArgumentError(f"the file {name!r} that it names is a link that leaves its folder")
    return str(found)
