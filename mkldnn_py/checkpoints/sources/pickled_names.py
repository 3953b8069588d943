"""The classes and functions that a PyTorch file names, found without importing or calling any of them."""

import _compat_pickle
import collections
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from typing import IO, Any, ClassVar

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits

_OLD_FORMAT_PICKLES = 4  # a magic number, a version and a description of the machine come before the object


class _Witness:
    """Takes the place of anything named. Its class notes whether the pickle fills it as a dict or as a list."""

    container: ClassVar[type | None] = None

    def __new__(cls, *arguments: Any) -> "_Witness":
        return super().__new__(cls)

    def __call__(self, *arguments: Any) -> "_Witness":
        return _Witness()

    def __setstate__(self, state: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        type(self).container = collections.OrderedDict

    def append(self, value: Any) -> None:
        type(self).container = list


class _DryRun(pickle._Unpickler):
    """The unpickler in C would give a small file as much memory as it asks for, and so would later protocols."""

    dispatch = {  # noqa: RUF012
        ord(op.code): pickle._Unpickler.dispatch[ord(op.code)] for op in pickletools.opcodes if op.proto <= 2
    }

    def __init__(self, file: IO[bytes], witnesses: dict[str, type[_Witness]]) -> None:
        super().__init__(file, encoding="latin-1")
        self.witnesses = witnesses

    def find_class(self, module: str, name: str) -> type[_Witness]:
        modern = _compat_pickle.NAME_MAPPING.get((module, name))
        full = ".".join(modern or (_compat_pickle.IMPORT_MAPPING.get(module, module), name))
        if full not in self.witnesses and len(self.witnesses) >= limits.PICKLED_CLASSES:
            raise ArgumentError(f"it names more classes than the limit of {limits.PICKLED_CLASSES}")
        return self.witnesses.setdefault(full, type(full, (_Witness,), {}))

    def persistent_load(self, pid: Any) -> None:
        return None


def read(path: str) -> dict[str, Callable[[], object] | None]:
    """Return each name, with the plain container that can stand for it, if it is filled as one."""
    witnesses: dict[str, type[_Witness]] = {}
    try:
        with open(path, "rb") as file:
            if file.peek(2).startswith(b"PK"):
                archive = zipfile.ZipFile(file)
                member = next(name for name in archive.namelist() if name.partition("/")[2] == "data.pkl")
                _DryRun(archive.open(member), witnesses).load()
            else:
                for _ in range(_OLD_FORMAT_PICKLES):
                    _DryRun(file, witnesses).load()
    except (MemoryError, ArgumentError):
        raise
    except Exception:  # unpickling a damaged file can raise anything
        raise ArgumentError(
            "torch cannot read it safely: it was saved with a pickle protocol other than 2, or is damaged; if you "
            "trust it, save it again with torch.save(torch.load(path, weights_only=False), new_path)"
        ) from None
    return {name: witness.container for name, witness in witnesses.items()}
