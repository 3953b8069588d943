"""The folder in which sessions keep compiled models. Any number of processes may use it at once."""

import contextlib
import fcntl
import os
import re
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from mkldnn_py.artifact import files
from mkldnn_py.errors import ArgumentError

NETWORK = ".net"
_OURS = re.compile(r"[0-9a-f]{32}\.[a-z]+")
_DEFAULT_GIGABYTES = 10
_LEAST_BYTES = 4096  # that a file takes


class CachedFile(NamedTuple):
    """A file of the cache."""

    path: str
    nbytes: int
    used: float  # seconds since the epoch


def location() -> str:
    """Return the folder's path, whether it exists or not."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("MKLDNN_PY_CACHE") or os.path.join(home, "mkldnn_py"), "sessions")


def limit() -> int:
    """Return the most bytes that it keeps."""
    text = os.environ.get("MKLDNN_PY_CACHE_GB") or str(_DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise ArgumentError(f"MKLDNN_PY_CACHE_GB must be a number of gigabytes, not {text!r}")


class SessionCache:
    """Its files are named by a hash and a suffix. Each appears whole, or not at all."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)

    @classmethod
    def of_user(cls) -> "SessionCache | None":
        """Return the user's, unless it cannot be made, or others could put a network into it."""
        folder = location()
        try:
            os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
            os.makedirs(folder, 0o700, exist_ok=True)
            status = os.stat(folder)
        except OSError:
            return None
        is_safe = status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return cls(folder) if is_safe else None

    def path(self, name: str) -> str:
        """Return where a file is, or would be."""
        return os.path.join(self.folder, name)

    def read(self, name: str) -> str | None:
        """Return a note, if it is there."""
        try:
            with open(self.path(name), encoding="ascii") as file:
                text = file.read()
        except (OSError, ValueError):
            return None
        self.mark_used(name)
        return text

    def write(self, name: str, text: str) -> None:
        """Keep a note, if the disk allows."""
        with contextlib.suppress(OSError), files.replacing(self.path(name)) as descriptor:
            os.fchmod(descriptor, 0o600)
            files.write_at(descriptor, text.encode("ascii"), 0)

    def mark_used(self, name: str) -> None:
        """Set a file's time of access. A new time of change would look like damage to those who map it."""
        with contextlib.suppress(OSError):
            os.utime(path := self.path(name), ns=(time.time_ns(), os.stat(path).st_mtime_ns))

    @contextlib.contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Wait while another process or thread has its turn for this key. A killed one loses it."""
        descriptor = os.open(self.path(key + ".lock"), os.O_CREAT | os.O_RDWR | os.O_CLOEXEC, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if a child was forked meanwhile
        finally:
            os.close(descriptor)

    def entries(self) -> list[CachedFile]:
        """Return its files, the one that was used last first."""
        found = []
        with contextlib.suppress(FileNotFoundError):
            for name in filter(_OURS.fullmatch, os.listdir(self.folder)):
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(self.path(name))
                    found.append(CachedFile(self.path(name), max(status.st_size, _LEAST_BYTES), status.st_atime))
        return sorted(found, key=lambda entry: -entry.used)

    def trim(self, most: int) -> None:
        """Delete all but the files used last that fit into `most` bytes. Sessions that map one go on."""
        for entry in self.entries():
            if entry.nbytes <= most:
                most -= entry.nbytes
                continue
            with contextlib.suppress(FileNotFoundError):
                os.unlink(entry.path)
