"""Attention, as ONNX has it and as it is recognised, and rotary embeddings."""

import math
from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import (
    BOOL,
    Form,
    Formed,
    Operation,
    broadcast,
    common_type,
    require,
    same_form,
    widened,
    with_size,
)
from mkldnn_py.ir.ops.products import matmul_form
from mkldnn_py.ir.ops.reductions import softmax
from mkldnn_py.values.dtypes import Array, Shape


def _probabilities(scores: Array, zeroes_masked_rows: int) -> Array:
    result = softmax(scores, -1)
    return np.where((scores == -np.inf).all(-1, keepdims=True), 0, result) if zeroes_masked_rows else result


def _attend(
    query: Array,
    keys: Array,
    values: Array,
    mask: Array | None = None,
    *,
    scale: float,
    mask_replaces: int = 0,
    zeroes_masked_rows: int = 0,
    zeroes_nan_rows: int = 0,
    softcap: float = 0.0,
) -> Any:
    """The keys are transposed already. The mask is added, or else it replaces a score wherever it is not 0.

    A query's probabilities may be zeroed if it sees no key, or if they are NaN for any reason.
    """
    scores = query @ keys * scale
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    if mask is not None:
        scores = np.where(mask == 0, scores, mask) if mask_replaces else scores + mask
    weights = _probabilities(scores, zeroes_masked_rows)
    return (np.where(np.isnan(weights), 0, weights) if zeroes_nan_rows else weights) @ values


def _attend_form(query: Formed, keys: Formed, values: Formed, mask: Formed | None = None, **attributes: Any) -> Form:
    require(min(query.ndim, keys.ndim, values.ndim) >= 2, "matrices")
    scores = matmul_form(query, keys)
    require(mask is None or broadcast(scores.shape, mask.shape) == scores.shape, "a mask that broadcasts to the scores")
    common_type(query, mask)
    return matmul_form(scores, values)


def shape_by_heads(x: Formed, heads: int | None) -> Shape:
    """Return (batch, heads, positions, size) for that, or for (batch, positions, features)."""
    if x.ndim == 4:
        return x.shape
    require(x.ndim == 3 and heads and x.shape[2] % heads == 0, "4 axes, or 3 and a number of heads that divides them")
    assert heads is not None
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads


def _by_heads(x: Array, heads: int | None) -> Array:
    batch, heads, positions, size = shape_by_heads(x, heads)
    return x if x.ndim == 4 else x.reshape(batch, positions, heads, size).swapaxes(1, 2)


def visible_keys(
    queries: int, keys: int, offset: Any, *, is_causal: int = 0, left_window_size: int = -1, right_window_size: int = -1
) -> Array:
    """Return which keys each query may see by position alone, when `offset` keys come before the first query."""
    ahead = np.arange(keys) - (np.arange(queries)[:, None] + offset)
    most = 0 if is_causal else right_window_size if right_window_size >= 0 else math.inf
    visible: Array = (ahead <= most) & (ahead >= (-left_window_size if left_window_size >= 0 else -math.inf))
    return visible


