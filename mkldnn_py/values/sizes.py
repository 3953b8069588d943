"""Numbers that follow from the sizes of a call: `Size`, which stands wherever an int does, and `Real`.

Each has the value that it takes in one example. Code that compares one gets the example's answer, and the trace notes
the condition under which that is the answer. So any code is right for all the calls that meet the conditions.

Each condition may cost a program, though. Where either answer would do, ask `same` or `magnitude`, which note none.
Use `larger`, `smaller`, `at_most` and `equal` to compute without choosing. All take plain numbers too.
"""

import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from numbers import Number
from typing import Any

from mkldnn_py.values.polynomials import Polynomial

EXACT_IN_FLOAT32 = 1 << 24
# What each function of engine/formulas.cpp gives for plain numbers.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("+", "real +"), operator.add),
    **dict.fromkeys(("*", "real *"), operator.mul),
    **dict.fromkeys(("<=", "real <="), lambda a, b: int(a <= b)),
    **dict.fromkeys(("==", "real =="), lambda a, b: int(a == b)),
    "//": operator.floordiv,
    "min": min,
    "max": max,
    "real": float,
    "of float32": lambda bits: struct.unpack("f", struct.pack("i", bits))[0],
    "integer": math.trunc,
    "real /": operator.truediv,
    "real **": math.pow,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "floor": lambda x: float(math.floor(x)),
    "round": lambda x: float(round(x)),
    "float32": lambda x: struct.unpack("f", struct.pack("f", x))[0],
}


class Unknown:
    """What `Size` and `Real` share. Equal expressions of one trace are one object."""

    __slots__ = ("example", "trace")
    __array_ufunc__ = None
    trace: Any
    example: Any

    def __add__(self, other: Any) -> Any:
        return self.trace.add(self, other)

    def __mul__(self, other: Any) -> Any:
        return self.trace.multiply(self, other) if isinstance(other, (Number, Unknown)) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return of_reals("real /", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return of_reals("real /", other, self)

    def __floordiv__(self, other: Any) -> Any:
        return self.trace.floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self.trace.floor_divide(other, self)

    def __mod__(self, other: Any) -> Any:
        return self.trace.remainder(self, other)

    def __rmod__(self, other: Any) -> Any:
        return self.trace.remainder(other, self)

    def __abs__(self) -> Any:
        return larger(self, -self)

    def __trunc__(self) -> Any:
        return self if isinstance(self, Size) else self.trace.apply("integer", self)

    def __floor__(self) -> Any:
        return self if isinstance(self, Size) else math.trunc(of_reals("floor", self))

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __round__(self) -> Any:
        return self if isinstance(self, Size) else math.trunc(of_reals("round", self))

    # All that follow note conditions.

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, (Number, Unknown)) and self.trace.is_equal(self, other))

    def __le__(self, other: Any) -> bool:
        return bool(self.trace.is_at_most(self, other))

    def __ge__(self, other: Any) -> bool:
        return bool(self.trace.is_at_most(other, self))

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __bool__(self) -> bool:
        return bool(self.trace.is_true(self))

    def __float__(self) -> float:
        return float(self.trace.fixed(self))

    def __int__(self) -> int:
        return int(self.trace.fixed(math.trunc(self)))

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return repr(self.example)


class Size(Unknown):
    """An integer: a polynomial in the atoms of its trace."""

    __slots__ = ("magnitude", "terms")

    def __init__(self, trace: Any, terms: Polynomial, example: int, magnitude: int) -> None:
        self.trace, self.terms, self.example, self.magnitude = trace, terms, example, magnitude

    def __index__(self) -> int:
        return int(self)


class Real(Unknown):
    """A finite double: one atom of its trace."""

    __slots__ = ("atom",)

    def __init__(self, trace: Any, atom: int, example: float) -> None:
        self.trace, self.atom, self.example = trace, atom, example


def _apply(function: str, *operands: Any) -> Any:
    for operand in operands:
        if isinstance(operand, Unknown):
            return operand.trace.apply(function, *operands)
    return FUNCTIONS[function](*operands)


def are_integers(*numbers: Any) -> bool:
    """Tell whether none is a float or a `Real`."""
    return not any(isinstance(number, (float, Real)) for number in numbers)


def as_real(number: Any) -> Any:
    """Return a number as a float or a `Real`."""
    return number if isinstance(number, Real) else _apply("real", number)


def whole_if_exact(number: Any) -> Any:
    """Return a float as an int, if it is one that float32 holds exactly."""
    is_whole = isinstance(number, float) and number.is_integer() and abs(number) <= EXACT_IN_FLOAT32
    return int(number) if is_whole else number


def of_reals(function: str, *operands: Any) -> Any:
    """Return one of the `FUNCTIONS` that take doubles."""
    return _apply(function, *map(as_real, operands))


def larger(a: Any, b: Any) -> Any:
    """Return `max`."""
    return _apply("max", a, b) if are_integers(a, b) else max(a, b)


def smaller(a: Any, b: Any) -> Any:
    """Return `min`."""
    return _apply("min", a, b) if are_integers(a, b) else min(a, b)


def at_most(a: Any, b: Any) -> Any:
    """Return 1 if ``a <= b``, and else 0."""
    return _apply("<=", a, b) if are_integers(a, b) else of_reals("real <=", a, b)


def equal(a: Any, b: Any) -> Any:
    """Return 1 if ``a == b``, and else 0."""
    return _apply("==", a, b) if are_integers(a, b) else of_reals("real ==", a, b)


def same(a: Any, b: Any) -> bool:
    """Tell whether two sizes are known to be equal, in every call that meets the conditions so far."""
    if a is b:
        return True
    if not isinstance(a, Size) and not isinstance(b, Size):
        return bool(a == b)
    trace = (a if isinstance(a, Size) else b).trace
    return bool(example_of(a) == example_of(b) and trace.bounds(a - b) == (0, 0))


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Tell whether two lists of sizes are the `same`."""
    return len(a) == len(b) and all(map(same, a, b))


def magnitude(size: Any) -> int:
    """Return the absolute value that a size has if every free one is very large."""
    return size.magnitude if isinstance(size, Size) else abs(size)


def example_of(number: Any) -> Any:
    """Return the value in the example."""
    return number.example if isinstance(number, Unknown) else number


def simplest(number: Any) -> Any:
    """Return a number in the terms that the equations so far have left."""
    return number.trace.simplest(number) if isinstance(number, Unknown) else number


def are_fixed(numbers: Iterable[Any]) -> bool:
    """Tell whether all are plain numbers."""
    return not any(isinstance(number, Unknown) for number in numbers)
