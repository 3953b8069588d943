"""Products of values that are not packed weights: MatMul, Gemm and Einsum."""

import math

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops.operation import F32, broadcast
from mkldnn_py.ir.ops.products import einsum_terms
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import same, same_shape
from mkldnn_py.values.views import dense


def as_matrices(b: StepBuilder, x: Located, shape: Shape, *, side_by_side: bool) -> Located:
    """Return `x` repeated to `shape`, with strides that the kernel takes."""
    if side_by_side and not same_shape(x.shape[-1:], shape[-1:]):
        x = x.seen_as(x.view.broadcast((*x.shape[:-1], shape[-1])))
    is_spread = side_by_side and not (same(x.shape[-1], 1) or same(x.view.strides[-1], 1))
    if is_spread or any(stride < 0 for stride in x.view.strides):
        x = b.in_layout(x)
    return x.seen_as(x.view.broadcast(shape))


def _matmul(b: StepBuilder, forms: Forms, left: Located, right: Located) -> Located | None:
    if left.dtype != F32:
        return None
    left = b.reshaped(left, (1, *left.shape)) if left.ndim == 1 else left
    right = b.reshaped(right, (*right.shape, 1)) if right.ndim == 1 else right
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    operands = [
        as_matrices(b, x, (*batch, *x.shape[-2:]), side_by_side=index == 0) for index, x in enumerate((left, right))
    ]
    values = [b.new(dense((*batch, left.shape[-2], right.shape[-1]))), *operands]
    b.add(calls.matmul(*[x.view for x in values]), *[x.buffer for x in values])
    return b.reshaped(values[0], forms[0].shape)


def _gemm(
    b: StepBuilder,
    forms: Forms,
    left: Located,
    right: Located,
    term: Located | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Located | None:
    if left.dtype != F32:
        return None

    def scaled(x: Located, factor: float) -> Located:
        return x if factor == 1 else b.apply("Mul", x, b.constant(factor, F32))

    def swapped(x: Located, is_swapped: int) -> Located:
        return b.apply("Transpose", x, perm=(*range(x.ndim - 2), -1, -2)) if is_swapped and x.ndim > 1 else x

    product = scaled(b.apply("MatMul", swapped(left, transA), swapped(right, transB)), alpha)
    return product if term is None or beta == 0 else b.apply("Add", product, scaled(term, beta))


def _einsum(b: StepBuilder, forms: Forms, *inputs: Located, equation: str) -> Located | None:
    """Two operands, each of whose letters is in the other or in the result, make one MatMul."""
    terms, result = einsum_terms(equation, [x.shape for x in inputs])
    if len(inputs) != 2 or forms[0].dtype != F32 or any(len(set(term)) < len(term) for term in terms):
        return None
    sizes = [dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, inputs, strict=True)]
    shared = [letter for letter in terms[0] if letter in terms[1]]
    rows, columns = ([letter for letter in term if letter not in shared] for term in terms)
    if not set(rows + columns) <= set(result) or any(sizes[0][letter] != sizes[1][letter] for letter in shared):
        return None
    batch, summed = ([letter for letter in shared if (letter in result) is kept] for kept in (True, False))
    size, operands = sizes[0] | sizes[1], []
    for x, term, groups in zip(inputs, terms, ((rows, summed), (summed, columns)), strict=True):
        ordered = b.apply("Transpose", x, perm=[term.index(letter) for letter in (*batch, *groups[0], *groups[1])])
        shape = (
            *[size[letter] for letter in batch],
            *[math.prod(size[letter] for letter in group) for group in groups],
        )
        operands.append(b.reshaped(ordered, shape))
    letters = batch + rows + columns
    product = b.reshaped(b.apply("MatMul", *operands), tuple(size[letter] for letter in letters))
    return b.apply("Transpose", product, perm=[letters.index(letter) for letter in result])


RULES: dict[str, Rule] = {"MatMul": _matmul, "Gemm": _gemm, "Einsum": _einsum}
