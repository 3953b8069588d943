"""`Formulas`: writes the sizes and the conditions of a trace as engine/formulas.h takes them."""

import functools
import struct
from typing import Any

from mkldnn_py.values.size_algebra import INT64
from mkldnn_py.values.size_trace import SizeTrace
from mkldnn_py.values.sizes import Real, Size


class Formulas:
    """The conditions come first, so that a call that breaks one is soon turned away."""

    def __init__(self, trace: SizeTrace) -> None:
        self._atoms = trace.atoms
        self._positions: dict[tuple[str, int, int], int] = {}
        self._known: dict[Size, int] = {}
        self._known_atoms: dict[int, int] = {}
        for core, (low, high) in trace.ranges.items():
            if low == high:
                self._require(self._of("==", core, low))
            if INT64[0] < low < high:
                self._require(self._of("<=", low, core))
            if low < high < INT64[1]:
                self._require(self._of("<=", core, high))
        for core, value in trace.exclusions:
            self._require(self._add("==", self._of("==", core, value), self.position(0)))

    @property
    def all(self) -> list[tuple[str, int, int]]:
        """Each as a function and two operands."""
        return list(self._positions)

    def position(self, number: Any) -> int:
        """Return the formula for a number. A float is given as its bits."""
        if isinstance(number, Real):
            return self._atom(number.atom)
        if isinstance(number, float):
            return self._add("number", struct.unpack("q", struct.pack("d", number))[0], 0)
        if not isinstance(number, Size):
            if not INT64[0] <= number <= INT64[1]:
                raise OverflowError("a size is past the limit of 2**63")
            return self._add("number", int(number), 0)
        if number not in self._known:
            terms = [
                self._joined(
                    "*", [*map(self._atom, monomial), *([] if monomial and own == 1 else [self.position(own)])]
                )
                for monomial, own in sorted(number.terms.items())
            ]
            self._known[number] = self._joined("+", terms)
        return self._known[number]

    def _atom(self, number: int) -> int:
        if number not in self._known_atoms:
            function, operands = self._atoms[number][:2]
            self._known_atoms[number] = (
                self._add(function, operands[0], 0) if function == "given" else self._of(function, *operands)
            )
        return self._known_atoms[number]

    def _of(self, function: str, *operands: Any) -> int:
        return self._add(function, self.position(operands[0]), self.position(operands[-1]))

    def _joined(self, function: str, positions: list[int]) -> int:
        return functools.reduce(functools.partial(self._add, function), positions)

    def _require(self, position: int) -> None:
        self._add("require", position, position)

    def _add(self, function: str, a: int, b: int) -> int:
        return self._positions.setdefault((function, a, b), len(self._positions))