def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
    *,
    outputs: int,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int | None = None,
    queries_last: int = 0,
    **window: int,
) -> tuple[Array, ...]:
    """With `queries_last`, the queries stand at the last positions of the keys."""
    heads = widened(_by_heads(query, q_num_heads))
    key, value = _by_heads(key, kv_num_heads), _by_heads(value, kv_num_heads)
    count, offset = heads.shape[2], 0 if lengths is None else lengths.reshape(-1, 1, 1, 1) - heads.shape[2]
    if past_key is not None and past_value is not None:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
        offset = past_key.shape[2]
    total = key.shape[2]
    visible = visible_keys(count, total, total - count if queries_last else offset, **window)
    if lengths is not None:
        visible = visible & (np.arange(total) < lengths.reshape(-1, 1, 1, 1))
    bias = np.where(visible, 0, -np.inf).astype(heads.dtype)
    if mask is not None:
        added = np.where(mask, 0, -np.inf).astype(heads.dtype) if mask.dtype == BOOL else mask.astype(heads.dtype)
        bias = bias + np.pad(added, [*[(0, 0)] * (mask.ndim - 1), (0, total - mask.shape[-1])], constant_values=-np.inf)
    keys, values = (widened(x).repeat(heads.shape[1] // x.shape[1], 1) for x in (key, value))
    stages = [heads @ keys.swapaxes(2, 3) * (heads.shape[3] ** -0.5 if scale is None else scale)]
    stages.append(softcap * np.tanh(stages[0] / softcap) if softcap > 0 else stages[0])
    stages.append(stages[1] + bias)
    stages.append(_probabilities(stages[2], True))
    result = stages[3] @ values
    if query.ndim == 3:
        result = result.swapaxes(1, 2).reshape(len(query), count, result.shape[1] * result.shape[3])
    return (result, key, value, stages[qk_matmul_output_mode])[:outputs]


def _attention_form(
    query: Formed,
    key: Formed,
    value: Formed,
    mask: Formed | None = None,
    past_key: Formed | None = None,
    past_value: Formed | None = None,
    lengths: Formed | None = None,
    *,
    outputs: int,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    **others: Any,
) -> list[Form]:
    require((past_key is None) == (past_value is None), "past keys and past values together")
    batch, heads, count, size = shape_by_heads(query, q_num_heads)
    keys, values = shape_by_heads(key, kv_num_heads), shape_by_heads(value, kv_num_heads)
    require(
        (keys[0], keys[3], keys[:3]) == (batch, size, values[:3]) and heads % keys[1] == 0,
        "keys and values that fit the queries",
    )
    for past, new in ((past_key, keys), (past_value, values)):
        require(past is None or with_size(past.shape, 2) == with_size(new, 2), "a past like its keys and values")
    total = keys[2] + (0 if past_key is None else past_key.shape[2])
    scores = (batch, heads, count, total)
    require(
        mask is None
        or ((mask.shape[-1] == total or mask.shape[-1] < total) and broadcast(scores, (*mask.shape[:-1], 1)) == scores),
        "a mask that fits the scores",
    )
    result = (batch, heads, count, values[3]) if query.ndim == 4 else (batch, count, heads * values[3])
    dtype = common_type(query, key, past_key)
    present = [Form((*shape[:2], total, shape[3]), x.dtype) for shape, x in ((keys, key), (values, value))]
    return [Form(result, dtype), *present, Form(scores, dtype)][:outputs]


def _rotate(x: Array, cos: Array, sin: Array, *, interleaved: int = 0, shares_angles: int = 0) -> Array:
    """Turn the first pairs along the last axis. A pair is two neighbours, or lies as far apart as there are pairs.

    Unless it `shares_angles`, the second elements have their own cosines and sines, after those of the first.
    """
    result, pairs = np.array(widened(x)), cos.shape[-1] // (1 if shares_angles else 2)
    width = 2 * pairs
    halves = (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(pairs), slice(pairs, width))
    first, second = (result[..., half] for half in halves)
    first[...], second[...] = (
        cos[..., :pairs] * first - sin[..., :pairs] * second,
        sin[..., -pairs:] * first + cos[..., -pairs:] * second,
    )
    return result


def _rotate_form(x: Formed, cos: Formed, sin: Formed, *, interleaved: int = 0, shares_angles: int = 0) -> Form:
    width = cos.shape[-1] * (2 if shares_angles else 1)
    require(width % 2 == 0 and 0 < width <= x.shape[-1] and cos.shape[-1] == sin.shape[-1], "angles for pairs of it")
    require(broadcast(x.shape[:-1], cos.shape[:-1], sin.shape[:-1]) == x.shape[:-1], "angles for each position")
    return Form(x.shape, common_type(x, cos, sin))


def _rotary(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = _by_heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = ((table if positions is None else table[positions])[:, None, :, :pairs] for table in (cos, sin))
    result = _rotate(heads, cos, sin, interleaved=interleaved, shares_angles=1)
    return result if x.ndim == 4 else result.swapaxes(1, 2).reshape(x.shape)


OPS: dict[str, Operation] = {
    "Attend": Operation(_attend, _attend_form),
    "Attention": Operation(_attention, _attention_form, passed_on=tuple(visible_keys.__kwdefaults__ or ())),
    "Rotate": Operation(_rotate, _rotate_form),
    "RotaryEmbedding": Operation(_rotary, same_form),
}
