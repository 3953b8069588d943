"""Convolutions and linear layers with packed weights, of every type."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler.lowering.builder import Forms, Rule, StepBuilder
from mkldnn_py.compiler.lowering.given_weights import packed_now
from mkldnn_py.compiler.lowering.quantized import unsigned, zero_point
from mkldnn_py.compiler.steps import Located, PackedWeight
from mkldnn_py.engine import layer_calls, layouts
from mkldnn_py.engine.epilogue import Epilogue
from mkldnn_py.engine.layer_calls import BlockedForm, LayerSizes
from mkldnn_py.ir.ops import NARROW
from mkldnn_py.ir.ops.blocked import block_of
from mkldnn_py.ir.ops.operation import F32, INT64, require
from mkldnn_py.ir.ops.quantized import S8, S32, U8
from mkldnn_py.ir.ops.windows import filter_shape, layer_slides
from mkldnn_py.tensor import stored_bytes
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.geometry import Slide
from mkldnn_py.values.post_op import NO_STEPS, Chain, PostOp
from mkldnn_py.values.sizes import same, same_shape
from mkldnn_py.values.views import CHANNELS_LAST, View, dense, pitch_of

_AS_COMPILED = "its weights as compiling gives them"


class _Window(NamedTuple):
    """What a layer does to its source. A linear layer has no axes."""

    shape: Shape  # of the result, as (batch, channels, ...)
    dtype: np.dtype[Any]
    groups: int = 1
    axes: Sequence[Slide] = ()
    transposed: bool = False
    is_winograd: bool = False
    needed: tuple[Located, ...] = ()  # a truth for each row, unless all are read

    def sizes(self, channels: int, source_pitch: int, result_pitch: int) -> LayerSizes:
        batch, groups = self.shape[0], self.groups
        return LayerSizes(
            batch, groups, channels // groups, self.shape[1] // groups, source_pitch, result_pitch, self.axes
        )


def _convolution(
    op: str, b: StepBuilder, forms: Forms, *inputs: Any, post_ops: tuple[PostOp, ...] = (), **geometry: Any
) -> Located | None:
    (x, weight), groups = inputs[:2], geometry.get("group", 1)
    if op in ("Conv", "ConvTranspose") and (packed := packed_now(b, weight, op == "ConvTranspose", geometry)):
        inputs = x, (weight := packed), *inputs[2:]
    if not isinstance(weight, PackedWeight) and not (
        op in NARROW and layouts.is_depthwise_of_bytes(weight.known, groups)
    ):
        return None
    transposed, is_winograd = op == "ConvTranspose", op == "WinogradConv"
    axes = layer_slides(x.shape, filter_shape(weight.shape) if is_winograd else weight.shape, transposed, **geometry)
    window = _Window(forms[0].shape, forms[0].dtype, groups, axes, transposed, is_winograd)
    return (_narrow if op in NARROW else _floats)(b, window, post_ops, *inputs)


def _linear(
    add: Any,
    b: StepBuilder,
    forms: Forms,
    x: Located,
    *others: Any,
    post_ops: tuple[PostOp, ...] = (),
    skips_rows: bool = False,
) -> Any:
    """If it `skips_rows`, its last input tells which rows are read."""
    if not isinstance(weight := others[0], PackedWeight):
        return None
    (outputs, inputs), rows, count = weight.shape, math.prod(x.shape[:-1]), len(others) - skips_rows
    window = _Window((rows, outputs), forms[0].dtype, needed=tuple(map(b.in_layout, others[count:])))
    return b.reshaped(add(b, window, post_ops, b.reshaped(x, (rows, inputs)), *others[:count]), forms[0].shape)


def _floats(
    b: StepBuilder,
    window: _Window,
    post_ops: tuple[PostOp, ...],
    x: Located,
    weight: PackedWeight,
    bias: Located | None = None,
    *operands: Located,
) -> Located:
    if window.is_winograd:
        require(weight.desc == layouts.winograd_layout(weight.shape), _AS_COMPILED)
    else:
        layout = layouts.panel_layout(weight.shape, window.groups, window.transposed, weight.desc.data_type, False)
        is_plain = not window.transposed and not layouts.is_depthwise(weight.shape, window.groups)
        require(weight.desc == layout and x.dtype == F32 and (is_plain or weight.dtype == F32), _AS_COMPILED)
    result, result_pitch, chain = _destination(b, window, Chain(post_ops, operands), x, bias)
    has_planes = window.transposed and layer_calls.has_planes(weight.shape[1])
    if has_planes and weight.shape[0] > window.groups and x.view.lies_like(dense(x.shape)):
        source, pitch = x, 0
    else:
        source, pitch, window = _source(b, window, x, b.constant(0, F32))
    sizes, added = window.sizes(x.shape[1], pitch, result_pitch), source if bias is None else b.in_layout(bias)
    places: Any = source, weight.buffer, added, result, *chain.operands, *window.needed
    if window.is_winograd:
        sizes = sizes._replace(axes=[axis._replace(kernel=weight.shape[2]) for axis in window.axes])
        b.add(layer_calls.winograd(sizes, bias is not None, chain.post_ops), *places)
    else:
        layer_calls.add_layer(
            b,
            sizes,
            window.transposed,
            bias is not None,
            chain.post_ops,
            *places,
            stored_as=weight.dtype.name,
            skips_rows=bool(window.needed),
        )
    return result


def _narrow(
    b: StepBuilder,
    window: _Window,
    post_ops: tuple[PostOp, ...],
    x: Located,
    weight: Any,
    zero: Located | None = None,
    weight_zero: Located | None = None,
    *operands: Located,
) -> Located:
    zeros = np.zeros(1, S8) if weight_zero is None else weight_zero.known
    require(zeros is not None, "constant zero points for its weight")
    zeros, zero, x = np.resize(zeros, window.shape[1]), zero_point(b, zero, x.dtype), unsigned(b, x)  # type: ignore[arg-type]
    result, result_pitch, chain = _destination(b, window, Chain(post_ops, operands), x, may_sum_in_place=False)
    epilogue = Epilogue(result_type=S32.name) if window.dtype == S32 else chain.post_ops
    if not isinstance(weight, PackedWeight):
        (source, pitch), panels = b.with_pitch(x), b.constant(layouts.depthwise_panels(weight.known, zeros))
        call = layer_calls.depthwise_of_bytes(window.sizes(x.shape[1], pitch, result_pitch), epilogue)
        b.add(call, source, panels, source, result, *chain.operands, zero)
        return result
    is_bfloat = weight.dtype.name == "bfloat16"
    layout = layouts.panel_layout(weight.shape, window.groups, False, weight.desc.data_type)
    require(weight.dtype != U8 and weight.desc == layout, _AS_COMPILED)
    source, pitch, window = _source(b, window, x, zero)
    in_word = layouts.WORD // x.dtype.itemsize
    sizes = window.sizes(source.shape[1] // in_word, pitch // in_word, result_pitch)
    summary = weight if is_bfloat else b.constant(layouts.summary(tensor := weight.load(), stored_bytes(tensor)))
    call = layer_calls.narrow_convolution(sizes, epilogue, is_bfloat, bool(zeros.any()))
    b.add(call, source, weight.buffer, summary.buffer, result, *chain.operands, zero, b.constant(zeros))
    return result


def _blocked_form(values: Located, scales: Located, zeros: Located | None, bits: int, shape: Shape) -> BlockedForm:
    parts: Any = values, scales, zeros
    return BlockedForm(bits, scales.dtype.name, zeros is not None, block_of(parts[0], parts[1], parts[2], bits, shape))


def _blocked(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    values: Located,
    bias: Located | None,
    scales: Located,
    zeros: Located | None = None,
    *operands: Located,
    bits: int,
    shape: Shape,
    rounds: int,
    post_ops: tuple[PostOp, ...] = (),
    skips_rows: bool = False,
) -> Located:
    needed, operands = [b.in_layout(operands[-1])] if skips_rows else [], operands[: len(operands) - skips_rows]
    x = b.reshaped(x, (math.prod(x.shape[:-1]), shape[1]))
    window = _Window((x.shape[0], shape[0]), F32)
    result, result_pitch, chain = _destination(b, window, Chain(post_ops, operands), x, may_sum_in_place=False)
    (source, pitch), form = b.with_pitch(x), _blocked_form(values, scales, zeros, bits, shape)
    call = layer_calls.blocked(
        window.sizes(shape[1], pitch, result_pitch), form, bool(rounds), bias is not None, chain.post_ops, skips_rows
    )
    values, bias, scales, zeros = (b.in_layout(each or scales) for each in (values, bias, scales, zeros))
    b.add(call, source, values, bias, result, *chain.operands, *needed, scales, zeros)
    return b.reshaped(result, forms[0].shape)


def _rows(
    b: StepBuilder,
    forms: Forms,
    indices: Located,
    table: Any,
    scales: Located | None = None,
    zeros: Located | None = None,
    *,
    bits: int = 0,
    shape: Shape = (),
) -> Located:
    if scales is None and not isinstance(table, PackedWeight):
        return b.apply("Cast", b.apply("Gather", table, indices), to=F32.name)
    indices, result = b.in_layout(b.apply("Cast", indices, to=INT64.name)), b.new(dense(forms[0].shape))
    b.step.index_limit = (shape or table.shape)[:1]
    if scales is None:
        require(table.desc == layouts.panel_layout(table.shape, 1, False, table.desc.data_type, False), _AS_COMPILED)
        b.add(layer_calls.table_rows(table.shape, indices.size, table.dtype.name), table.buffer, indices, result)
    else:
        call = layer_calls.table_rows(shape, indices.size, _blocked_form(table, scales, zeros, bits, shape))
        b.add(call, b.in_layout(table), indices, result, b.in_layout(scales), b.in_layout(zeros or scales))
    return result


def _scale(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    scale: Located,
    shift: Located,
    *operands: Located,
    post_ops: tuple[PostOp, ...] = (),
) -> Located | None:
    if x.dtype != F32:
        return None
    if not post_ops and (same(x.shape[1], 1) or not pitch_of(x.view)):  # channels-last would cost more than it gains
        scale, shift = (b.reshaped(each, (x.shape[1], *[1] * (x.ndim - 2))) for each in (scale, shift))
        return b.apply("Add", b.apply("Mul", x, scale), shift)
    own = NO_STEPS.then_with("mul", scale, "channel").then_with("add", shift, "channel")
    result, result_pitch, chain = _destination(b, _Window(x.shape, F32), own.followed_by(Chain(post_ops, operands)), x)
    (source, pitch), channels = b.with_pitch(x), x.shape[1]
    call = layer_calls.steps(x.shape[0] * math.prod(x.shape[2:]), channels, (pitch, result_pitch), chain.post_ops)
    b.add(call, source, source, source, result, *chain.operands)
    return result


def _source(b: StepBuilder, window: _Window, x: Located, zero: Located) -> tuple[Located, int, _Window]:
    """Return `x` channels-last with whole words in each group, its pitch, and the window with any padding left."""
    batch, groups, in_word = x.shape[0], window.groups, layouts.WORD // x.dtype.itemsize
    inputs = x.shape[1] // groups
    whole = -(-inputs // in_word) * in_word
    pads_first = layer_calls.pads_first(x.shape[1], groups, window.transposed) and not window.is_winograd
    axes = [axis.with_padding_added() if pads_first else axis for axis in window.axes]
    shape = (batch, groups * whole, *[axis.size for axis in axes])
    if same_shape(shape, x.shape):
        is_aligned = in_word == 1 and not pads_first
        return (*b.with_pitch(x), window) if is_aligned else (b.in_layout(x, CHANNELS_LAST), shape[1], window)
    padded = b.new(dense(shape, CHANNELS_LAST), x.dtype)
    b.fill(padded, zero)
    starts = [old.before - new.before for old, new in zip(window.axes, axes, strict=True)]
    inside = padded.view.window((0, 0, *starts), (*shape[:2], *x.shape[2:]))

    def by_groups(view: View, pitch: int) -> View:
        strides = (view.strides[0], pitch * view.strides[1], *view.strides[1:])
        return View((batch, groups, inputs, *x.shape[2:]), strides, view.offset)

    b.copy(x.seen_as(by_groups(x.view, inputs)), padded.seen_as(by_groups(inside, whole)))
    return padded, shape[1], window._replace(axes=axes)


def _destination(
    b: StepBuilder, window: _Window, chain: Chain, *read: Located | None, may_sum_in_place: bool = True
) -> tuple[Located, int, Chain]:
    """Return room for a layer's result, its pitch, and the steps with their operands as kernels read them."""
    b.step.fused = tuple(step.name for step in chain.post_ops)
    shape, view = window.shape, dense(window.shape, CHANNELS_LAST)
    kinds = [step.operand for step in chain.post_ops if step.operand is not None]
    operands = [b.reshaped(x, shape) if kind == "full" else x for x, kind in zip(chain.operands, kinds, strict=True)]
    residual = operands[0] if may_sum_in_place and chain.residual is not None and b.home is None else None
    if residual is not None and b.may_overwrite(residual, *read, *operands[1:]) and residual.view.lies_like(view):
        result, pitch, chain = b.overwritten(residual._replace(view=view)), shape[1], chain.summing_in_place()
        del operands[0], kinds[0]
    else:
        result, pitch = b.map_for(shape, window.dtype) if len(shape) > 2 else (b.new(view, window.dtype), shape[1])
    laid_out = [b.like(x, view) if kind == "full" else b.in_layout(x) for x, kind in zip(operands, kinds, strict=True)]
    return result, pitch, Chain(chain.post_ops, tuple(laid_out))


RULES: dict[str, Rule] = {
    **{op: functools.partial(_convolution, op) for op in ("Conv", "ConvTranspose", "WinogradConv", "ConvSums")},
    "Linear": functools.partial(_linear, _floats),
    "LinearSums": functools.partial(_linear, _narrow),
    "BlockedLinear": _blocked,
    "Rows": _rows,
    "Scale": _scale,
}
