"""Prepare one call of a layer: from shapes, types and layouts to a routine that runs on pointers."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from mkldnn_py.onednn import kernels, panels
from mkldnn_py.onednn._loops import Copy, Elementwise, Fill, has_loop
from mkldnn_py.onednn._panels import Pointwise, fusable
from mkldnn_py.onednn._routine import Routine
from mkldnn_py.onednn.choice import Choice, LayerCall, choose, choose_as_stored
from mkldnn_py.onednn.layouts import placement
from mkldnn_py.onednn.problem import checked_output
from mkldnn_py.onednn.sequences import Place, SequenceBuilder
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.post_op import ADD, SUM, PostOp
from mkldnn_py.values.record import Record
from mkldnn_py.values.role import Role
from mkldnn_py.values.views import CHANNELS_LAST, View, dense

_SRC, _WEIGHTS, _BIAS, _DST, _FIRST_OPERAND = range(5)
_FLOATS = [np.dtype(np.float32)] * 3


class Prepared(NamedTuple):
    """An immutable way to run a call. It holds no weights, so equal layers share it.

    The routine takes the source, the weights, the bias, the destination, and then each operand of the post-ops.
    """

    routine: Routine
    call: LayerCall
    src_type: DataType  # what the source must be cast to
    choice: Choice | None = None  # None if there is nothing to multiply
    placement: object = None  # of the weights that it reads


def prepare(op: str, weight: Record, role: Role, call: LayerCall) -> Prepared:
    """Prepare any call. Activations that no kernel takes as they lie go through channels-last copies."""
    dst = checked_output(op, role.geometry, weight.shape, call.src)
    if len(dst) == 2:  # a matrix has one layout
        call = call._replace(src_layout=CHANNELS_LAST, dst_layout=CHANNELS_LAST)
    if 0 in dst or not weight.desc.size:
        return _without_products(call, dst)
    is_plain = (call.src_layout, call.dst_layout) == (CHANNELS_LAST, CHANNELS_LAST)
    choice = (choose if is_plain else choose_as_stored)(op, weight, role, call)
    if choice is None or not _leaves_only_simple_steps(choice, call):
        return _through_copies(op, weight, role, call, dst)
    return _around_kernel(choice, weight.shape, role, call, dst)


def _leaves_only_simple_steps(choice: Choice, call: LayerCall) -> bool:
    """Tell whether the steps of `call` that `choice` does not fuse can run on the destination."""
    unfused = call.post_ops[choice.fused :]
    return SUM not in unfused and (call.dst_layout == CHANNELS_LAST or all(step.is_fusable for step in unfused))


def _around_kernel(choice: Choice, weight: Shape, role: Role, call: LayerCall, dst: Shape) -> Prepared:
    """Pad the source if need be, run the kernel, and then the steps that it did not fuse."""
    sequence, operands = _start(call.post_ops)
    source, src, is_ours = Place(_SRC), call.src, choice.request is None
    assert not any(call.pitches) or (is_ours and choice.fused == len(call.post_ops))
    assert not call.pitches[0] or choice.padding is None
    if choice.padding is not None:
        filler = np.array(call.pad_value, choice.src_type.to_numpy()).tobytes()
        src = (*src[:2], *[size + sum(pair) for size, pair in zip(src[2:], choice.padding, strict=True)])
        padded = dense(src, CHANNELS_LAST if is_ours else call.src_layout)
        inside = padded.window((0, 0, *(before for before, _ in choice.padding)), call.src)
        source = sequence.temporary(nbytes := math.prod(src) * len(filler))
        if src != call.src:
            sequence.add(Fill(nbytes, filler), source)
        sequence.add(Copy(dense(call.src, call.src_layout), inside, len(filler)), Place(_SRC), source)
    if choice.request is None:
        padding = role.geometry.pads(weight, src[2:]) if src == call.src else ((0, 0),) * len(src[2:])
        steps = call.post_ops[: choice.fused]
        kernel: Routine = panels.routine(role.geometry, weight, src, dst, padding, call.pitches, call.bias, steps)
    else:
        kernel = kernels.generate(choice.request)
    bias = [Place(_BIAS)] if call.bias or is_ours else []
    sequence.add(kernel, source, Place(_WEIGHTS), *bias, Place(_DST), *filter(None, operands[: choice.fused]))
    unfused = slice(choice.fused, None)
    _add_steps(sequence, call.post_ops[unfused], operands[unfused], dense(dst, call.dst_layout), Place(_DST))
    place = placement(choice.desc, role.groups, role.geometry.transposed)
    return Prepared(sequence.finish(), call, choice.src_type, choice, place)


def steps_alone(post_ops: tuple[PostOp, ...], dst: Shape) -> Routine:
    """Return a routine that applies `post_ops` to a channels-last result. It takes that, then their operands."""
    sequence, operands = _start(post_ops, first_operand=1)
    _add_steps(sequence, post_ops, operands, dense(dst, CHANNELS_LAST), Place(0))
    return sequence.finish()


def steps_in_one_pass(post_ops: tuple[PostOp, ...], dst: Shape) -> Routine:
    """Return a routine that applies `post_ops` in one pass. It takes a source, the result, and the operands."""
    sequence, operands = _start(post_ops, first_operand=2)
    source, result, count, channels = Place(0), Place(1), fusable(post_ops), dst[1]
    kernel = Pointwise((math.prod(dst) // channels, channels, 1, 1), [], (channels, channels), False, post_ops[:count])
    sequence.add(kernel, source, source, source, result, *filter(None, operands[:count]))
    _add_steps(sequence, post_ops[count:], operands[count:], dense(dst, CHANNELS_LAST), result)
    return sequence.finish()


def _through_copies(op: str, weight: Record, role: Role, call: LayerCall, dst: Shape) -> Prepared:
    """Run the call with channels-last activations, and with an addition in place of a sum into the destination."""
    post_ops = tuple(ADD if step == SUM else step for step in call.post_ops)
    inner = prepare(
        op, weight, role, call._replace(post_ops=post_ops, src_layout=CHANNELS_LAST, dst_layout=CHANNELS_LAST)
    )
    sequence, operands = _start(call.post_ops)

    def channels_last(place: Place, shape: Shape, layout: int, itemsize: int = 4) -> Place:
        if layout == CHANNELS_LAST:
            return place
        copy = sequence.temporary(math.prod(shape) * itemsize)
        sequence.add(Copy(dense(shape, layout), dense(shape, CHANNELS_LAST), itemsize), place, copy)
        return copy

    source = channels_last(Place(_SRC), call.src, call.src_layout, inner.src_type.to_numpy().itemsize)
    given = [
        channels_last(place or Place(_DST), dst, call.dst_layout) if step.operand == "full" else place
        for step, place in zip(post_ops, operands, strict=True)
    ]
    direct = call.dst_layout == CHANNELS_LAST and SUM not in call.post_ops
    result = Place(_DST) if direct else sequence.temporary(4 * math.prod(dst))
    sequence.add(inner.routine, source, Place(_WEIGHTS), Place(_BIAS), result, *filter(None, given))
    if not direct:
        sequence.add(Copy(dense(dst, CHANNELS_LAST), dense(dst, call.dst_layout), 4), result, Place(_DST))
    return inner._replace(routine=sequence.finish(), call=call)


def _without_products(call: LayerCall, dst: Shape) -> Prepared:
    """An empty weight leaves the bias and the steps. An empty result leaves nothing."""
    sequence, operands = _start(call.post_ops)
    result, post_ops = dense(dst, call.dst_layout), call.post_ops
    if 0 not in dst:
        if post_ops[:1] == (SUM,):
            post_ops, operands = post_ops[1:], operands[1:]
        else:
            sequence.add(Fill(4 * math.prod(dst), bytes(4)), Place(_DST))
        if call.bias:
            post_ops, operands = (PostOp("add", operand="channel"), *post_ops), [Place(_BIAS), *operands]
        _add_steps(sequence, post_ops, operands, result, Place(_DST))
    return Prepared(sequence.finish(), call, call.src_type)


def _start(
    post_ops: tuple[PostOp, ...], first_operand: int = _FIRST_OPERAND
) -> tuple[SequenceBuilder, list[Place | None]]:
    """Return an empty sequence with a layer's arguments, and the operand of each post-op among them."""
    slots = itertools.count(first_operand)
    operands = [None if step.operand is None else Place(next(slots)) for step in post_ops]
    return SequenceBuilder(next(slots)), operands


