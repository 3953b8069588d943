"""Put calls together into a `Program`."""

from typing import NamedTuple

from mkldnn_py.engine._program import Program
from mkldnn_py.engine.calls import Call
from mkldnn_py.values.dtypes import Array


class Place(NamedTuple):
    """Where an argument of an operator begins."""

    base: int | Array  # an argument of the program, a constant, or below 0 a temporary buffer
    offset: int = 0  # in bytes


class ProgramBuilder:
    """Collects the steps of a program that has `count` arguments."""

    def __init__(self, count: int) -> None:
        self._count, self._temporaries = count, 0
        self.steps: list[tuple[Call, tuple[Place, ...]]] = []

    def temporary(self) -> Place:
        """Return a buffer that is as large as its steps need, and lasts from the first of them to the last."""
        self._temporaries += 1
        return Place(-self._temporaries)

    def add(self, call: Call, *places: Place) -> None:
        """Append a step."""
        self.steps.append((call, places))

    def finish(self) -> Program:
        """Return the program."""
        return Program(self._count, self.steps)


def alone(call: Call, count: int, isa: str | None = None) -> Program:
    """Return the program of one call, with its `count` arguments."""
    return Program(count, [(call, map(Place, range(count)))], isa)
