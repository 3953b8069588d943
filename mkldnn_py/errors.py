"""Exceptions and warnings. Each error is an `Error` and also the builtin that fits it."""

import importlib
from collections.abc import Iterable
from types import ModuleType

from mkldnn_py.values.text import abridged


class Error(Exception):
    """Base of every error that mkldnn_py raises. However long the names that it quotes, its message is short."""

    def __init__(self, *args: object) -> None:
        super().__init__(*[abridged(arg) if isinstance(arg, str) else arg for arg in args])


class ArgumentError(Error, ValueError):
    """An argument has a value that cannot work."""


class OutOfRangeError(ArgumentError, IndexError):
    """An index that a network computed, or was given, lies outside its axis."""

    step: int | None = None  # of the program that met it
    indices: str | None = None  # the value that held it


class ArgumentTypeError(Error, TypeError):
    """An argument is the wrong kind of object, or has the wrong element type."""


class UnsupportedError(Error, RuntimeError):
    """A valid request that oneDNN, this CPU or this library cannot serve."""


class AllocationError(Error, MemoryError):
    """Memory could not be allocated."""

    @classmethod
    def of_address_space(cls, purpose: str, size: int) -> "AllocationError":
        """Return the error for a process that may not map `size` more bytes."""
        return cls(
            f"no memory to {purpose}: that needs {size >> 20} MiB of free address space; "
            "raise the process's limit (ulimit -v or -d, or vm.max_map_count)"
        )


class ExportError(Error, BufferError):
    """A Tensor cannot be shown as a buffer or through DLPack."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


class ArtifactError(Error, ValueError):
    """An artifact or pickle is damaged, is not ours, or comes from a newer release."""


class SourceError(Error, ValueError):
    """A checkpoint cannot be read or packed."""


class NoGraphError(SourceError):
    """A folder or a repository has a PyTorch checkpoint, and no one ONNX model."""


class PlanError(Error, ValueError):
    """A plan has a mistake in it, or does not fit its checkpoint."""


class RepackWarning(UserWarning):
    """A layer could not run its weight as stored, and keeps a repacked copy."""


def unsupported(heading: str, items: Iterable[str]) -> UnsupportedError:
    """Return an error that lists `items`. Each is kept short, and none is left out."""
    error = UnsupportedError()
    error.args = (f"{heading}: {'; '.join(map(abridged, items))}",)
    return error


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error}); install it with: pip install {module}"
        ) from None
