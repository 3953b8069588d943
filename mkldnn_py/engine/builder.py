"""Put calls together into a `Program`."""

from typing import NamedTuple

from mkldnn_py.engine._program import Program
from mkldnn_py.engine.calls import Call
from mkldnn_py.values.dtypes import Array

ALIGNMENT = 64


class Place(NamedTuple):
    """Where an argument of an operator begins."""

    base: int | Array | None  # an argument of the program, a constant, or None for the workspace
    offset: int = 0  # in bytes


class ProgramBuilder:
    """Collects the steps of a program that has `count` arguments."""

    def __init__(self, count: int) -> None:
        self._count, self._workspace = count, 0
        self.steps: list[tuple[Call, tuple[Place, ...]]] = []

    def temporary(self, nbytes: int) -> Place:
        """Return room that lasts for one run."""
        place = Place(None, self._workspace)
        self._workspace += aligned(nbytes)
        return place

    def add(self, call: Call, *places: Place) -> None:
        """Append a step."""
        self.steps.append((call, places))

    def finish(self) -> Program:
        """Return the program."""
        return Program(self._count, self.steps)


def alone(call: Call, count: int, isa: str | None = None) -> Program:
    """Return the program of one call, with its `count` arguments."""
    return Program(count, [(call, map(Place, range(count)))], isa)


def aligned(nbytes: int) -> int:
    """Round a size up to whole cache lines."""
    return -(-nbytes // ALIGNMENT) * ALIGNMENT
