"""The fused ops that ONNX Runtime's optimisers write, as the ops that they stand for."""

from typing import Any

import numpy as np

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.onnx.expansion import Expand, Expansion
from mkldnn_py.ir.onnx.ort_quantized import scaled_product
from mkldnn_py.values import activations

_EPSILON = 1e-12
_MASKED = -10000.0


def _gelu(function: str) -> Expand:
    return lambda e: e.add("Activation", e.total(*e.inputs(2)), function=function)


def _split_gelu(e: Expansion) -> str:
    x, gate = e.several(2, "Split", e.total(*e.inputs(2)), axis=-1, outputs=2)
    return e.add("Mul", x, e.add("Activation", gate, function="gelu_erf"))


def _skip_norm(e: Expansion) -> tuple[str, ...]:
    x, skip, scale, shift, bias = e.inputs(5)
    total = e.total(x, bias, skip)
    return (
        e.add("LayerNormalization", total, scale, shift, epsilon=e.attributes.get("epsilon", _EPSILON)),
        "",
        "",
        total,
    )


def _skip_rms_norm(e: Expansion) -> tuple[str, ...]:
    x, skip, scale, bias = e.inputs(4)
    total = e.total(x, bias, skip)
    return e.add("RMSNormalization", total, scale, epsilon=e.attributes.get("epsilon", _EPSILON)), "", "", total


def _embed(e: Expansion) -> tuple[str, ...]:
    tokens, segments, words, places, kinds, scale, shift, mask, positions = e.inputs(9)
    picks = [(words, tokens), (places, positions or e.positions(e.size(tokens, 1))), (kinds, segments)]
    total = e.total(*[e.add("Gather", table, indices) for table, indices in picks if table and indices])
    result = e.add("LayerNormalization", total, scale, shift, epsilon=e.attributes.get("epsilon", _EPSILON))
    if not mask:
        return result, e.add("Expand", np.int32(0), e.size(tokens, 0)), total
    counts = e.add("ReduceSum", e.add("Cast", e.add("Equal", mask, e.like(mask, 1)), to="float32"), [1], keepdims=0)
    return result, e.add("Cast", counts, to="int32"), total


def _with_activation(e: Expansion, x: str, name: str, parameters: Any) -> str:
    if name == "Clip":
        return e.add("Activation", x, function="clip", alpha=parameters[0], beta=parameters[1])
    step = activations.recognise("onnx", name, **dict(zip(("alpha", "beta"), parameters, strict=False)))
    if step is None:
        raise UnsupportedError(f"it is not supported with the activation {name!r}")
    return e.add("Activation", x, function=step.name, alpha=step.alpha, beta=step.beta)


def _fused_conv(e: Expansion) -> str:
    *inputs, residual = e.inputs(4)
    name, parameters = e.attributes.pop("activation", ""), e.attributes.pop("activation_params", ())
    result = e.total(e.add("Conv", *inputs, **e.attributes), residual)
    return _with_activation(e, result, name, parameters) if name else result


def _fused_gemm(e: Expansion) -> str:
    name = e.attributes.pop("activation", "")
    parameters = [e.attributes.pop(key) for key in ("activation_alpha", "activation_beta") if key in e.attributes]
    return _with_activation(e, e.add("Gemm", *e.inputs(3), **e.attributes), name, parameters)


def _fused_matmul(e: Expansion) -> str:
    operands = []
    for x, side in zip(e.inputs(2), "AB", strict=True):
        if e.attributes.get(f"transBatch{side}"):  # the first axis goes behind the other axes of the batch
            x = e.by_rank(x, 3, e.add("Transpose", x, perm=(1, 0, 2)), e.add("Transpose", x, perm=(1, 2, 0, 3)))
        operands.append(e.add("Transpose", x, perm=(-1, -2)) if e.attributes.get(f"trans{side}") else x)
    product, factor = e.add("MatMul", *operands), e.attributes.get("alpha", 1.0)
    return product if factor == 1 else e.add("Mul", product, e.like(product, np.float32(factor)))


