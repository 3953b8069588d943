"""Conditions on the sizes of a network's inputs. A traced model is its own function only where they hold.

A condition is an expression in postfix order. Its terms are numbers, the names of operators, and the size of an axis as
(the input's position, the axis).
"""

import functools
import math
import operator
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Port
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import at_most, equal, larger, of_reals, smaller

Term: TypeAlias = int | float | str | tuple[int, int]
Condition: TypeAlias = tuple[Term, ...]

_MOST_TERMS = 1000


class _SizeOperator(NamedTuple):
    arity: int
    function: Callable[..., Any]


_OPERATORS = {
    "+": _SizeOperator(2, operator.add),
    "*": _SizeOperator(2, operator.mul),
    "/": _SizeOperator(2, operator.truediv),
    "//": _SizeOperator(2, operator.floordiv),
    "%": _SizeOperator(2, operator.mod),
    "**": _SizeOperator(2, functools.partial(of_reals, "real **")),
    "==": _SizeOperator(2, equal),
    "!=": _SizeOperator(2, lambda a, b: 1 - equal(a, b)),
    "<": _SizeOperator(2, lambda a, b: 1 - at_most(b, a)),
    "<=": _SizeOperator(2, at_most),
    ">": _SizeOperator(2, lambda a, b: 1 - at_most(a, b)),
    ">=": _SizeOperator(2, lambda a, b: at_most(b, a)),
    "and": _SizeOperator(2, lambda a, b: (1 - equal(a, 0)) * b),
    "or": _SizeOperator(2, lambda a, b: a + equal(a, 0) * b),
    "min": _SizeOperator(2, smaller),
    "max": _SizeOperator(2, larger),
    "not": _SizeOperator(1, lambda a: equal(a, 0)),
    "abs": _SizeOperator(1, abs),
    "round": _SizeOperator(1, round),
    **{name: _SizeOperator(1, getattr(math, name)) for name in ("floor", "ceil", "trunc")},
    **{name: _SizeOperator(1, functools.partial(of_reals, name)) for name in ("float32", "sqrt", "log2")},
}


def _reduce(condition: Condition, leaf: Callable[[Any], Any], apply: Callable[[str, list[Any]], Any]) -> Any:
    stack: list[Any] = []
    for term in condition:
        if not isinstance(term, str):
            stack.append(leaf(term))
            continue
        arity = _OPERATORS[term].arity
        if len(stack) < arity:
            raise ArgumentError(f"{term!r} lacks an operand in a condition")
        stack[-arity:] = [apply(term, stack[-arity:])]
    if len(stack) != 1:
        raise ArgumentError("a condition must be one expression")
    return stack[0]


def holds(condition: Condition, shapes: Sequence[Shape]) -> bool:
    """Tell whether a condition is true of inputs of these shapes."""

    def value_of(term: Any) -> Any:
        return shapes[term[0]][term[1]] if isinstance(term, tuple) else term

    try:
        return bool(_reduce(condition, value_of, lambda name, operands: _OPERATORS[name].function(*operands)))
    except (ArithmeticError, ValueError):  # such as a division by a size of 0
        return False


def in_words(condition: Condition, ports: Sequence[Port]) -> str:
    """Return a condition as Python would write it, with the names of the sizes."""

    def name_of(term: Any) -> str:
        return str((ports[term[0]].shape or ())[term[1]] if isinstance(term, tuple) else term)

    def written(name: str, operands: list[str]) -> str:
        is_infix = len(operands) == 2 and name not in ("min", "max")
        return f"({f' {name} '.join(operands)})" if is_infix else f"{name}({', '.join(operands)})"

    text: str = _reduce(condition, name_of, written)
    return text[1:-1] if text.startswith("(") else text


def require_all(conditions: Sequence[Condition], ports: Sequence[Port], shapes: Sequence[Shape]) -> None:
    """Raise unless every condition holds."""
    for condition in conditions:
        if not holds(condition, shapes):
            sizes = dict.fromkeys(term for term in condition if isinstance(term, tuple))
            found = " and ".join(f"{in_words((size,), ports)} is {shapes[size[0]][size[1]]}" for size in sizes)
            raise ArgumentError(
                f"Network: it was exported for sizes where {in_words(condition, ports)}, but {found}. "
                "If the model takes such sizes, it may compute something else there: export it with an example of them"
            )


def condition_from_json(data: object, ports: Sequence[Port]) -> Condition:
    """Check a stored condition."""
    if not isinstance(data, list) or len(data) > _MOST_TERMS:
        raise ArgumentError(f"a condition is a list of up to {_MOST_TERMS} terms, not {reprlib.repr(data)}")
    condition = tuple(tuple(term) if isinstance(term, list) else term for term in data)
    for term in condition:
        if not _is_term(term, ports):
            raise ArgumentError(f"{reprlib.repr(term)} is no term of a condition")
    in_words(condition, ports)  # which counts the operands
    return condition


def _is_term(term: object, ports: Sequence[Port]) -> bool:
    if isinstance(term, tuple) and list(map(type, term)) == [int, int]:
        return term[0] in range(len(ports)) and term[1] in range(len(ports[term[0]].shape or ()))
    return term in _OPERATORS if isinstance(term, str) else isinstance(term, (int, float)) and abs(term) < 2**64
