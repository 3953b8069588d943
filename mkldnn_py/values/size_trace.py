"""`SizeTrace`: answers questions about sizes by the example, and notes the conditions under which the answers hold."""

from typing import Any

from mkldnn_py.values.size_algebra import INT64, Algebra, atoms_in
from mkldnn_py.values.sizes import Real, Size, are_integers, at_most, equal, example_of


class SizeTrace(Algebra):
    """The conditions are its `ranges`, and its `exclusions`: values that the core of a size must not have.

    While it `solves`, an equation replaces one of its atoms. One that `seeks_example` grants equations that its example
    breaks, and so ends with sizes that fit each other. Its conditions mean nothing.
    """

    def __init__(self, *, seeks_example: bool = False) -> None:
        super().__init__()
        self.exclusions: dict[tuple[Size, int], None] = {}
        self.solves, self._seeks_example = True, seeks_example

    def is_true(self, x: Any) -> bool:
        """Answer ``bool(x)``."""
        x = self.simplest(x)
        if isinstance(x, Size) and list(x.terms.values()) == [1] and len(monomial := next(iter(x.terms))) == 1:
            function, operands = self.atoms[monomial[0]][:2]
            if function in ("==", "<="):
                return (self.is_equal if function == "==" else self.is_at_most)(*operands)
        return not self.is_equal(x, 0)

    def is_at_most(self, a: Any, b: Any) -> bool:
        """Answer ``a <= b``."""
        if not are_integers(a, b):
            return self.is_true(at_most(a, b))
        room = self.simplest(b - a)
        low, high = self.bounds(room)
        if low >= 0 or high < 0:
            return low >= 0
        self._note_not_negative(room if room.example >= 0 else -room - 1)
        return bool(room.example >= 0)

    def is_equal(self, a: Any, b: Any) -> bool:
        """Answer ``a == b``."""
        if not are_integers(a, b):
            return self.is_true(equal(a, b))
        difference = self.simplest(a - b)
        low, high = self.bounds(difference)
        if low > 0 or high < 0 or low == high:
            return low == high == 0
        factor, core, constant = self.split(difference)
        if constant % factor:
            return False
        if difference.example == 0:
            self.ranges[core] = (core.example, core.example)
            self._solve(core - core.example)
            return True
        if self._seeks_example and self._solve(core + constant // factor):
            return True
        if low == 0 or high == 0:
            self._note_not_negative((difference if low == 0 else -difference) - 1)
        else:
            self.exclusions[core, -constant // factor] = None
        return False

    def fixed(self, x: Any) -> Any:
        """Return the example's value, on the condition that every call has it."""
        x = self.simplest(x)
        if isinstance(x, (Size, Real)):
            self.is_equal(x, x.example)
        return example_of(x)

    def remainder(self, a: Any, b: Any) -> Any:
        """Return ``a % b``, and note its bounds, which its polynomial does not show."""
        if not are_integers(a, b):
            return float(a) % float(b)
        rest = a - a // b * b
        if b > 0:
            self.is_at_most(0, rest)
            self.is_at_most(rest, b - 1)
        return rest

    def _note_not_negative(self, size: Size) -> None:
        factor, core, constant = self.split(size)
        low, high = self.ranges.get(core, INT64)
        if factor > 0:
            self.ranges[core] = max(low, -(constant // factor)), high
        else:
            self.ranges[core] = low, min(high, constant // -factor)

    def _solve(self, zero: Size) -> bool:
        """Replace an atom so that `zero` is 0: by a sum and not a difference if that can be, and the latest atom."""
        solutions = []
        for number in atoms_in(zero) if self.solves else ():
            own = zero.terms.get((number,), 0)
            if abs(own) == 1 and sum(number in monomial for monomial in zero.terms) == 1:
                value = self.size({(number,): 1}) - own * zero
                if zero.example == 0 or self._may_become(number, value):
                    is_sum = not isinstance(value, Size) or all(value.terms[term] > 0 for term in value.terms if term)
                    solutions.append((is_sum, number, value))
        if solutions:
            self.replace(*max(solutions, key=lambda solution: solution[:2])[1:])
        return bool(solutions)

    def _may_become(self, number: int, value: Any) -> bool:
        """Code asks whether a size is 1 without needing it to be."""
        is_free = self.atoms[number].function == "given" and not any(self.reads(x, number) for x in atoms_in(value))
        return is_free and example_of(value) > 1
