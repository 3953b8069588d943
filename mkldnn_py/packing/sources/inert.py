"""Unpickle a PyTorch file with stand-ins for the classes and functions that it names, so that none of those runs."""

import collections
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from mkldnn_py import tensor
from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits

WHOLE_MODEL = (
    "it is a pickled whole model or holds other objects ({}), and loading those would run code; "
    "if you trust it, load it yourself and save the weights with torch.save(model.state_dict(), new_path)"
)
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


def load(torch: ModuleType, path: str, mapped: bool) -> Any:
    """Load a file with ``weights_only=True``. Each time that torch refuses a name, give it a stand-in and try again."""
    # What getattr finds, such as a class method, may be called in its turn.
    allowed: dict[str, Any] = {"Inert": Inert, "builtins.getattr": _stand_in("builtins.getattr", lambda: Inert)}
    # Leaving `safe_globals` forgets all that it was given, even what had been allowed before.
    ours = [] if tensor._restore in torch.serialization.get_safe_globals() else [tensor._restore]
    for _ in range(limits.PICKLED_CLASSES):
        try:
            with torch.serialization.safe_globals([*ours, *zip(allowed.values(), allowed, strict=True)]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except MemoryError:
            raise
        except Exception as error:  # unpickling a damaged file can raise anything
            message = str(error).partition("WeightsUnpickler error:")[2].strip() or str(error) or type(error).__name__
        if (match := re.search(r"GLOBAL (\S+) was not", message)) and not match[1].startswith("mkldnn_py."):
            name = match[1] if "." in match[1] else f"builtins.{match[1]}"
            allowed[name] = _stand_in(name)
        elif (match := re.search(r"Can only (SETITEM|append|extend).* <class '(.+)'>", message)) and match[
            2
        ] in allowed:
            allowed[match[2]] = _stand_in(match[2], collections.OrderedDict if match[1] == "SETITEM" else list)
        else:
            raise ArgumentError(_cause(message))
    raise ArgumentError(f"it names more classes than the limit of {limits.PICKLED_CLASSES}")


def _cause(message: str) -> str:
    if match := re.search(r"GLOBAL (\S+)", message):
        return WHOLE_MODEL.format(match[1])
    if "Unsupported operand" in message:
        return (
            "torch cannot read it safely: it was saved with a pickle protocol other than 2, or is damaged; if you "
            "trust it, save it again with torch.save(torch.load(path, weights_only=False), new_path)"
        )
    return f"torch cannot read it as weights: {message.strip().splitlines()[0]}"
