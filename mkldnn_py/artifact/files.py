"""Read a file through a mapping, and replace one so that it is always whole."""

import contextlib
import errno
import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from mkldnn_py.engine import _memory
from mkldnn_py.engine._file_guard import FileGuard
from mkldnn_py.errors import ArgumentTypeError
from mkldnn_py.values.text import abridged
from mkldnn_py.values.views import address_of

PathLike: TypeAlias = str | os.PathLike[str]

_MAP_NORESERVE = 0x4000  # the mmap module names it from Python 3.13
_LONGEST_NAME = 255
_LONGEST_PATH = 4095
_ACL = "system.posix_acl_access"


def as_path(path: Any, name: str = "path") -> str:
    """Return a path as text. Unlike `open`, do not take an integer for a descriptor."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise ArgumentTypeError(f"{name} must be a string or a Path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if len(text) > _LONGEST_PATH or max(map(len, text.split("/"))) > _LONGEST_NAME:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), abridged(text))
    return text


def require_regular(path: str) -> os.stat_result:
    """Return the status of `path`. Opening a pipe could hang, and replacing a device does harm."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return status


def version(path: str) -> tuple[int, ...] | None:
    """Return a value that changes when the file at `path` does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class MappedFile(mmap.mmap):
    """A whole file, copy-on-write. No memory is set aside for the copies, so it may be larger than memory."""

    guard: FileGuard  # to be asked after reading, as the file may have changed meanwhile

    def __new__(cls, file: BinaryIO, access: int = mmap.ACCESS_READ) -> "MappedFile":
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if access == mmap.ACCESS_COPY else 0)
        with _naming(file.name):
            mapped = super().__new__(cls, file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_NORESERVE, protection)
        mapped.guard = FileGuard(address_of(np.frombuffer(mapped, np.uint8)), len(mapped), file.fileno(), file.name)
        return mapped


def contents(file: BinaryIO) -> memoryview:
    """Read a whole file into aligned memory."""
    size = os.fstat(file.fileno()).st_size
    data = _memory.empty((size,), np.dtype(np.uint8)).data
    file.seek(0)
    return data[: file.readinto(data)]  # type: ignore[attr-defined]


def same_file(path: str, others: Iterable[str]) -> str | None:
    """Return the first of `others` that is the file at `path`, under any name."""
    return next((other for other in others if os.path.exists(path) and os.path.samefile(path, other)), None)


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
    A symbolic link stays, and the file that it leads to is replaced.
    """
    old = None
    with contextlib.suppress(FileNotFoundError):
        old = require_regular(path)
    target = _behind_links(path)
    sibling = f".mkldnn_py-{os.urandom(8).hex()}.tmp"
    with contextlib.ExitStack() as stack:
        with _naming(path):
            folder = os.open(os.path.dirname(target) or ".", os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            stack.callback(_remove, sibling, folder)
            descriptor, named = _create(sibling, folder)
            stack.callback(os.close, descriptor)
            if old is not None:
                _copy_access(target, old, descriptor)
            yield descriptor
            os.fsync(descriptor)
            if not named:
                os.link(f"/proc/self/fd/{descriptor}", sibling, dst_dir_fd=folder)
            os.replace(sibling, os.path.basename(target), src_dir_fd=folder, dst_dir_fd=folder)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(folder)


def _behind_links(path: str) -> str:
    """Follow the links at `path`. One under /proc stands for an open stream, which a new file would not reach."""
    target = path
    while os.path.islink(target):
        folder = os.path.realpath(os.path.dirname(target))
        if folder.startswith("/proc/"):
            raise OSError(errno.EINVAL, "It is a stream, such as standard output; name a file", path)
        target = os.path.join(folder, os.readlink(target))
    return target


def _copy_access(path: str, old: os.stat_result, descriptor: int) -> None:
    """Give a new file the group, owner, mode and access list of the old one, as far as this user may."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    with contextlib.suppress(OSError):  # most files have no list
        os.setxattr(descriptor, _ACL, os.getxattr(path, _ACL))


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
