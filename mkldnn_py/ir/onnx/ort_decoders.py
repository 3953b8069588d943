"""ONNX Runtime's ops for decoders, as the ops that they stand for."""

from typing import Any

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.onnx.expansion import Expand, Expansion

_SWAP = (0, 2, 1, 3)  # of positions and heads


def _by_heads(e: Expansion, x: str, heads: int, size: Any = -1) -> str:
    return e.add("Transpose", e.add("Reshape", x, e.sizes(0, 0, heads, size)), perm=_SWAP)


def _side_by_side(e: Expansion, heads: str) -> str:
    return e.add("Reshape", e.add("Transpose", heads, perm=_SWAP), [0, 0, -1])


def _rotated(e: Expansion, heads: str, tables: tuple[str, str], positions: str, interleaved: int) -> str:
    angles = [e.add("Unsqueeze", e.add("Gather", table, positions), [1]) for table in tables]
    return e.add("Rotate", heads, *angles, interleaved=interleaved, shares_angles=1)


def _rotary(e: Expansion) -> str:
    """A single position is that of the first token."""
    x, given, cos, sin = e.inputs(4)
    e.refuse_attributes("is_packed_batching")
    if e.attributes.get("scale", 1.0) != 1:
        raise UnsupportedError("it is not supported with a scale")
    counted = e.add("Add", e.add("Reshape", given, [1, 1]), e.positions(e.size(x, -2)))
    positions = e.add("If", e.add("Equal", e.add("Size", given), 1), counted, given)
    count = e.attributes.get("num_heads", 0)
    split = _by_heads(e, x, count) if count else _by_heads(e, x, -1, e.add("Mul", e.size(cos, 1), 2))
    result = _rotated(e, e.by_rank(x, 4, x, split), (cos, sin), positions, e.attributes.get("interleaved", 0))
    return e.by_rank(x, 4, result, _side_by_side(e, result))


def _cache(e: Expansion, past: str, new: str, total: str, positions: str) -> str:
    """Each sequence's new entries follow its own last one. The past may have room for them already."""
    missing = e.add("Max", e.add("Sub", total, e.size(past, 2)), 0) if past else total
    shape = e.sizes(e.size(new, 0), e.size(new, 1), missing, e.size(new, 3))
    room = e.add("Expand", e.like(new, np.float32(0)), shape)
    indices = e.add("Expand", e.add("Unsqueeze", positions, [1, 3]), e.add("Shape", new))
    return e.add(
        "ScatterElements", e.add("Concat", past, room, axis=2) if past else room, indices, new, axis=2, appends=1
    )


def _grouped_attention(e: Expansion) -> tuple[str, ...]:
    """Sequences are padded at their ends. `lasts` has the last position of each, unless all tokens are new."""
    query, key, value, past_keys, past_values, lasts, total, cos, sin, given_positions, bias = e.inputs(11)
    e.refuse_attributes("qk_output", "kv_cache_bit_width")
    if e.attributes.get("smooth_softmax") == 1:
        raise UnsupportedError("it is not supported with smooth_softmax")
    given, count = e.attributes, e.size(query, 1)
    heads = [given["num_heads"], given["kv_num_heads"], given["kv_num_heads"]]
    if key:
        query, key, value = (_by_heads(e, x, own) for x, own in zip((query, key, value), heads, strict=True))
    else:
        query, key, value = e.several(3, "Split", _by_heads(e, query, sum(heads)), heads, axis=1, outputs=3)
    total, lasts = (e.add("Reshape", e.add("Cast", x, to="int64"), [-1]) for x in (total, lasts))
    lengths = e.add("Where", e.add("Equal", total, count), count, e.add("Add", lasts, 1))
    positions = e.add("Add", e.add("Unsqueeze", e.add("Sub", lengths, count), [1]), e.positions(count))
    if given.get("do_rotary"):
        interleaved = given.get("rotary_interleaved", 0)
        query, key = (_rotated(e, x, (cos, sin), given_positions or positions, interleaved) for x in (query, key))
    present = [_cache(e, past, new, total, positions) for past, new in ((past_keys, key), (past_values, value))]
    options = {name: given[name] for name in ("scale", "softcap") if given.get(name)}
    if given.get("local_window_size", -1) > 0:
        options["left_window_size"] = given["local_window_size"] - 1
    result = e.add("Attention", query, *present, bias, "", "", lengths, is_causal=1, outputs=1, **options)
    return _side_by_side(e, result), *present


EXPANSIONS: dict[str, Expand] = {
    "com.microsoft.GroupQueryAttention": _grouped_attention,
    "com.microsoft.RotaryEmbedding": _rotary,
}
