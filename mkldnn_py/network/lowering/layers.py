"""Convolutions and linear layers with packed weights, prepared as `mkldnn_py.layers` prepares them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from mkldnn_py.layers.chain import Chain
from mkldnn_py.layers.operator import Operator
from mkldnn_py.network.lowering.builder import Rule, StepBuilder
from mkldnn_py.network.ops.windows import layer_slides
from mkldnn_py.network.steps import Buffer, Located
from mkldnn_py.onednn.choice import LayerCall
from mkldnn_py.onednn.panels import FEW_CHANNELS
from mkldnn_py.tensor import Tensor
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


def _layer(
    b: StepBuilder, weight: Tensor, role: Role, x: Located, bias: Located | None, chain: Chain, shape: Shape
) -> Located:
    names, view = tuple(step.name for step in chain.post_ops), dense(shape, CHANNELS_LAST)
    residual = chain.residual
    if (
        residual is not None
        and residual.shape == shape
        and b.may_overwrite(residual, x, bias, *chain.operands[1:])
        and residual.view.lies_like(view)
    ):
        result, chain = b.overwritten(residual._replace(view=view)), chain.summing_in_place()
    else:
        result = b.new(view)
    kinds = [step.operand for step in chain.post_ops if step.operand is not None]
    operands = [
        b.like(b.reshaped(other, shape), view) if kind == "full" else b.in_layout(other)
        for other, kind in zip(chain.operands, kinds, strict=True)
    ]
    is_image = x.shape[1] < FEW_CHANNELS and not x.view.lies_like(dense(x.shape, CHANNELS_LAST))
    layout = PLANAR if is_image else CHANNELS_LAST  # the copy that pads an image also puts its channels last
    operator = Operator(str(b.step.node), weight, role, False)
    prepared = operator.prepare(
        *LayerCall(x.shape, DataType.f32, bias is not None, chain.post_ops, layout, panels_first=True)
    )
    weights, source, choice = operator.weights_for(prepared), b.in_layout(x, layout), prepared.choice
    assert choice is not None
    stored, added = Buffer(weights.nbytes, weights), source if bias is None else b.in_layout(bias)
    b.run(choice.kernel, prepared.routine, source, stored, added, result, *operands)
    b.step.fused, b.step.repack = names[: choice.fused], choice.repack
    return result


RULES: dict[str, Rule] = {
    "Conv": functools.partial(_convolution, False),
    "ConvTranspose": functools.partial(_convolution, True),
    "Linear": _linear,
}
