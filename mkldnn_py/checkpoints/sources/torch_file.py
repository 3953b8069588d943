"""PyTorch's own files, read without running any of their code."""

import ctypes
import mmap
import os
import sys
import warnings
import weakref
import zipfile
from collections.abc import Callable

import numpy as np

from mkldnn_py.checkpoints.checkpoint import Checkpoint
from mkldnn_py.checkpoints.sources import inert, mapping
from mkldnn_py.engine._file_guard import FileGuard
from mkldnn_py.errors import import_extra
from mkldnn_py.values.dtypes import Array


def read(path: str) -> Checkpoint:
    """Load the file with ``weights_only=True``, mapping it if it is in the zip format."""
    torch = import_extra("torch", "torch", f"reading {path}")
    mapped, earlier = _can_map(path), _mappings_of(path)
    with warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
        # Given a name that ends in .safetensors, torch would believe it.
        name = f"/proc/self/fd/{file.fileno()}" if path.endswith(".safetensors") else path
        state = inert.load(torch, name, lambda: torch.load(name, map_location="cpu", weights_only=True, mmap=mapped))
        guards = {span: FileGuard(span.start, len(span), file.fileno(), path) for span in _mappings_of(path) - earlier}
    lend = _lender(guards) if mapped else np.asarray
    return mapping.read(state, lend, os.path.getsize(path))


def _can_map(path: str) -> bool:
    """Tell whether the tensors lie in the file exactly as they will in memory."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            return False
    with zipfile.ZipFile(path) as archive:
        if any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist()):
            return False
        orders = [name for name in archive.namelist() if name.endswith("/byteorder")]
        try:
            return all(archive.read(name) == sys.byteorder.encode() for name in orders)
        except zipfile.BadZipFile:
            return False


def _mappings_of(path: str) -> set[range]:
    """Return the addresses at which this process maps a file."""
    with open(path, "rb") as file, open("/proc/self/maps") as maps:
        suffix = os.readlink(f"/proc/self/fd/{file.fileno()}")
        lines = [line for line in maps if line.rstrip("\n").endswith(f" {suffix}")]
    return {range(*[int(bound, 16) for bound in line.split()[0].split("-")]) for line in lines}


def _lender(guards: dict[range, FileGuard]) -> Callable[[Array], Array]:
    """Return a function that gives a view of an array, and unmaps its pages when that view is dropped."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def release(array: Array) -> None:
        low, high = np.lib.array_utils.byte_bounds(array)
        if any(span.start <= low and high <= span.stop for span in guards):  # other memory would lose its contents
            low -= low % mmap.PAGESIZE
            madvise(low, high - low, mmap.MADV_DONTNEED)

    def lend(array: Array) -> Array:
        view = array.view()
        weakref.finalize(view, release, array)
        return view

    return lend
