"""Decoders by hand, in the forms that onnxruntime-genai and optimum write."""

import numpy as np
from building import parsed
from support import normal

HEADS, SHARED, SIZE, WORDS, POSITIONS = 4, 2, 16, 50, 700
WIDTH = HEADS * SIZE
_PORTS = f"""(int64[b, n] input_ids, int64[b, t] attention_mask,
    float[b, {SHARED}, p, d] pk, float[b, {SHARED}, p, d] pv MORE)
    => (float[b, n, {WORDS}] logits, float[b, {SHARED}, t, d] nk, float[b, {SHARED}, t, d] nv)"""
_NAMES = {
    "pk": "past_key_values.0.key",
    "pv": "past_key_values.0.value",
    "nk": "present.0.key",
    "nv": "present.0.value",
}


def _named(model):
    for port in (*model.graph.input, *model.graph.output):
        port.name = _NAMES.get(port.name, port.name)
    graphs = [model.graph, *(each.g for node in model.graph.node for each in node.attribute if each.HasField("g"))]
    for names in (side for graph in graphs for node in graph.node for side in (node.input, node.output)):
        names[:] = [_NAMES.get(name, name) for name in names]
    return model


def _weights(rng):
    angles = np.arange(POSITIONS)[:, None] * np.geomspace(1, 0.01, SIZE // 2, dtype=np.float32)
    sizes = {"qkv": WIDTH + 2 * SHARED * SIZE, "out": WORDS}
    return {name: normal(rng, WIDTH, size) / 8 for name, size in sizes.items()} | {
        "table": normal(rng, WORDS, WIDTH),
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
        "parts": [WIDTH, SHARED * SIZE, SHARED * SIZE],
        "one": [1],
    }


def grouped(rng, is_packed=True, options=""):
    body = f"""{{
        counts = ReduceSum<keepdims=0>(attention_mask, one)  less = Sub(counts, one)  lasts = Cast<to=6>(less)
        shape = Shape<start=1>(attention_mask)  size = Squeeze(shape)  total = Cast<to=6>(size)
        x = Gather(table, input_ids)  all = MatMul(x, qkv)  q, k, v = Split<axis=2>(all, parts)
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads={SHARED}, do_rotary=1 {options}>
            ({'all, "", ""' if is_packed else "q, k, v"}, pk, pv, lasts, total, cos, sin)
        logits = MatMul(y, out) }}"""
    return _named(parsed(_PORTS.replace("MORE", "") + body, **_weights(rng)))


def merged(rng):
    """It branches on whether it has a cache, and has attention and rotary positions as ops of their own."""

    def branch(end, past):
        return f"""g{end} () => (float[b, n, w] y{end}, float[b, h, t, d] k{end}, float[b, h, t, d] v{end}) {{
            y{end}, k{end}, v{end} = Attention<q_num_heads={HEADS}, kv_num_heads={SHARED}, is_causal=1>
                (rq, rk, v {past}) }}"""

    body = f"""{{
        x = Gather(table, input_ids)  all = MatMul(x, qkv)  q, k, v = Split<axis=2>(all, parts)
        rq = RotaryEmbedding<num_heads={HEADS}>(q, cos, sin, position_ids)
        rk = com.microsoft.RotaryEmbedding(k, position_ids, cos, sin)
        y, nk, nv = If<then_branch={branch(1, ', "", pk, pv')}, else_branch={branch(2, "")}>(use_cache_branch)
        logits = MatMul(y, out) }}"""
    more = ", int64[b, n] position_ids, bool[1] use_cache_branch"
    return _named(parsed(_PORTS.replace("MORE", more) + body, 23, **_weights(rng)))


def whole(network, tokens, mask=None):
    """Return the feed for a whole text."""
    mask = np.ones_like(tokens) if mask is None else mask
    known = {"input_ids": tokens, "attention_mask": mask, "position_ids": np.maximum(mask.cumsum(1) - 1, 0)}
    known["use_cache_branch"] = np.zeros(1, bool)
    return {
        port.name: known[port.name]
        if port.name in known
        else np.zeros((len(tokens), port.shape[1], 0, SIZE), np.float32)
        for port in network.inputs
    }
