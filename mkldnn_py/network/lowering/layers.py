"""Convolutions and linear layers with packed weights, prepared as `mkldnn_py.layers` prepares them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from mkldnn_py.layers.chain import NO_STEPS, Chain
from mkldnn_py.layers.operator import Operator
from mkldnn_py.network.lowering.builder import Rule, StepBuilder
from mkldnn_py.network.ops.operation import F32, require
from mkldnn_py.network.ops.windows import filter_shape, layer_slides
from mkldnn_py.network.steps import Buffer, Located
from mkldnn_py.onednn._panels import Pointwise, WinogradConvolution
from mkldnn_py.onednn.choice import LayerCall
from mkldnn_py.onednn.panels import FEW_CHANNELS, panel_layout, winograd_layout
from mkldnn_py.tensor import Tensor, stored_bytes
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.role import Role
from mkldnn_py.values.views import CHANNELS_LAST, PLANAR, dense

Forms = Sequence[Array]


def _convolution(
    transposed: bool,
    b: StepBuilder,
    forms: Forms,
    x: Located,
    weight: Located | Tensor,
    bias: Located | None = None,
    *operands: Located,
    post_ops: tuple[PostOp, ...] = (),
    **attributes: Any,
) -> Located | None:
    if not isinstance(weight, Tensor):
        return None
    axes = layer_slides(x.shape, weight.shape, transposed, **attributes)
    role = Role(
        "conv_transpose" if transposed else "conv",
        stride=tuple(axis.stride for axis in axes),
        padding=tuple((axis.before, max(axis.after, 0)) for axis in axes),
        dilation=tuple(axis.dilation for axis in axes),
        groups=attributes.get("group", 1),
        output_padding=tuple(max(-axis.after, 0) for axis in axes),
    )
    return _layer(b, weight, role, x, bias, Chain(post_ops, operands), forms[0].shape)


def _linear(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    weight: Located | Tensor,
    bias: Located | None = None,
    *operands: Located,
    post_ops: tuple[PostOp, ...] = (),
) -> Located | None:
    if not isinstance(weight, Tensor):
        return None
    outputs, inputs = weight.shape
    shape = (x.size // inputs, outputs)
    matrices = tuple(
        b.reshaped(other, shape if other.size == math.prod(shape) else (other.size,)) for other in operands
    )
    result = _layer(
        b, weight, Role("linear"), b.reshaped(x, (shape[0], inputs)), bias, Chain(post_ops, matrices), shape
    )
    return b.reshaped(result, forms[0].shape)


def _winograd(
    b: StepBuilder,
    forms: Forms,
    x: Located,
    weight: Located | Tensor,
    bias: Located | None = None,
    *operands: Located,
    post_ops: tuple[PostOp, ...] = (),
    **padding: Any,
) -> Located | None:
    if not isinstance(weight, Tensor):
        return None
    require(weight.desc == winograd_layout(weight.shape), "its weights in the layout that compiling gives")
    (outputs, inputs, span, _), shape = weight.shape, forms[0].shape
    slides = layer_slides(x.shape, filter_shape(weight.shape), False, **padding)
    axes: list[Shape] = [(axis.size, axis.result, span, 1, 1, axis.before) for axis in slides]
    result, result_pitch, chain = _destination(b, x, bias, Chain(post_ops, operands), shape)
    source, pitch = b.with_pitch(x)
    routine = WinogradConvolution(
        (len(forms[0]), 1, inputs, outputs), axes, (pitch, result_pitch), bias is not None, chain.post_ops
    )
    stored, added = Buffer(weight.nbytes, stored_bytes(weight)), source if bias is None else b.in_layout(bias)
    b.run(f"panels:winograd{span - 2}", routine, source, stored, added, result, *chain.operands)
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
    own = NO_STEPS.then_with("mul", scale, "channel").then_with("add", shift, "channel")
    result, result_pitch, chain = _destination(b, x, None, own.followed_by(Chain(post_ops, operands)), x.shape)
    (source, pitch), channels = b.with_pitch(x), x.shape[1]
    routine = Pointwise((x.size // channels, channels, 1, 1), [], (pitch, result_pitch), False, chain.post_ops)
    b.run("steps", routine, source, source, source, result, *chain.operands)
    return result


def _destination(
    b: StepBuilder, x: Located, bias: Located | None, chain: Chain, shape: Shape, *, may_have_gaps: bool = True
) -> tuple[Located, int, Chain]:
    """Return room for a layer's result, its pitch, and the steps with their operands as kernels read them."""
    b.step.fused = tuple(step.name for step in chain.post_ops)
    residual, view = chain.residual, dense(shape, CHANNELS_LAST)
    is_spent = (
        residual is not None and residual.shape == shape and b.may_overwrite(residual, x, bias, *chain.operands[1:])
    )
    if is_spent and b.home is None and residual.view.lies_like(view):
        result, pitch, chain = b.overwritten(residual._replace(view=view)), shape[1], chain.summing_in_place()
    else:
        result, pitch = b.map_for(shape) if may_have_gaps else (b.new(view), shape[1])
    kinds = [step.operand for step in chain.post_ops if step.operand is not None]
    operands = [
        b.like(b.reshaped(other, shape), view) if kind == "full" else b.in_layout(other)
        for other, kind in zip(chain.operands, kinds, strict=True)
    ]
    return result, pitch, Chain(chain.post_ops, tuple(operands))


def _layer(
    b: StepBuilder, weight: Tensor, role: Role, x: Located, bias: Located | None, chain: Chain, shape: Shape
) -> Located:
    is_ours = weight.desc == panel_layout(weight.shape, role.geometry) and not (weight.role and weight.role.input_size)
    result, result_pitch, chain = _destination(
        b, x, bias, chain, shape, may_have_gaps=is_ours and role.kind != "linear"
    )
    layout = CHANNELS_LAST
    if is_ours and x.shape[1] >= FEW_CHANNELS:
        source, pitch = b.with_pitch(x)
    else:
        if x.shape[1] < FEW_CHANNELS and not x.view.lies_like(dense(x.shape, CHANNELS_LAST)):
            layout = PLANAR  # the copy that pads an image also puts its channels last
        source, pitch = b.in_layout(x, layout), x.shape[1]
    pitches = (pitch * (pitch != x.shape[1]), result_pitch * (result_pitch != shape[1]))
    operator = Operator(str(b.step.node), weight, role, False)
    call = LayerCall(
        x.shape, DataType.f32, bias is not None, chain.post_ops, layout, panels_first=True, pitches=pitches
    )
    prepared = operator.prepare(*call)
    weights, choice = operator.weights_for(prepared), prepared.choice
    assert choice is not None
    stored, added = Buffer(weights.nbytes, weights), source if bias is None else b.in_layout(bias)
    b.run(choice.kernel, prepared.routine, source, stored, added, result, *chain.operands)
    b.step.fused, b.step.repack = b.step.fused[: choice.fused], choice.repack
    return result


RULES: dict[str, Rule] = {
    "Conv": functools.partial(_convolution, False),
    "ConvTranspose": functools.partial(_convolution, True),
    "Linear": _linear,
    "WinogradConv": _winograd,
    "Scale": _scale,
}
