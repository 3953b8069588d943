"""Attention, rotary positions, and the caches of a stream."""

import math
from typing import Any

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.lowering.products import as_matrices
from mkldnn_py.compiler.steps import Located
from mkldnn_py.engine import calls
from mkldnn_py.ir.ops.operation import BOOL, F32, INT64, Form, with_size
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import same
from mkldnn_py.values.views import dense

_SWAP = (0, 2, 1, 3)  # of positions and heads


def _room_like(b: StepBuilder, x: Located, shape: Shape) -> Located:
    """Heads that lie side by side in `x` do so in the result, where joining them then takes no copy."""
    view = x.view.dense_like(shape)
    return b.new(view if same(view.strides[-1], 1) else dense(shape))


def _by_heads(b: StepBuilder, x: Located, heads: int) -> Located:
    if x.ndim == 4:
        return x
    return b.apply("Transpose", b.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)), perm=_SWAP)


def _shaped_as(b: StepBuilder, heads: Located, shape: Shape) -> Located:
    return heads if len(shape) == 4 else b.reshaped(b.apply("Transpose", heads, perm=_SWAP), shape)


def _attend(
    b: StepBuilder,
    forms: Forms,
    query: Located,
    keys: Located,
    values: Located,
    mask: Located | None = None,
    *,
    shares_heads: bool = False,
    shifts: Located | None = None,
    **options: Any,
) -> Located | None:
    """If it `shares_heads`, neighbouring query heads have one of the keys'. `shifts` move each sample's band."""
    if query.dtype != F32:
        return None

    def grouped(x: Located) -> Located:
        batch, count, *matrix = (*[1] * (4 - x.ndim), *x.shape)
        groups = 1 if same(count, 1) else keys.shape[1]
        return b.reshaped(x, (batch, groups, count // groups, *matrix))

    given, shape = [x for x in (query, keys, values, mask) if x is not None], forms[0].shape
    if shares_heads:
        given, shape = list(map(grouped, given)), with_size(shape, 1, keys.shape[1], shape[1] // keys.shape[1])
    matrices = [*[x.shape[-2:] for x in given[:3]], (shape[-2], keys.shape[-1])]
    operands = [as_matrices(b, x, (*shape[:-2], *matrices[k]), side_by_side=k in (0, 3)) for k, x in enumerate(given)]
    arrays = [_room_like(b, operands[0], shape), *operands]
    call = calls.attention([x.view for x in arrays], shifts=shifts.size if shifts else 0, **options)
    b.add(call, *[x.buffer for x in arrays], *([b.in_layout(shifts)] if shifts else []))
    return b.reshaped(arrays[0], forms[0].shape)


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
    queries_last: int = 0,
    **window: int,
) -> list[Located] | None:
    offset, count = 0 if past_key is None else past_key.shape[2], query.shape[-2]
    total = key.shape[-2] + offset
    is_float = all(x.dtype == F32 for x in (query, key, value)) and (mask is None or mask.dtype in (F32, BOOL))
    if (
        not is_float
        or not all((*query.shape, *key.shape, *value.shape))
        or (lengths is not None and (past_key or not window.get("is_causal") or lengths.size != query.shape[0]))
        or len(forms) > 3
        or (mask is not None and mask.shape[-1] != total)
    ):
        return None
    heads = _by_heads(b, query, q_num_heads)
    key, value = (_by_heads(b, x, kv_num_heads) for x in (key, value))
    if past_key is not None:
        key, value = b.apply("Concat", past_key, key, axis=2), b.apply("Concat", past_value, value, axis=2)
    if mask is not None and mask.dtype == BOOL:
        mask = b.apply("Where", mask, b.constant(0, F32), b.constant(-math.inf, F32))
    result = _attend(
        b,
        [Form((*heads.shape[:3], value.shape[3]), F32)],
        heads,
        b.apply("Transpose", key, perm=(0, 1, 3, 2)),
        value,
        mask,
        shares_heads=True,
        shifts=lengths and b.apply("Cast", lengths, to=INT64.name),
        scale=int(heads.shape[3]) ** -0.5 if scale is None else scale,
        softcap=max(softcap, 0),
        zeroes_masked_rows=1,
        band=_band(-count if lengths else total - count if queries_last else offset, **window),
    )
    assert result is not None
    return [_shaped_as(b, result, forms[0].shape), key, value]


def _rotate(
    b: StepBuilder, forms: Forms, x: Located, *angles: Located, interleaved: int = 0, shares_angles: int = 0
) -> Located | None:
    if x.dtype != F32:
        return None
    operands = [as_matrices(b, each, (*x.shape[:-1], each.shape[-1]), side_by_side=True) for each in (x, *angles)]
    arrays, pairs = [_room_like(b, operands[0], x.shape), *operands], angles[0].shape[-1] // (1 if shares_angles else 2)
    call = calls.rotate([each.view for each in arrays], pairs, bool(interleaved), bool(shares_angles))
    b.add(call, *[each.buffer for each in arrays])
    return arrays[0]


def _rotary(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    cos: Located,
    sin: Located,
    positions: Located | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Located | None:
    heads = _by_heads(b, x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    if x.dtype != F32 or not cos.shape[-1] == sin.shape[-1] == pairs:
        return None
    rows = [table if positions is None else b.apply("Gather", table, positions) for table in (cos, sin)]
    angles = [b.apply("Unsqueeze", each, b.integers(1)) for each in rows]
    return _shaped_as(b, b.apply("Rotate", heads, *angles, interleaved=interleaved, shares_angles=1), x.shape)


def _filled(b: StepBuilder, forms: Forms, room: Located, extent: Located, *, axis: int) -> Located:
    return room.seen_as(room.view._replace(shape=forms[0].shape))


def _append(
    b: StepBuilder, forms: Forms, room: Located, extent: Located, new: Located, *, axis: int, heads: int = 0
) -> Located:
    new = _by_heads(b, new, heads) if heads else new
    starts = with_size((0,) * room.ndim, axis, extent.shape[0] - extent.shape[1])
    b.copy(new, room.seen_as(room.view.window(starts, new.shape)))
    return _filled(b, forms, room, extent, axis=axis)


RULES: dict[str, Rule] = {
    "Attend": _attend,
    "Attention": _attention,
    "Rotate": _rotate,
    "RotaryEmbedding": _rotary,
    "Filled": _filled,
    "Append": _append,
}
