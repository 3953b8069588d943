"""The rules for convolutions and linear layers on a packed weight."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.nn import functional

from mkldnn_py.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from mkldnn_py.layers.operator import Operator
from mkldnn_py.layers.shapes import CallShapes, call_shapes
from mkldnn_py.torch.dropin import foreign
from mkldnn_py.torch.dropin.deferred import Deferred, LayerInput, Padded, ValueForm, form_of
from mkldnn_py.torch.dropin.gradients import INFERENCE_ONLY, NoGradient, is_recorded, recomputed
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.torch.dropin.tensor import (
    RULES,
    deferred,
    deferred_value,
    ordinary,
    packed_value,
    scope,
    with_strides,
)
from mkldnn_py.torch.tensors import FLOAT_TYPES, borrow, is_channels_last
from mkldnn_py.values.dtypes import Array, Shape, to_data_type
from mkldnn_py.values.role import Role

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NO_PADDING = (0, "valid", (0,), (0, 0), (0, 0, 0))
GEOMETRY_NAMES = ("stride", "padding", "dilation", "groups", "output_padding")


class LayerUse(NamedTuple):
    """A call of one of torch's functions, as that of a layer."""

    kind: str
    rank: int  # of the weight
    x: Any
    weight: Any
    bias: Any
    geometry: tuple[Any, ...] = ()
    swapped: bool = False  # whether the weight is (in, out)


