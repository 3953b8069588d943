"""Put routines together into a `Sequence`."""

from typing import NamedTuple

from mkldnn_py.onednn._routine import Routine, Sequence
from mkldnn_py.values.dtypes import Array

ALIGNMENT = 64


class Place(NamedTuple):
    """Where an argument of a routine begins."""

    base: int | Array | None  # an argument of the sequence, a constant, or None for the workspace
    offset: int = 0  # in bytes


class SequenceBuilder:
    """Collects the calls of a sequence that has `count` arguments."""

    def __init__(self, count: int) -> None:
        self._count, self._workspace = count, 0
        self._calls: list[tuple[Routine, tuple[Place, ...]]] = []

    def temporary(self, nbytes: int) -> Place:
        """Return room that lasts for one run."""
        place = Place(None, self._workspace)
        self._workspace += aligned(nbytes)
        return place

    def add(self, routine: Routine, *places: Place) -> None:
        """Append a call."""
        self._calls.append((routine, places))

    def finish(self) -> Sequence:
        """Return the sequence."""
        return Sequence(self._count, self._calls)


def aligned(nbytes: int) -> int:
    """Round a size up to whole cache lines."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT
