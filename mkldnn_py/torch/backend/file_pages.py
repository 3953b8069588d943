"""`FilePages`: memory that maps a file privately, as the weights of a model from safetensors do."""

import mmap
import os
from typing import NamedTuple

import numpy as np

from mkldnn_py.artifact import files

_PAGE_MAP = "/proc/self/pagemap"
_PRESENT, _SWAPPED = 4, 2  # among the top three bits of an entry there; the lowest is set for a page of a file


class FilePages(NamedTuple):
    """The first write to such a page gives the process its own copy, which the system's page map shows."""

    address: int
    nbytes: int
    path: str
    version: object

    @classmethod
    def find(cls, address: int, nbytes: int) -> "FilePages | None":
        """Return the pages at an address, if they are of this kind."""
        if not os.access(_PAGE_MAP, os.R_OK):
            return None
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            for line in maps:
                start, end = line.partition(" ")[0].split("-")
                if int(start, 16) <= address and address + nbytes <= int(end, 16):
                    _, permissions, _, _, inode, *name = line.rstrip("\n").split(maxsplit=5)
                    version = files.version(name[0]) if name and permissions.endswith("p") else None
                    return cls(address, nbytes, name[0], version) if version and version[0] == int(inode) else None
        return None

    def are_untouched(self) -> bool:
        """Tell whether nothing has written to them, or to their file."""
        first, last = self.address // mmap.PAGESIZE, (self.address + self.nbytes - 1) // mmap.PAGESIZE
        descriptor = os.open(_PAGE_MAP, os.O_RDONLY)  # each time, as a forked child has its own
        try:
            entries = os.pread(descriptor, 8 * (last + 1 - first), 8 * first)
        finally:
            os.close(descriptor)
        flags = np.frombuffer(entries, np.uint64) >> 61
        is_own = (flags == _PRESENT) | (flags & _SWAPPED != 0)
        return len(flags) == last + 1 - first and not is_own.any() and files.version(self.path) == self.version
