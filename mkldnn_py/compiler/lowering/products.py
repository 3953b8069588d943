"""Products of values that are not packed weights: MatMul, Gemm, Einsum and attention."""

import math
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops.operation import BOOL, F32, Form, broadcast
from mkldnn_py.ir.ops.products import einsum_terms
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import same, same_shape
from mkldnn_py.values.views import dense


def _matrices(b: StepBuilder, x: Located, shape: Shape, *, side_by_side: bool) -> Located:
    """Return `x` repeated to `shape`, with strides that the kernel takes."""
    if side_by_side and not same_shape(x.shape[-1:], shape[-1:]):
        x = x.seen_as(x.view.broadcast((*x.shape[:-1], shape[-1])))
    is_spread = side_by_side and not (same(x.shape[-1], 1) or same(x.view.strides[-1], 1))
    if is_spread or any(stride < 0 for stride in x.view.strides):
        x = b.in_layout(x)
    return x.seen_as(x.view.broadcast(shape))


def _product(b: StepBuilder, result: Located, operands: list[Located], **options: Any) -> Located:
    values = [result, *operands]
    views = [x.view for x in values]
    b.add(calls.attention(views, **options) if options else calls.matmul(*views), *[x.buffer for x in values])
    return result


def _matmul(b: StepBuilder, forms: Forms, left: Located, right: Located) -> Located | None:
    if left.dtype != F32:
        return None
    left = b.reshaped(left, (1, *left.shape)) if left.ndim == 1 else left
    right = b.reshaped(right, (*right.shape, 1)) if right.ndim == 1 else right
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    operands = [
        _matrices(b, x, (*batch, *x.shape[-2:]), side_by_side=index == 0) for index, x in enumerate((left, right))
    ]
    return b.reshaped(_product(b, b.new(dense((*batch, left.shape[-2], right.shape[-1]))), operands), forms[0].shape)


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


def _attend(
    b: StepBuilder,
    forms: Forms,
    query: Located,
    keys: Located,
    values: Located,
    mask: Located | None = None,
    *,
    scale: float,
    **options: Any,
) -> Located | None:
    if query.dtype != F32:
        return None
    *batch, rows, _ = shape = forms[0].shape
    operands = [
        _matrices(b, x, (*batch, *x.shape[-2:]), side_by_side=index == 0)
        for index, x in enumerate((query, keys, values))
    ]
    if mask is not None:
        operands.append(_matrices(b, mask, (*batch, rows, keys.shape[-1]), side_by_side=True))
    # Heads that lie side by side in the queries do so in the result, where joining them then takes no copy.
    view = operands[0].view.dense_like(shape)
    return _product(b, b.new(view if same(view.strides[-1], 1) else dense(shape)), operands, scale=scale, **options)


def _band(offset: int, *, is_causal: int = 0, left_window_size: int = -1, right_window_size: int = -1) -> Shape:
    """Return the keys that the first query sees, when `offset` of them come before it."""
    behind, ahead = left_window_size, 0 if is_causal else right_window_size
    first, end = calls.WHOLE_BAND
    return offset - behind if 0 <= behind < end else first, offset + ahead + 1 if 0 <= ahead < end else end


def _attention(
    b: StepBuilder,
    forms: Forms,
    query: Located,
    key: Located,
    value: Located,
    mask: Located | None = None,
    past_key: Located | None = None,
    past_value: Located | None = None,
    lengths: Located | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    outputs: int,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int | None = None,
    **window: int,
) -> list[Located] | None:
    def by_heads(x: Located, heads: int) -> Located:
        return (
            x
            if x.ndim == 4
            else b.apply("Transpose", b.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)), perm=(0, 2, 1, 3))
        )

    offset = 0 if past_key is None else past_key.shape[2]
    total = key.shape[-2] + offset
    is_float = all(x.dtype == F32 for x in (query, key, value)) and (mask is None or mask.dtype in (F32, BOOL))
    if (
        not is_float
        or not all((*query.shape, *key.shape, *value.shape))
        or softcap
        or lengths is not None
        or len(forms) > 3
        or (mask is not None and mask.shape[-1] != total)
    ):
        return None
    heads, key, value = by_heads(query, q_num_heads), by_heads(key, kv_num_heads), by_heads(value, kv_num_heads)
    if past_key is not None:
        key, value = b.apply("Concat", past_key, key, axis=2), b.apply("Concat", past_value, value, axis=2)
    if mask is not None and mask.dtype == BOOL:
        mask = b.apply("Where", mask, b.constant(0, F32), b.constant(-math.inf, F32))

    def grouped(x: Located) -> Located:
        """Split the heads into those of the keys, and those of the queries that share each."""
        batch, count, *matrix = (*[1] * (4 - x.ndim), *x.shape)
        groups = 1 if count == 1 else key.shape[1]
        return b.reshaped(x, (batch, groups, count // groups, *matrix))

    operands: Any = [x and grouped(x) for x in (heads, b.apply("Transpose", key, perm=(0, 1, 3, 2)), value, mask)]
    form, scale = (
        Form((*operands[0].shape[:-1], value.shape[3]), F32),
        int(heads.shape[3]) ** -0.5 if scale is None else scale,
    )
    result = _attend(b, [form], *operands, scale=scale, zeroes_masked_rows=1, band=_band(offset, **window))
    assert result is not None
    result = b.reshaped(result, (*heads.shape[:3], value.shape[3]))
    if query.ndim == 3:
        result = b.reshaped(b.apply("Transpose", result, perm=(0, 2, 1, 3)), forms[0].shape)
    return [result, key, value]


RULES: dict[str, Rule] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Attend": _attend,
    "Attention": _attention,
}
