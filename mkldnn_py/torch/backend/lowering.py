"""Map torch's functions to the ops of a network. A rule has the function's own signature, after the draft.

An op is mapped only if every one of its arguments is, and if our kernel is as accurate as torch's over its whole range.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import fx

from mkldnn_py.ir.ops.operation import F32, INT64, per_channel
from mkldnn_py.torch.backend.draft import Draft, Unmapped, example, hint, need, rank
from mkldnn_py.values import activations
from mkldnn_py.values.batch_norm import BatchNorm
from mkldnn_py.values.dtypes import Array

Rule = Callable[..., str]
WORTH_A_CALL = 1 << 19  # multiplications of linear layers. Any convolution is: torch's own call costs more than ours.
_PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def _integers(given: Any, count: int = 1) -> list[int]:
    """Return a list of sizes or axes. A single one is repeated `count` times."""
    listed = list(given) if isinstance(given, (list, tuple)) else [given]
    need(all(type(each) is int for each in listed), "a size that varies")
    return listed * count if len(listed) == 1 else listed


def _list(given: Any) -> Array:
    return np.array(_integers(given), INT64)


def _number(given: Any) -> float:
    need(isinstance(given, (int, float)), "a number that varies")
    return float(given)


def _layer(draft: Draft, op: str, x: Any, weight: Any, bias: Any, **geometry: Any) -> str:
    need(rank(x) == rank(weight), "an unbatched input")
    result = draft(op, x, draft.packed(weight), bias, **geometry)
    draft.work += WORTH_A_CALL
    return result


def _geometry(axes: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    steps = {"strides": _integers(stride, axes), "dilations": _integers(dilation, axes)}
    if padding == "same":
        return {**steps, "auto_pad": "SAME_UPPER"}
    return {**steps, "pads": 2 * _integers(0 if padding == "valid" else padding, axes)}


def _conv(
    draft: Draft,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> str:
    geometry = _geometry(rank(weight) - 2, stride, padding, dilation)
    return _layer(draft, "Conv", input, weight, bias, group=_integers(groups)[0], **geometry)


def _conv_transpose(
    draft: Draft,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> str:
    axes = rank(weight) - 2
    geometry = _geometry(axes, stride, padding, dilation) | {"output_padding": _integers(output_padding, axes)}
    return _layer(draft, "ConvTranspose", input, weight, bias, group=_integers(groups)[0], **geometry)


def _product(draft: Draft, x: Any, weight: Any, bias: Any, swapped: bool) -> str:
    packed = draft.packed(weight, swapped)
    need(rank(weight) == 2 and rank(x) > 0, "a weight that is no matrix")
    if bias is not None:
        need(list(map(hint, example(bias).shape)) == [hint(example(weight).shape[swapped])], "a broadcast bias")
    result = draft("Linear", x, packed, bias)
    draft.work += math.prod(hint(size) or 1 for size in (*example(x).shape[:-1], *example(weight).shape))
    return result


def _linear(draft: Draft, input: Any, weight: Any, bias: Any = None) -> str:
    return _product(draft, input, weight, bias, False)


def _addmm(draft: Draft, input: Any, mat1: Any, mat2: Any) -> str:
    return _product(draft, mat1, mat2, input, True)


def _matmul(draft: Draft, input: Any, other: Any) -> str:
    return _product(draft, input, other, None, True)


def _batch_norm(
    draft: Draft,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> str:
    """As a product and a sum, which a layer before it does in its registers. Its packed weight stays the model's."""
    need(not training, "training mode")
    given, epsilon, axes = (weight, bias, running_mean, running_var), _number(eps), rank(input)
    present = [each is not None for each in given]

    def term(index: int, *values: Array) -> Array:
        rest = iter(values)
        norm = BatchNorm._make([*(next(rest) if flag else None for flag in present), epsilon])
        with np.errstate(all="ignore"):
            return per_channel(norm.scale_and_shift()[index].astype(F32), axes)

    scale, shift = (draft.derived(functools.partial(term, index), *filter(None, given)) for index in (0, 1))
    return draft("Add", draft("Mul", input, scale), shift)