def _conv(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> LayerUse:
    return LayerUse("conv", rank, input, weight, bias, (stride, padding, dilation, groups))


def _transposed(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> LayerUse:
    return LayerUse("conv_transpose", rank, input, weight, bias, (stride, padding, dilation, groups, output_padding))


def _mkldnn_conv(input: Any, weight: Any, bias: Any, padding: Any, stride: Any, dilation: Any, groups: Any) -> LayerUse:
    return _conv(weight.ndim, input, weight, bias, stride, padding, dilation, groups)


def _linear(input: Any, weight: Any, bias: Any = None) -> LayerUse:
    return LayerUse("linear", 2, input, weight, bias)


def _addmm(input: Any, mat1: Any, mat2: Any) -> LayerUse | None:
    return LayerUse("linear", 2, mat1, mat2, input, swapped=True) if mat1.ndim == 2 else None


def _matmul(input: Any, other: Any) -> LayerUse:
    return LayerUse("linear", 2, input, other, None, swapped=True)


_READERS: dict[Any, Callable[..., LayerUse | None]] = {
    **{getattr(torch, f"conv{axes}d"): functools.partial(_conv, axes + 2) for axes in (1, 2, 3)},
    **{getattr(torch, f"conv_transpose{axes}d"): functools.partial(_transposed, axes + 2) for axes in (1, 2, 3)},
    torch.mkldnn_convolution: _mkldnn_conv,
    **dict.fromkeys((functional.linear, torch._C._nn.mkldnn_linear), _linear),
    **dict.fromkeys((torch.addmm, torch.Tensor.addmm), _addmm),
    **dict.fromkeys((torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__), _matmul),
}


def layer_use(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LayerUse | None:
    """Return a call as that of a layer, if it is one and has no arguments but a layer's."""
    try:
        return _READERS[func](*args, **kwargs) if func in _READERS else None
    except TypeError:
        return None


def without_gradient(result: torch.Tensor, *sources: torch.Tensor | None) -> torch.Tensor:
    """Return the result of a packed layer, such that a gradient through it raises."""
    given = [x for x in sources if x is not None]
    if forward_ad._current_level >= 0 and any(
        type(x) in _PLAIN and forward_ad.unpack_dual(x).tangent is not None for x in given
    ):
        raise UnsupportedError(INFERENCE_ONLY)
    return NoGradient.apply([result], *given) if wants_gradient(*given) else result  # type: ignore[no-untyped-call]


def wants_gradient(*tensors: torch.Tensor | None) -> bool:
    """Tell whether autograd may record a function of these. With its mode off, that may be an autograd.Function."""
    for x in tensors:
        if x is not None and x.requires_grad:
            return True
    return forward_ad._current_level >= 0


def is_plain(x: Any, dtypes: tuple[torch.dtype, ...] = (torch.float32,)) -> bool:
    """Tell whether `x` is an ordinary CPU tensor of one of these types."""
    return type(x) in _PLAIN and x.dtype in dtypes and x.is_cpu and x.layout is torch.strided and not x.is_nested


def is_watched() -> bool:
    """Tell whether a tracer, a transform or autocast must see torch's own functions."""
    casts = torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled("cpu")  # the first is much cheaper
    return casts or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()


def snapshot(x: torch.Tensor) -> Array:
    """Return a float32 copy of a small tensor, which may change before it is used."""
    return borrow(x if x.dtype is torch.float32 else x.float()).copy()


def _gives_channels_last(use: LayerUse, role: Role) -> bool:
    """Tell whether torch's kernel for this call would give the channels-last format."""
    if use.rank < 4 or use.x.ndim < use.rank:
        return False
    if not (is_channels_last(use.x) or is_channels_last(use.weight)):
        return False
    padding = [max(pair) for pair in role.geometry.pads(tuple(use.weight.shape), tuple(use.x.shape[2:]))]
    geometry = role.stride, padding, role.dilation, role.geometry.transposed, role.output_padding, role.groups
    backend = torch._C._select_conv_backend(use.x, use.weight, None, *geometry)
    found = torch._C._conv_determine_backend_memory_format(use.x, use.weight, backend)
    return found is not torch.contiguous_format


def _run_layer(func: Any, *args: Any, **kwargs: Any) -> Any:
    use = layer_use(func, args, kwargs)
    if use is None:
        return NotImplemented
    weight, x, bias = packed_value(use.weight), use.x, use.bias
    source = deferred_value(x)
    is_usual = (source or is_plain(x, FLOAT_TYPES)) and (bias is None or is_plain(bias, FLOAT_TYPES))
    if not is_usual and (foreign.is_mkldnn(x) or foreign.is_mkldnn(bias)):
        result = foreign.call_densely(func, args, kwargs, keep=use.weight if weight else None)
        return foreign.to_mkldnn(result) if foreign.is_mkldnn(x) else result
    if weight is None or not weight.is_float or (weight.swapped, len(weight.shape)) != (use.swapped, use.rank):
        return NotImplemented
    if not is_usual or is_watched():
        return NotImplemented
    if not (weight.is_mkldnn and source is None and any(map(is_recorded, (x, use.weight, bias)))):
        return _packed_layer(use, weight, source)
    sources = [each for each in (x, use.weight, bias) if each is not None]

    def densely(*dense: torch.Tensor) -> Any:
        others = {id(old): new for old, new in zip(sources, dense, strict=True)}
        return func(*[others.get(id(a), a) for a in args], **{k: others.get(id(a), a) for k, a in kwargs.items()})

    with torch.no_grad():
        result = _packed_layer(use._replace(x=x.detach(), bias=bias if bias is None else bias.detach()), weight, None)
    return result if result is NotImplemented else recomputed(ordinary(result).detach(), densely, *sources)


class _CallPlan(NamedTuple):
    """What the geometry of a call and the shape and strides of its input decide."""

    operator: Operator
    shapes: CallShapes
    form: ValueForm


def _plan(use: LayerUse, weight: PackedValue, geometry: tuple[Any, ...], given: Shape) -> _CallPlan | None:
    try:
        operator = weight.operator(use.kind, geometry, GEOMETRY_NAMES[: len(geometry)])
        shapes = call_shapes(use.kind, operator.role, operator.weight.shape, given)
    except (ArgumentError, ArgumentTypeError, UnsupportedError):
        return None  # torch has its own words for what is wrong, and limits of its own
    if 0 in shapes.given or 0 in shapes.result:
        return None
    return _CallPlan(
        operator, shapes, form_of(shapes.result, shapes.to_last[-1], _gives_channels_last(use, operator.role))
    )


def _packed_layer(use: LayerUse, weight: PackedValue, source: Deferred | None) -> Any:
    weight.settle()
    x, bias = use.x, use.bias
    geometry = tuple([tuple(item) if type(item) is list else item for item in use.geometry])
    given = None
    if (
        isinstance(source, Padded)
        and use.kind == "conv"
        and use.rank == source.inner.ndim
        and geometry[1] in _NO_PADDING
    ):
        given, geometry = source.inner, (geometry[0], source.padding, *geometry[2:])
    key = use.kind, geometry, source.form[:2] if source else (x.shape, x.stride())
    try:
        plan = weight.plans.get(key) or weight.plans.put(
            key, _plan(use, weight, geometry, tuple((x if given is None else given).shape))
        )
    except TypeError:
        return NotImplemented
    if plan is None or (bias is not None and bias.shape != plan.shapes.dst[1:2]):
        return NotImplemented
    operator, shapes, form = plan
    waits = scope.modules and (source or x.dtype is torch.float32) and not wants_gradient(x, bias, use.weight)
    if given is None:
        given = source.read() if source else borrow(x)
    values = shapes.channels_last(given)
    if waits and source is None and values is given:
        values = shapes.input_form.empty(given.dtype)
        values[...] = given
    result = Deferred(form)
    result.layer = LayerInput(weight, operator, shapes.src, values, None if bias is None else snapshot(bias))
    if waits:
        result.lacks_norm = weight.is_folded
        return deferred(result)
    to_data_type(given.dtype)  # which makes bfloat16 known
    return without_gradient(with_strides(result.values(), form.strides).to(x.dtype), x, bias, use.weight)


RULES.update(dict.fromkeys(_READERS, _run_layer))
