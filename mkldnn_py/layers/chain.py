"""Bind the steps of an `Attr` to one call, and run those that its kernel did not take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkldnn_py import _post_ops, _runtime, cache
from mkldnn_py.attr import BINARY, Attr, Step
from mkldnn_py.dtypes import Array, Shape
from mkldnn_py.errors import ArgumentError
from mkldnn_py.kernels import PostOp
from mkldnn_py.reorder import contiguous


class Call(NamedTuple):
    """The shapes of one call. Kernels see their arrays with the channel axis moved to the end."""

    given: Shape  # the caller's input
    result: Shape  # the caller's result
    src: Shape  # the input as (batch, channels, ...)
    dst: Shape  # the result, channels last
    to_last: Shape
    from_last: Shape


Link = tuple[PostOp, Array | None]  # a step and its operand, channels last


def bind(op: str, attr: Attr, call: Call) -> list[Link]:
    """Return the links for all of `attr`, the rounding of a quantized result included."""
    links = [(step.op, None) if step.operand is None else _bind_operand(op, step, call) for step in attr.steps]
    if attr.output is not None:
        quantization = attr.output[1]
        links += [(PostOp("div", operand="scalar"), np.array(quantization.scale, np.float32)), (PostOp("round"), None)]
        if zero_point := quantization.broadcast(0)[1].item():
            links.append((PostOp("linear", 1, zero_point), None))
    return links


def _bind_operand(op: str, step: Step, call: Call) -> Link:
    values, name, channels = step.values(), step.op.name, call.dst[-1]
    if step.per_channel:
        if values.size not in (1, channels) or values.size != max(values.shape, default=1):
            label = "slope" if name == "prelu" else "bias"
            raise ArgumentError(f"{op}: the {label} of attr needs 1 or {channels} values, not shape {values.shape}")
    elif values.shape != call.result:
        missing = len(call.result) - values.ndim
        if missing < 0 or any(
            size not in (1, full) for size, full in zip(values.shape, call.result[missing:], strict=True)
        ):
            raise ArgumentError(f"{op}: the operand of {name}, {values.shape}, does not broadcast to {call.result}")
        values = values.reshape((1,) * missing + values.shape)
    if values.size == 1:
        return PostOp(name, 0, 0, "scalar"), contiguous(values.reshape(1))
    if not step.per_channel:
        values = values.transpose(call.to_last)
    if step.per_channel or values.size == values.shape[-1] == channels:
        return PostOp(name, 0, 0, "channel"), contiguous(values.reshape(-1))
    if values.shape == call.dst:
        return PostOp(name, 0, 0, "full"), contiguous(values)
    return PostOp(name, 0, 0, "other"), values


def run(links: Sequence[Link], result: Array) -> None:
    """Apply `links` in place to a contiguous, channels-last float32 array."""
    for step, operand in links if result.size else ():
        if operand is None:
            key = ("eltwise", step, result.size, _runtime.thread_count())
            kernel = cache.steps.get(key) or cache.steps.put(key, _post_ops.eltwise(step, result.size))
            kernel.execute([result, result])
            continue
        with np.errstate(all="ignore"):
            if step.name == "prelu":
                result *= np.where(result < 0, operand, np.float32(1))
            else:
                BINARY[step.name](result, operand, out=result)
