"""Prepare one call of a layer: from shapes and types to a program of the engine."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mkldnn_py.engine import Program, calls, layer_calls
from mkldnn_py.engine.builder import Place, ProgramBuilder
from mkldnn_py.engine.epilogue import loop_of
from mkldnn_py.onednn import kernels
from mkldnn_py.onednn.choice import Choice, LayerCall, choose
from mkldnn_py.onednn.layouts import placement
from mkldnn_py.onednn.problem import checked_output
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.geometry import Geometry, Pairs, Slide
from mkldnn_py.values.post_op import SUM, Chain, PostOp
from mkldnn_py.values.record import Record
from mkldnn_py.values.role import Role
from mkldnn_py.values.views import CHANNELS_LAST, dense

_SRC, _WEIGHTS, _BIAS, _DST = _ARGUMENTS = tuple(map(Place, range(4)))


class Prepared(NamedTuple):
    """An immutable way to run a call. It holds no weights, so equal layers share it.

    The program takes the source, the weights, the bias, the destination, and then each operand of the post-ops.
    """

    program: Program
    call: LayerCall
    src_type: DataType  # what the source must be cast to
    choice: Choice | None = None  # None if there is nothing to multiply
    placement: object = None  # of the weights that it reads


def prepare(op: str, weight: Record, role: Role, call: LayerCall) -> Prepared:
    """Pad the source if need be, run the kernel, and then the steps that it did not fuse."""
    dst = checked_output(op, role.geometry, weight.shape, call.src)
    if 0 in dst or not weight.desc.size:
        return Prepared(_without_products(call, dst), call, call.src_type)
    choice = choose(op, weight, role, call)
    builder, operands = _start(call.post_ops, len(_ARGUMENTS))
    fused, unfused = call.post_ops[: choice.fused], call.post_ops[choice.fused :]
    source = _SRC if choice.padding is None else _padded(builder, call, choice.padding, choice.src_type)
    result = builder.temporary() if SUM in unfused else _DST
    others = _with_operands(fused, operands).operands
    if choice.request is None:
        sizes = _sizes(role.geometry, weight.shape, call.src, dst, is_padded=choice.padding is not None)
        transposed = role.geometry.transposed
        layer_calls.add_layer(builder, sizes, transposed, call.bias, fused, source, _WEIGHTS, _BIAS, result, *others)
    else:
        bias = [_BIAS] if call.bias else []
        builder.add(calls.Call(kernels.generate(choice.request)), source, _WEIGHTS, *bias, result, *others)
    _add_steps(builder, unfused, operands, dst, result, _DST)
    place = placement(choice.desc, role.groups, role.geometry.transposed)
    return Prepared(builder.finish(), call, choice.src_type, choice, place)


def _padded(builder: ProgramBuilder, call: LayerCall, padding: Pairs, src_type: DataType) -> Place:
    filler = np.array(call.pad_value, src_type.to_numpy())
    shape = (*call.src[:2], *[size + sum(pair) for size, pair in zip(call.src[2:], padding, strict=True)])
    inside = dense(shape, CHANNELS_LAST).window((0, 0, *(before for before, _ in padding)), call.src)
    padded = builder.temporary()
    builder.add(calls.fill(math.prod(shape), filler.itemsize), padded, Place(filler))
    builder.add(calls.copy(inside, dense(call.src, CHANNELS_LAST), filler.itemsize), padded, _SRC)
    return padded


def _sizes(geometry: Geometry, weight: Shape, src: Shape, dst: Shape, *, is_padded: bool) -> layer_calls.LayerSizes:
    pads, groups = geometry.pads(weight, src[2:]), geometry.groups
    each = zip(src[2:], dst[2:], weight[2:], geometry.stride, geometry.dilation, pads, strict=True)
    axes = [Slide(*steps, *pair) for *steps, pair in each]
    axes = [axis.with_padding_added() for axis in axes] if is_padded else axes
    return layer_calls.LayerSizes(src[0], groups, src[1] // groups, dst[1] // groups, src[1], dst[1], axes)


def steps_alone(post_ops: tuple[PostOp, ...], dst: Shape) -> Program:
    """Return a program that takes a source, a result that may be the same, and the operands of `post_ops`."""
    builder, operands = _start(post_ops, 2)
    _add_steps(builder, post_ops, operands, dst, Place(0), Place(1))
    return builder.finish()


def _without_products(call: LayerCall, dst: Shape) -> Program:
    """An empty weight leaves the bias and the steps. An empty result leaves nothing."""
    builder, operands = _start(call.post_ops, len(_ARGUMENTS))
    if count := math.prod(dst):
        post_ops = call.post_ops
        if post_ops[:1] == (SUM,):
            post_ops = post_ops[1:]
        else:
            builder.add(calls.fill(count, 4), _DST, Place(np.zeros((), np.float32)))
        if call.bias:
            post_ops, operands = (PostOp("add", operand="channel"), *post_ops), itertools.chain([_BIAS], operands)
        _add_steps(builder, post_ops, operands, dst, _DST, _DST)
    return builder.finish()


def _start(post_ops: tuple[PostOp, ...], first_operand: int) -> tuple[ProgramBuilder, Iterator[Place]]:
    """Return an empty program, and its last arguments: the operands of the post-ops."""
    count = first_operand + sum(step.operand is not None for step in post_ops)
    return ProgramBuilder(count), map(Place, range(first_operand, count))


def _with_operands(steps: tuple[PostOp, ...], operands: Iterator[Place]) -> Chain:
    return Chain(steps, tuple(next(operands) for step in steps if step.operand is not None))


def _add_steps(
    builder: ProgramBuilder,
    post_ops: tuple[PostOp, ...],
    operands: Iterator[Place],
    shape: Shape,
    source: Place,
    result: Place,
) -> None:
    """Apply `post_ops` to a channels-last source. Those that kernels can fuse take one pass together."""
    rows, channels = math.prod(shape) // shape[1], shape[1]
    for is_fusable, members in itertools.groupby(post_ops, lambda step: step.is_fusable):
        run = tuple(members)
        if is_fusable and (len(run) > 1 or run == (SUM,)):
            call = layer_calls.steps(rows, channels, (channels, channels), run)
            builder.add(call, source, source, source, result, *_with_operands(run, operands).operands)
        else:
            for step in run:
                operand = _with_operands((step,), operands).operands
                builder.add(_loop(step, rows, channels), result, source, *operand)
                source = result
        source = result


def _loop(step: PostOp, rows: int, channels: int) -> calls.Call:
    varies = {None: None, "scalar": (False, False), "channel": (False, True), "full": (True, True)}
    along: tuple[bool, ...] | None
    if isinstance(step.operand, tuple):
        shape, along = zip(*step.operand, strict=True)
    else:
        shape, along = (rows, channels), varies[step.operand]
    views = [dense(shape)] * 2
    if along is not None:
        views.append(
            dense(tuple(size if does else 1 for size, does in zip(shape, along, strict=True))).broadcast(shape)
        )
    return calls.elementwise(loop_of(step), views, step.alpha, step.beta)