def _layer_norm(
    draft: Draft, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> str:
    shape = _integers(normalized_shape)
    scale = np.ones(shape, F32) if weight is None else weight
    return draft("LayerNormalization", input, scale, bias, axis=-len(shape), epsilon=_number(eps))


def _group_norm(
    draft: Draft, input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> str:
    need(weight is not None and bias is not None, "a norm without a weight and a bias")
    return draft("GroupNormalization", input, weight, bias, num_groups=_integers(num_groups)[0], epsilon=_number(eps))


def _pool(
    draft: Draft, op: str, axes: int, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, **more: Any
) -> str:
    need(rank(x) == axes + 2, "an unbatched input")
    return draft(
        op, x, kernel_shape=_integers(kernel, axes), **_geometry(axes, stride or kernel, padding, dilation), **more
    )


def _max_pool(
    axes: int,
    draft: Draft,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> str:
    return _pool(
        draft, "MaxPool", axes, input, kernel_size, stride, padding, dilation, ceil_mode=int(ceil_mode), outputs=1
    )


def _avg_pool(
    axes: int,
    draft: Draft,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> str:
    need(divisor_override is None, "a divisor")
    options = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
    return _pool(draft, "AveragePool", axes, input, kernel_size, stride, padding, 1, **options)


def _adaptive_avg_pool(axes: int, draft: Draft, input: Any, output_size: Any) -> str:
    need(output_size in (1, [1] * axes, (1,) * axes), "a result larger than one position")
    return _mean(draft, input, list(range(-axes, 0)), True)


def _mean(draft: Draft, input: Any, dim: Any = None, keepdim: bool = False) -> str:
    need(dim is not None and _integers(dim) and rank(input), "a mean of everything")
    return draft("ReduceMean", input, _list(dim), keepdims=int(keepdim))


def _cat(draft: Draft, tensors: Sequence[Any], dim: Any = 0) -> str:
    need(isinstance(tensors, (list, tuple)) and len(set(map(rank, tensors))) == 1, "a mixture of ranks")
    return draft("Concat", *tensors, axis=_integers(dim)[0])


def _pad(draft: Draft, input: Any, pad: Any, mode: str = "constant", value: Any = None) -> str:
    sizes = [*_integers(pad), *[0] * (2 * rank(input) - len(pad))]
    need(mode in _PADDINGS and min(sizes, default=-1) >= 0, "cropping, or this mode of padding,")
    return draft("Pad", input, _list(sizes[-2::-2] + sizes[::-2]), _number(value or 0), mode=_PADDINGS[mode])


def _interpolate(
    draft: Draft,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
) -> str:
    given = scale_factor if isinstance(scale_factor, (list, tuple)) else [scale_factor] * (rank(input) - 2)
    # Only for these factors does torch's arithmetic place each sample exactly.
    need(all(factor in (1, 2, 4, 8) for factor in given), "a size, or a factor other than 2, 4 or 8,")
    need(mode in ("nearest", "bilinear") and not align_corners, f"{mode} with these options")
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return draft(
        "Resize", input, None, np.array([1, 1, *given], F32), **(nearest if mode == "nearest" else {"mode": "linear"})
    )


def _arithmetic(op: str, draft: Draft, input: Any, other: Any, alpha: Any = 1) -> str:
    need(alpha == 1, "alpha")
    return draft(op, input, other)


def _power(draft: Draft, input: Any, exponent: Any) -> str:
    need(exponent in (2, 3), "an exponent other than 2 or 3")
    return draft("Pow", input, exponent)


def _activation(function: str, draft: Draft, input: Any, *arguments: Any, **named: Any) -> str:
    step = activations.recognise("torch", function, *arguments, **named)
    if step is None:
        raise Unmapped(f"{function} with these arguments is not mapped")
    return draft("Activation", input, function=step.name, alpha=step.alpha, beta=step.beta)


def _permute(draft: Draft, input: Any, *order: Any, dims: Any = None) -> str:
    axes = _integers(dims or (order[0] if len(order) == 1 else order))
    return draft("Transpose", input, perm=[axis % len(axes) for axis in axes])


def _transpose(draft: Draft, input: Any, dim0: Any, dim1: Any) -> str:
    order, (first, second) = list(range(rank(input))), _integers([dim0, dim1])
    need(order, "a scalar")
    order[first], order[second] = order[second], order[first]
    return draft("Transpose", input, perm=order)


def _reshape(draft: Draft, input: Any, *shape: Any) -> str:
    return draft("Reshape", input, _list(shape[0] if len(shape) == 1 else shape), allowzero=1)


def _flatten(draft: Draft, input: Any, start_dim: Any = 0, end_dim: Any = -1) -> str:
    start, end = (axis % max(rank(input), 1) for axis in _integers([start_dim, end_dim]))
    need(end == rank(input) - 1, "flattening that stops before the last axis")
    return draft("Reshape", input, _list([0] * start + [-1]))


def _dropout(draft: Draft, input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False) -> str:
    need(not training, "training mode")
    return draft.value(input)


def _same_values(draft: Draft, input: Any, memory_format: Any = None) -> str:
    return draft.value(input)


def _spelt(name: str, rule: Rule) -> dict[Any, Rule]:
    """Return the rule for the method of a name, and for torch's functions of it."""
    return {name: rule} | {getattr(module, name): rule for module in (torch, F) if hasattr(module, name)}


_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}  # with the names of Python's operators
_ACTIVATIONS = {spelling.name for _, spelling in activations.spellings("torch")}
# The keys are the targets of nodes: functions, and the names of methods.
RULES: dict[Any, Rule] = {
    F.linear: _linear,
    F.batch_norm: _batch_norm,
    F.layer_norm: _layer_norm,
    F.group_norm: _group_norm,
    F.pad: _pad,
    torch._C._nn.pad: _pad,
    F.interpolate: _interpolate,
    torch.cat: _cat,
    torch.addmm: _addmm,
    operator.matmul: _matmul,
    operator.pow: _power,
    **_spelt("matmul", _matmul),
    **_spelt("pow", _power),
    **_spelt("mean", _mean),
}
# Their results may share the memory of their first argument.
VIEWS: dict[Any, Rule] = {
    F.dropout: _dropout,
    "contiguous": _same_values,
    "view": _reshape,
    **_spelt("reshape", _reshape),
    **_spelt("flatten", _flatten),
    **_spelt("permute", _permute),
    **_spelt("transpose", _transpose),
}
_IN_PLACE: dict[Any, Rule] = {}
for _axes in (1, 2, 3):
    RULES |= {getattr(F, f"conv{_axes}d"): _conv, getattr(F, f"conv_transpose{_axes}d"): _conv_transpose}
    for _name, _rule in (("max", _max_pool), ("avg", _avg_pool), ("adaptive_avg", _adaptive_avg_pool)):
        RULES[getattr(F, f"{_name}_pool{_axes}d")] = functools.partial(_rule, _axes)
for _name, _operator in _ARITHMETIC.items():
    _of_two = functools.partial(_arithmetic, _name.title())
    RULES |= _spelt(_name, _of_two) | {getattr(operator, _operator): _of_two}
    _IN_PLACE |= _spelt(f"{_name}_", _of_two) | {getattr(operator, f"i{_operator}"): _of_two}
for _name in _ACTIVATIONS:
    RULES |= _spelt(_name, functools.partial(_activation, _name))
    _IN_PLACE |= _spelt(f"{_name}_", RULES[_name])
RULES |= VIEWS | _IN_PLACE


def without_inplace(node: fx.Node) -> tuple[Sequence[Any], dict[str, Any], bool]:
    """Return the arguments of a node less any `inplace`, and whether it writes to the first."""
    named = dict(node.kwargs)
    code = getattr(node.target, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code is not None and node.target is not F.dropout else ()
    if "inplace" not in names:
        return node.args, named, node.target in _IN_PLACE
    position = names.index("inplace")
    return node.args[:position], named, bool(named.pop("inplace", any(node.args[position:])))