def _add_steps(
    sequence: SequenceBuilder,
    steps: tuple[PostOp, ...],
    operands: list[Place | None],
    result: View,
    at: Place,
) -> None:
    """Apply `steps` to the result `at` a place, in place."""
    flat = dense((math.prod(result.shape),))
    for step, operand in zip(steps, operands, strict=True):
        if operand is None and has_loop(step.name, _FLOATS[:2]):
            sequence.add(Elementwise(step.name, [flat, flat], _FLOATS[:2], step.alpha, step.beta), at, at)
        elif operand is None:
            sequence.add(kernels.activation(step, math.prod(result.shape)), at, at)
        else:
            target, other = _views(step, result)
            sequence.add(Elementwise(step.name, [target, target, other], _FLOATS), at, at, operand)


def _views(step: PostOp, result: View) -> tuple[View, View]:
    """Return views of the result and of the operand of `step` that have one shape."""
    if isinstance(step.operand, tuple):
        shape = tuple(size for size, _ in step.operand)
        return dense(shape), dense(tuple(size if varies else 1 for size, varies in step.operand)).broadcast(shape)
    if step.operand == "full":
        return result, result
    strides = [int(axis == 1 and step.operand == "channel") for axis in range(len(result.shape))]
    return result, View(result.shape, tuple(strides))