def _padding_mask(e: Expansion, mask: str, x: str, total: str) -> str:
    """Return what to add to the scores. A list gives each sequence's end, and then perhaps each one's start."""
    batch, wide = e.size(x, 0), e.add("Cast", mask, to="int64")
    listed, twice = e.add("Concat", wide, e.add("Expand", 0, batch), axis=0), e.add("Add", batch, batch)
    ends, starts = (e.add("Unsqueeze", e.add("Slice", listed, *part), [1]) for part in (([0], batch), (batch, twice)))
    between = e.add("And", e.add("Less", e.positions(total), ends), e.add("GreaterOrEqual", e.positions(total), starts))
    is_seen = e.add("Reshape", e.by_rank(mask, 1, between, e.add("Greater", wide, 0)), e.sizes(batch, 1, -1, total))
    return e.add("Where", is_seen, np.float32(0), np.float32(e.attributes.get("mask_filter_value", _MASKED)))


def _attend(e: Expansion, x: str, parts: Any, mask: str, bias: str, past: Any) -> tuple[str, ...]:
    """`x` has the batch, and as many positions as the new keys."""
    total = e.total(e.size(x, -2), past[0] and e.size(past[0], 2))
    added = mask and _padding_mask(e, mask, x, total)
    added = e.total(e.add("CastLike", added, bias), bias) if added and bias else added or bias
    heads, scale = e.attributes["num_heads"], e.attributes.get("scale")
    options = {"is_causal": e.attributes.get("unidirectional", 0), **({"scale": scale} if scale else {})}
    return e.several(3, "Attention", *parts, added, *past, q_num_heads=heads, kv_num_heads=heads, outputs=3, **options)


def _self_attention(e: Expansion, x: str, joined: str, mask: str, past: str, bias: str = "") -> tuple[str, str]:
    e.refuse_attributes("do_rotary", "past_present_share_buffer")
    parts = e.several(3, "Split", joined, e.attributes.get("qkv_hidden_sizes", ""), axis=-1, outputs=3)
    result, *present = _attend(e, x, parts, mask, bias, [past and e.add("Gather", past, k) for k in (0, 1)])
    return result, e.add("Concat", *[e.add("Unsqueeze", half, [0]) for half in present], axis=0)


def _attention(e: Expansion) -> tuple[str, str]:
    x, weight, bias, mask, past, added = e.inputs(6)
    return _self_attention(e, x, e.total(e.add("MatMul", x, weight), bias), mask, past, added)


def _quantized_attention(e: Expansion) -> tuple[str, str]:
    x, weight, bias, scale, weight_scale, mask, zero, weight_zero, past = e.inputs(9)
    return _self_attention(e, x, scaled_product(e, x, scale, zero, weight, weight_scale, weight_zero, bias), mask, past)


def _multi_head_attention(e: Expansion) -> tuple[str, ...]:
    query, key, value, bias, mask, added, *past = e.inputs(8)
    if not value:
        raise UnsupportedError("it is not supported with packed queries, keys and values")
    if bias:  # of which keys and values that are by heads already take none
        width = e.size(query, 2)
        bounds = [[0], width, e.add("Add", width, width), [2**62]]
        own = [e.add("Add", x, e.add("Slice", bias, *bounds[k : k + 2])) for k, x in enumerate((query, key, value))]
        query, key, value = own[0], e.by_rank(key, 4, key, own[1]), e.by_rank(value, 4, value, own[2])
    return _attend(e, key, (query, key, value), mask, added, past)


EXPANSIONS: dict[str, Expand] = {
    "SimplifiedLayerNormalization": lambda e: e.add("RMSNormalization", *e.inputs(2), **e.attributes),
    "com.microsoft.Gelu": _gelu("gelu_erf"),
    "com.microsoft.BiasGelu": _gelu("gelu_erf"),
    "com.microsoft.FastGelu": _gelu("gelu_tanh"),
    "com.microsoft.QuickGelu": lambda e: e.add(
        "Activation", *e.inputs(1), function="swish", alpha=e.attributes.get("alpha", 1.702)
    ),
    "com.microsoft.BiasSplitGelu": _split_gelu,
    "com.microsoft.BiasAdd": lambda e: e.total(*e.inputs(3)),
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_rms_norm,
    "com.microsoft.EmbedLayerNormalization": _embed,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
}
