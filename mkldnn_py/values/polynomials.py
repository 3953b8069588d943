"""Polynomials with integer coefficients, in variables that have numbers."""

from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # its variables in order, each as often as its power
Polynomial: TypeAlias = dict[Monomial, int]  # with no coefficient of 0


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """Return ``a + factor * b``."""
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
        if not total[monomial]:
            del total[monomial]
    return total


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    """Return ``a * b``."""
    total: Polynomial = {}
    for first, factor in a.items():
        total = add(total, {tuple(sorted(first + second)): own for second, own in b.items()}, factor)
    return total


def leading(a: Polynomial) -> Monomial:
    """Return the greatest monomial, in an order that multiplication keeps."""
    return max(a, key=lambda monomial: (len(monomial), monomial))


def divide(a: Polynomial, b: Polynomial, most_terms: int) -> Polynomial | None:
    """Return the quotient, if there is one of few terms that leaves no remainder."""
    quotient: Polynomial = {}
    divisor = leading(b)
    while a and len(quotient) < most_terms:
        variables = list(top := leading(a))
        for variable in divisor:
            if variable not in variables:
                return None
            variables.remove(variable)
        if a[top] % b[divisor]:
            return None
        term = {tuple(variables): a[top] // b[divisor]}
        quotient, a = quotient | term, add(a, multiply(term, b), -1)
    return None if a else quotient
