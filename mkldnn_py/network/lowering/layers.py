"""Convolutions and linear layers with packed weights, prepared as `mkldnn_py.layers` prepares them."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from mkldnn_py.layers.chain import Chain
from mkldnn_py.layers.operator import Operator
from mkldnn_py.layers.prepare import Prepared
from mkldnn_py.network.lowering.builder import Rule, StepBuilder
from mkldnn_py.network.ops.windows import layer_slides
from mkldnn_py.network.steps import Buffer, Located
from mkldnn_py.onednn.choice import LayerCall
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.role import Role
from mkldnn_py.values.views import PLANAR, dense

Forms = Sequence[Array]
_KERNEL_BYTES = 100_000  # about what oneDNN holds for one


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


def _layouts(b: StepBuilder, x: Located, shape: Shape) -> Iterator[tuple[int, int]]:
    """Yield the blocked layouts that the source and the result could have, best first."""
    if b.block and math.prod(shape[2:]) > 1 and shape[1] % b.block == 0:
        yield (PLANAR if x.shape[1] % b.block else b.block), b.block


def _prepare(b: StepBuilder, operator: Operator, call: LayerCall, x: Located, shape: Shape) -> Prepared:
    for src_layout, dst_layout in _layouts(b, x, shape):
        if prepared := operator.prepare_without_copies(call._replace(src_layout=src_layout, dst_layout=dst_layout)):
            return prepared
    return operator.prepare(*call)


def _layer(
    b: StepBuilder, weight: Tensor, role: Role, x: Located, bias: Located | None, chain: Chain, shape: Shape
) -> Located:
    operator = Operator(str(b.step.node), weight, role, False)
    names = tuple(step.name for step in chain.post_ops)
    call = LayerCall(x.shape, DataType.f32, bias is not None, chain.post_ops)
    result, prepared = None, None
    if chain.residual is not None and b.may_overwrite(chain.residual, x, bias, *chain.operands[1:]):
        in_place = chain.summing_in_place()
        prepared = _prepare(b, operator, call._replace(post_ops=in_place.post_ops), x, shape)
        if chain.residual.view.lies_like(dense(shape, prepared.call.dst_layout)):
            result, chain = b.overwritten(b.in_layout(chain.residual, prepared.call.dst_layout)), in_place
    if prepared is None or result is None:
        prepared = _prepare(b, operator, call, x, shape)
        result = b.new(dense(shape, prepared.call.dst_layout))
    choice, layout = prepared.choice, prepared.call.dst_layout
    assert choice is not None
    kinds = [step.operand for step in chain.post_ops if step.operand is not None]
    operands = [
        b.in_layout(b.reshaped(other, shape), layout) if kind == "full" else b.in_layout(other)
        for other, kind in zip(chain.operands, kinds, strict=True)
    ]
    weights = operator.weights_for(prepared)
    source = b.in_layout(x, prepared.call.src_layout)
    arguments = (
        source,
        Buffer(weights.nbytes, weights),
        source if bias is None else b.in_layout(bias),
        result,
        *operands,
    )
    b.run(choice.request.kernel, prepared.routine, *arguments)
    b.step.fused, b.step.repack = names[: choice.fused], choice.repack
    b.held_bytes += _KERNEL_BYTES
    return result


RULES: dict[str, Rule] = {
    "Conv": functools.partial(_convolution, False),
    "ConvTranspose": functools.partial(_convolution, True),
    "Linear": _linear,
}
