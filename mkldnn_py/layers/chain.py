"""Bind an `Attr` to one call of a layer."""

import numpy as np

from mkldnn_py.attr import Attr, Step
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.layers.shapes import CallShapes
from mkldnn_py.reorder import contiguous
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.post_op import NO_STEPS, Chain, OperandKind, PostOp, operand_kind


def bind(op: str, attr: Attr, shapes: CallShapes) -> Chain:
    """Return the chain for all of `attr`, the rounding of a quantized result included."""
    if not isinstance(attr, Attr):
        raise ArgumentTypeError(f"{op}: attr must be an Attr, not {type(attr).__name__}")
    chain = NO_STEPS
    for step in attr.steps:
        chain = (
            chain.then(step.op) if step.operand is None else chain.then_with(step.op.name, *_operand(op, step, shapes))
        )
    if attr.output is not None:
        quantization = attr.output[1]
        chain = chain.then_with("div", np.array(quantization.scale, np.float32), "scalar").then(PostOp("round"))
        if zero_point := quantization.broadcast(0)[1].item():
            chain = chain.then(PostOp("linear", 1, zero_point))
    return chain


def _operand(op: str, step: Step, shapes: CallShapes) -> tuple[Array, OperandKind]:
    values, name, result = step.values(), step.op.name, shapes.result
    if step.per_channel:
        channels = result[shapes.to_last[-1]]
        if values.size not in (1, channels) or values.size != max(values.shape, default=1):
            label = "slope" if name == "prelu" else "bias"
            raise ArgumentError(f"{op}: the {label} of attr needs 1 or {channels} values, not shape {values.shape}")
        return contiguous(values.reshape(-1)), "scalar" if values.size == 1 else "channel"
    if values.shape != result:
        missing = len(result) - values.ndim
        if missing < 0 or any(size not in (1, full) for size, full in zip(values.shape, result[missing:], strict=True)):
            raise ArgumentError(f"{op}: the operand of {name}, {values.shape}, does not broadcast to {result}")
        values = values.reshape((1,) * missing + values.shape)
    values = contiguous(values.transpose(shapes.to_last))
    return values, operand_kind(values.shape, tuple([result[axis] for axis in shapes.to_last]))
