"""Unpickle a PyTorch file with stand-ins for the classes and functions that it names, so that none of those runs."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from mkldnn_py import tensor
from mkldnn_py.checkpoints.sources import pickled_names
from mkldnn_py.errors import ArgumentError

WHOLE_MODEL = (
    "it is a pickled whole model or holds other objects ({}), and loading those would run code; "
    "if you trust it, load it yourself and save the weights with torch.save(model.state_dict(), new_path)"
)
_RESTORE = f"{tensor._restore.__module__}.{tensor._restore.__name__}"
_NO_STAND_INS = ("mkldnn_py", "sys", "os", "posix", "nt")  # our packed models, and the modules that torch blocks
_PLAIN_NUMBERS = re.compile(r"b1|[iuf][1248]|c8|c16")


class Inert:
    """Stands for an object of any class. It only keeps what the pickle gives it, as its `parts`."""

    parts: list[Any]

    def __new__(cls, *arguments: Any) -> "Inert":
        made = super().__new__(cls)
        made.parts = list(arguments)
        return made

    def __setstate__(self, state: Any) -> None:
        self.parts.append(state)


class _InertArray(Inert):
    """Stands for a NumPy array, and acts as one if it holds plain numbers."""

    def __setstate__(self, state: Any) -> None:
        _, shape, kind, is_fortran, data = state
        code, (_, byte_order, *_) = kind.parts[0], kind.parts[-1]
        if isinstance(data, bytes) and _PLAIN_NUMBERS.fullmatch(code):
            values = np.frombuffer(data, np.dtype(code).newbyteorder(byte_order))
            self.parts = [values.reshape(shape, order="F" if is_fortran else "C")]
        else:
            self.parts = [data]


def array_in(value: Any) -> Any:
    """Return the array that a stand-in has read, and anything else as it is."""
    return value.parts[0] if isinstance(value, _InertArray) and value.parts else value


def _stand_in(name: str, result: Callable[[], object] | None = None) -> type:
    """Return a class to take the place of `name`. It may give another `result`: torch fills only plain containers."""
    members = {"__new__": lambda *_: result()} if result else {}
    base = _InertArray if name.endswith(".multiarray._reconstruct") else Inert
    return type(name, (base,), {"__module__": "builtins", **members})


def load(torch: ModuleType, path: str, unpickle: Callable[[], Any]) -> Any:
    """Let `unpickle` load the weights alone of a file. Torch prefers what it allows by itself to our stand-ins."""
    named = pickled_names.read(path)
    if refused := [name for name in named if name.split(".")[0] in _NO_STAND_INS and name != _RESTORE]:
        raise ArgumentError(WHOLE_MODEL.format(refused[0]))
    named["builtins.getattr"] = lambda: Inert  # what it finds, such as a class method, may be called in its turn
    allowed = [(_stand_in(name, result), name) for name, result in named.items() if name != _RESTORE]
    # Leaving `safe_globals` forgets all that it was given, even what had been allowed before.
    ours = [] if tensor._restore in torch.serialization.get_safe_globals() else [tensor._restore]
    try:
        with torch.serialization.safe_globals([*ours, (Inert, "Inert"), *allowed]):
            return unpickle()
    except MemoryError:
        raise
    except Exception as error:  # unpickling a damaged file can raise anything
        cause = str(error.__context__ or error) or type(error).__name__
        raise ArgumentError(f"torch cannot read it as weights: {cause.splitlines()[0]}") from None
