"""Matrix products."""

import re
import string
from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import Form, Formed, Operation, broadcast, common_type, layer_type, require, widened
from mkldnn_py.values.dtypes import Array, Shape


def matmul_form(a: Formed, b: Formed) -> Form:
    """The form of NumPy's matmul."""
    require(a.ndim and b.ndim and a.shape[-1] == b.shape[-2 if b.ndim > 1 else 0], "equal inner sizes")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return Form((*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns), common_type(a, b))


def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    product = widened(a.mT if transA and a.ndim > 1 else a) @ widened(b.T if transB else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None or beta == 0 else product + (c if beta == 1 else beta * widened(c))


def _swapped(x: Formed) -> Form:
    return Form((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype)


def _gemm_form(
    a: Formed, b: Formed, c: Formed | None = None, *, transA: int = 0, transB: int = 0, **factors: float
) -> Form:
    require(b.ndim == 2, "a matrix to multiply by")
    shape = matmul_form(_swapped(a) if transA and a.ndim > 1 else a, _swapped(b) if transB else b).shape
    require(c is None or broadcast(shape, c.shape) == shape, "a term that broadcasts to the product")
    return Form(shape, common_type(a, b, c))


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Any:
    """A MatMul or a Gemm with a constant (out, in) weight."""
    return widened(x) @ widened(weight).T + (0 if bias is None else bias)


def _linear_form(x: Formed, weight: Formed, bias: Formed | None = None) -> Form:
    outputs, inputs = weight.shape
    require(x.shape[-1:] == (inputs,), f"an input with {inputs} features")
    require(bias is None or bias.shape == (outputs,), f"a bias of {outputs} values")
    return Form((*x.shape[:-1], outputs), layer_type(x, weight, bias))


def einsum_terms(equation: str, shapes: list[Shape]) -> tuple[list[str], str]:
    """Return a letter for each axis of each operand, and of the result."""
    require(re.fullmatch(r"[a-zA-Z,. ]*(->[a-zA-Z. ]*)?", equation), "an equation of letters")
    given, arrow, result = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms, longest = [], ""
    for term, shape in zip(given.split(","), shapes, strict=True):
        unnamed = spare[: max(len(shape) - len(term) + 3, 0)][::-1] if "..." in term else ""
        terms.append(term.replace("...", unnamed, 1))
        longest = max(longest, unnamed, key=len)
        require(len(terms[-1]) == len(shape) and "." not in terms[-1], f"a letter for each axis of {shape}")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    return terms, result.replace("...", longest, 1)


def _einsum(first: Array, *others: Array, equation: str) -> Any:
    terms, result = einsum_terms(equation, [x.shape for x in (first, *others)])
    return np.einsum(f"{','.join(terms)}->{result}", *map(widened, (first, *others)), optimize=bool(others))


def _einsum_form(*inputs: Formed, equation: str) -> Form:
    terms, result = einsum_terms(equation, [x.shape for x in inputs])
    sizes: dict[str, Shape] = {}
    for term, x in zip(terms, inputs, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            sizes[letter] = broadcast(sizes.get(letter, (1,)), (size,))
    require(
        len(set(result)) == len(result) and set(result) <= set(sizes), "a result of different letters of its inputs"
    )
    return Form([sizes[letter][0] for letter in result], common_type(*inputs))


OPS: dict[str, Operation] = {
    "MatMul": Operation(lambda a, b: widened(a) @ widened(b), matmul_form),
    "Gemm": Operation(_gemm, _gemm_form),
    "Linear": Operation(_linear, _linear_form),
    "Einsum": Operation(_einsum, _einsum_form),
}
