"""The NumPy files that `run` reads and writes."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from mkldnn_py.artifact import files
from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.dtypes import Array


def split(option: str) -> tuple[str, str]:
    """Return the name, which may be empty, and the path of ``[NAME=]PATH``."""
    name, _, path = option.partition("=") if "=" in option and not os.path.exists(option) else ("", "", option)
    return name, path


def read(options: Sequence[str]) -> tuple[list[Array], dict[str, Array]]:
    """Return the inputs that are given by position, and those by name. An .npz file gives all of its arrays by name."""
    positional, named = [], []
    for name, path in map(split, options):
        files.require_regular(path)
        try:
            loaded = np.load(path, mmap_mode="r")  # which checks the header against the size
            found = [(name, np.array(loaded))] if isinstance(loaded, np.ndarray) else list(loaded.items())
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise ArgumentError(f"{path}: it is not a .npy or .npz file of numbers, or is cut short") from None
        if name and len(found) == 1:
            found = [(name, found[0][1])]
        positional += [x for key, x in found if not key]
        named += [(key, x) for key, x in found if key]
    if len(dict(named)) < len(named):
        raise ArgumentError(f"an input is given twice among {', '.join(key for key, _ in named)}")
    return positional, dict(named)


def write(path: str, outputs: Mapping[str, Array]) -> None:
    """Write an .npz file of all outputs, or a .npy file of the only one."""
    if path.endswith(".npy") and len(outputs) > 1:
        raise ArgumentError(f"{path}: a .npy file holds one array, and there are {len(outputs)}; name an .npz file")
    with files.replacing(path) as descriptor, open(descriptor, "wb", closefd=False) as file:
        if path.endswith(".npy"):
            np.save(file, next(iter(outputs.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez cannot take an array called "file"
            for name, y in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, y)
