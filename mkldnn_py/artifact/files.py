"""Read a file through a mapping, and replace one so that it is always whole."""

import contextlib
import errno
import mmap
import os
import stat
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from mkldnn_py import _memory
from mkldnn_py.errors import ArgumentTypeError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: Any, name: str = "path") -> str:
    """Return a path as text. Unlike `open`, do not take an integer for a descriptor."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise ArgumentTypeError(f"{name} must be a string or a Path, not {type(path).__name__}")
    return os.fsdecode(path)


def require_regular(path: str) -> os.stat_result:
    """Return the status of `path`. Opening a pipe could hang, and replacing a device does harm."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return status


def contents(path: str, access: int | None) -> mmap.mmap | memoryview:
    """Map the file with `access`, or read it into aligned memory if that is None."""
    require_regular(path)
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size and access is not None:
            return mmap.mmap(file.fileno(), 0, access=access)
        data = _memory.empty((size,), np.dtype(np.uint8)).data
        return data[: file.readinto(data)]


def write_at(descriptor: int, data: Any, offset: int) -> None:
    """Write all of the bytes `data`, which one system call need not do."""
    view = memoryview(data)
    while view.nbytes:
        count = os.pwrite(descriptor, view, offset)
        view, offset = view[count:], offset + count


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Have the disk work on a finished range while we make the next. Dirty pages stay cached under this advice."""
    with contextlib.suppress(OSError):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[int]:
    """Yield the descriptor of a new file, which takes the place of `path` once it is complete and synced.

    Where the file system allows it the file has no name until then, so even a killed process leaves nothing.
    """
    mode = None
    with contextlib.suppress(FileNotFoundError):
        mode = stat.S_IMODE(require_regular(path).st_mode)
    sibling = f".mkldnn_py-{os.urandom(8).hex()}.tmp"
    with contextlib.ExitStack() as stack:
        with _naming(path):
            folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            stack.callback(_remove, sibling, folder)
            descriptor, named = _create(sibling, folder)
            stack.callback(os.close, descriptor)
            if mode is not None:
                os.fchmod(descriptor, mode)
            yield descriptor
            os.fsync(descriptor)
            if not named:
                os.link(f"/proc/self/fd/{descriptor}", sibling, dst_dir_fd=folder)
            os.replace(sibling, os.path.basename(path), src_dir_fd=folder, dst_dir_fd=folder)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(folder)


def _create(name: str, folder: int) -> tuple[int, bool]:
    if os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=folder), False
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), True


def _remove(name: str, folder: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Make errors about our temporary file, or about no file, name `path`."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".mkldnn_py-" in str(error.filename)):
            raise OSError(error.errno, error.strerror, path) from None
        raise
