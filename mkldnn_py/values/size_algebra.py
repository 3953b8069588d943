"""`Algebra`: makes the `Size` and `Real` of one trace, each in a simple form, and knows their bounds."""

import math
import operator
from typing import Any, NamedTuple, TypeAlias

from mkldnn_py.values import polynomials
from mkldnn_py.values.polynomials import Polynomial
from mkldnn_py.values.sizes import (
    FUNCTIONS,
    Real,
    Size,
    Unknown,
    are_fixed,
    are_integers,
    example_of,
    magnitude,
    of_reals,
)

Bounds: TypeAlias = tuple[int, int]
INT64: Bounds = (-(2**63), 2**63 - 1)  # a program fits no call in which a value lies outside
_MOST_TERMS, _MOST_DEGREE = 16, 12  # a larger sum or product becomes an atom
_LARGE = 1 << 24


class Atom(NamedTuple):
    """A number that a call gives, or one of the `FUNCTIONS` of others."""

    function: str
    operands: tuple[Any, ...]
    example: Any
    bounds: Bounds
    magnitude: int


def terms_of(size: Any) -> Polynomial:
    """Return an int or a `Size` as a polynomial."""
    return size.terms if isinstance(size, Size) else {(): operator.index(size)} if size else {}


class Algebra:
    """Its `ranges` are conditions: the bounds that must hold for the core of a size, as `split` gives it."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.ranges: dict[Size, Bounds] = {}
        self._variables: list[Any] = []  # each atom alone
        self._made: dict[object, Any] = {}
        self._replacements: dict[int, Any] = {}  # of atoms, by equations
        self._closed: set[int] = set()  # atoms that stay as they are, though one of their operands is replaced
        self._simplest: dict[Unknown, Any] = {}

    def given(self, position: int, example: int) -> Any:
        """Return one of the numbers that a call gives."""
        return self._new_atom(Atom("given", (position,), example, INT64, _LARGE))

    def _new_atom(self, atom: Atom) -> Any:
        number = len(self.atoms)
        self.atoms.append(atom)
        is_real = isinstance(atom.example, float)
        self._variables.append(Real(self, number, atom.example) if is_real else self.size({(number,): 1}))
        return self._variables[number]

    def size(self, terms: Polynomial) -> Any:
        """Return the int or the `Size` of a polynomial."""
        if len(terms) == (() in terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self._made:
            factors = [(own, [self.atoms[number] for number in monomial]) for monomial, own in terms.items()]
            example = sum(own * math.prod(atom.example for atom in atoms) for own, atoms in factors)
            largest = max(abs(own) * math.prod(atom.magnitude for atom in atoms) for own, atoms in factors)
            self._made[key] = Size(self, terms, example, largest)
        return self._made[key]

    def add(self, a: Any, b: Any) -> Any:
        """Return ``a + b``."""
        if not are_integers(a, b):
            return of_reals("real +", a, b)
        terms = polynomials.add(terms_of(a), terms_of(b))
        if len(terms) <= _MOST_TERMS:
            return self.size(terms)
        (a_low, a_high), (b_low, b_high) = self.bounds(a), self.bounds(b)
        return self._atom("+", (a, b), (a_low + b_low, a_high + b_high), max(magnitude(a), magnitude(b)))

    def multiply(self, a: Any, b: Any) -> Any:
        """Return ``a * b``."""
        key = id(a), b if type(b) is int else (id(b),)
        if isinstance(a, Size) and key in self._made:
            return self._made[key]
        if not are_integers(a, b):
            return of_reals("real *", a, b)
        terms = polynomials.multiply(terms_of(a), terms_of(b))
        if len(terms) > _MOST_TERMS or max(map(len, terms), default=0) > _MOST_DEGREE:
            return self._atom("*", (a, b), _product(self.bounds(a), self.bounds(b)), magnitude(a) * magnitude(b))
        if isinstance(a, Size) and (type(b) is int or isinstance(b, Size)):
            self._made[key] = self.size(terms)
        return self.size(terms)

    def floor_divide(self, a: Any, b: Any) -> Any:
        """Return ``a // b``. The sign of `b` is a condition."""
        a, b = self.simplest(a), self.simplest(b)
        if not are_integers(a, b):
            return float(a) // float(b)
        if b < 0:
            a, b = -a, -b
        if are_fixed((a, b)) or b < 1:
            return example_of(a) // example_of(b)
        if (exact := polynomials.divide(terms_of(a), terms_of(b), _MOST_TERMS)) is not None:
            return self.size(exact)
        if isinstance(b, Size):
            low, high = self.bounds(a)
            return self._atom("//", (a, b), (min(low, 0), max(high, 0)))
        whole = {monomial: own // b for monomial, own in a.terms.items() if not monomial or not own % b}
        whole = {monomial: own for monomial, own in whole.items() if own}
        rest = polynomials.add(a.terms, whole, -b)
        common = math.gcd(b, *[own for monomial, own in rest.items() if monomial])
        a, b = self.size({monomial: own // common for monomial, own in rest.items() if own // common}), b // common
        low, high = self.bounds(a)
        return self.size(whole) + self._atom("//", (a, b), (low // b, high // b))

    def apply(self, function: str, *operands: Any) -> Any:
        """Return one of the `FUNCTIONS`."""
        operands = tuple(map(self.simplest, operands))
        if are_fixed(operands) or function in ("+", "*", "//"):
            return FUNCTIONS[function](*operands)
        if function not in ("min", "max", "<=", "=="):
            return self._atom(function, operands, (0, 1) if function in ("real <=", "real ==") else INT64)
        a, b = operands
        low, high = self.bounds(b - a)
        if function == "==":
            return 0 if low > 0 or high < 0 else 1 if low == high else self._atom(function, operands, (0, 1))
        if function == "<=":
            return 1 if low >= 0 else 0 if high < 0 else self._atom(function, operands, (0, 1))
        if low >= 0 or high <= 0:
            return a if (low >= 0) == (function == "min") else b
        low, high = map(FUNCTIONS[function], self.bounds(a), self.bounds(b))
        return self._atom(function, operands, (low, high))

    def _atom(self, function: str, operands: tuple[Any, ...], bounds: Bounds, largest: int = _LARGE) -> Any:
        example = FUNCTIONS[function](*map(example_of, operands))
        numbers = [example, *map(example_of, operands)]
        if not all(math.isfinite(x) if isinstance(x, float) else INT64[0] <= x <= INT64[1] for x in numbers):
            raise OverflowError("a size is past the limit of 2**63")
        if bounds[0] == bounds[1]:
            return bounds[0]
        key = function, *[(id(x),) if isinstance(x, Unknown) else repr(x) for x in operands]
        if key not in self._made:
            self._made[key] = self._new_atom(Atom(function, operands, example, _within(bounds, INT64), largest))
        return self.simplest(self._made[key])

    def split(self, size: Size) -> tuple[int, Size, int]:
        """Return a size as ``factor * core + constant``, where all such multiples and shifts have one core."""
        varying = {monomial: own for monomial, own in size.terms.items() if monomial}
        factor = math.gcd(*varying.values()) * (1 if varying[polynomials.leading(varying)] > 0 else -1)
        return factor, self.size({monomial: own // factor for monomial, own in varying.items()}), size.terms.get((), 0)

    def bounds(self, size: Any) -> Bounds:
        """Return the least and the greatest value that an integer can have under the conditions so far."""
        if not isinstance(size := self.simplest(size), Size):
            return size, size
        factor, core, constant = self.split(size)
        low = high = 0
        for monomial, own in core.terms.items():
            term = own, own
            for number in monomial:
                term = _product(term, _within(self.atoms[number].bounds, self.ranges.get(self._variables[number])))
            low, high = low + term[0], high + term[1]
        low, high = _product((factor, factor), _within((low, high), self.ranges.get(core)))
        return low + constant, high + constant

    def replace(self, number: int, value: Any) -> None:
        """Write `value` for an atom from now on."""
        self._closed.update(other for other in atoms_in(value) if self.reads(other, number))
        self._replacements[number] = value
        self._simplest.clear()

    def reads(self, number: int, other: int) -> bool:
        """Tell whether an atom is a function of another."""
        seen: set[int] = set()
        pending = [number]
        while pending:
            found = {inner for x in self.atoms[pending.pop()].operands for inner in atoms_in(x) if inner >= other}
            pending += found - seen
            seen |= found
        return other in seen

    def simplest(self, x: Any) -> Any:
        """Return a number with every replacement made."""
        if not self._replacements or not isinstance(x, Unknown):
            return x
        if x not in self._simplest:
            self._simplest[x] = x  # what it is while its own atoms are made again
            self._simplest[x] = self._rebuilt(x)
        return self._simplest[x]

    def _rebuilt(self, x: Any) -> Any:
        numbers = atoms_in(x)
        if x is not self._variables[numbers[0]]:
            new = {number: self.simplest(self._variables[number]) for number in numbers}
            if all(value is self._variables[number] for number, value in new.items()):
                return x
            return sum(own * math.prod(new[number] for number in monomial) for monomial, own in x.terms.items())
        if numbers[0] in self._replacements:
            return self.simplest(self._replacements[numbers[0]])
        atom = self.atoms[numbers[0]]
        if numbers[0] in self._closed or all(self.simplest(operand) is operand for operand in atom.operands):
            return x
        return self.apply(atom.function, *atom.operands)


def atoms_in(x: Any) -> list[int]:
    """Return the atoms that a number is written in, and not those within them."""
    if isinstance(x, Size):
        return sorted({number for monomial in x.terms for number in monomial})
    return [x.atom] if isinstance(x, Real) else []


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _within(bounds: Bounds, others: Bounds | None) -> Bounds:
    return bounds if others is None else (max(bounds[0], others[0]), min(bounds[1], others[1]))
