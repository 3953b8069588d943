"""Find the kernel that runs a call from a weight as it is stored, or the layout to repack it to."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from mkldnn_py import _runtime, kernels
from mkldnn_py._primitive import Request
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.dtypes import DataType, Shape
from mkldnn_py.errors import UnsupportedError
from mkldnn_py.geometry import Pairs
from mkldnn_py.kernels import PostOp, Problem
from mkldnn_py.record import Record, Role

_MAX_FUSED = 32


class Choice(NamedTuple):
    """How to run a call."""

    request: Request
    desc: MemoryDesc  # the weights that the kernel reads
    src_type: DataType
    fused: int  # how many of the post-ops it applies
    padding: Pairs | None  # what to add to the input first
    repack: str | None = None  # why the stored bytes will not do
    general: bool = False  # whether the repack is to the general layout


def placement(desc: MemoryDesc, groups: int, transposed: bool) -> object:
    """Return a value that is equal for two weights exactly when their elements lie in the same places.

    Different descriptors can agree: ``ABcd8b8a`` is ``Acdb8a`` for a 1x1 kernel, and a group axis may change nothing.
    """
    axes = list(desc.levels())
    grouped = groups > 1
    if grouped and not transposed and desc.shape[1] == desc.padded_shape[1]:
        axes[:2], grouped = [axes[1] + axes[0]], False
    return desc.data_type, grouped and groups, transposed, tuple(map(_joined, axes))


def _joined(levels: Pairs) -> Pairs:
    joined: list[tuple[int, int]] = []
    for size, stride in levels:
        if joined and stride == math.prod(joined[-1]):
            joined[-1] = (joined[-1][0] * size, joined[-1][1])
        elif size > 1:
            joined.append((size, stride))
    return tuple(joined)


def choose(
    op: str,
    weight: Record,
    role: Role,
    src: Shape,
    src_type: DataType,
    *,
    bias: bool = False,
    post_ops: tuple[PostOp, ...] = (),
    pad_first: bool = False,
) -> Choice:
    """Plan a call on an input of the shape `src`. With `pad_first`, the kernel must not do the padding."""
    call = kernels.make_problem(op, role.geometry, weight.shape, src)._replace(bias=bias, post_ops=post_ops)
    stored = weight.desc.data_type
    types = [pair for pair in kernels.compute_types(stored) if pair[0] in (src_type, DataType.f32)]
    problems = [call._replace(src_type=source, weight_type=weights) for source, weights in types]

    def place(desc: MemoryDesc) -> object:
        return placement(desc, role.groups, call.transposed)

    def find(problem: Problem, wanted: object, slow: bool, offered: MemoryDesc | None = None) -> Choice | None:
        # A linear kernel takes more layouts than the one that it would choose.
        variants = [problem, problem._replace(offered=offered)] if offered and role.kind == "linear" else [problem]
        options = (choice for variant in variants for choice in _options(variant, pad_first, slow))
        return next((choice for choice in options if place(choice.desc) == wanted), None)

    here = placement(weight.desc, weight.groups, weight.transposed)
    if role.kind == "conv" and problems[0].weight_type is stored and not (weight.role and weight.role.input_size):
        # Where both kernels take a general layout, the direct one is better for inputs of many sizes:
        # oneDNN 3.2 never frees the code that it generates for the other.
        for way in itertools.islice(_options(problems[0], pad_first, False), 2):
            if way.request.kernel.startswith("jit") and way.fused == len(post_ops) and place(way.desc) == here:
                return way
    for slow in (False, True):  # a reference kernel only where oneDNN has nothing else
        for problem in problems:
            if problem.weight_type is stored and (choice := find(problem, here, slow, weight.desc)):
                return choice
        for problem in problems[-1:] if slow else problems:
            tuned = next(_options(problem._replace(post_ops=()), pad_first, slow), None)
            if tuned is None:
                continue
            # The general layout comes first, so that one copy serves every later input size.
            general = kernels.weight_layout(op, role._replace(input_size=None), weight.shape, problem.weight_type)
            choice = find(problem, place(general), slow, general) or find(problem, place(tuned.desc), slow) or tuned
            reason = _reason(weight, role, choice.desc, src_type)
            return choice._replace(repack=reason, general=place(choice.desc) == place(general))
    raise UnsupportedError(f"{op}: oneDNN has no kernel for {stored.name} weight {weight.shape} on input {src}")


def _options(problem: Problem, pad_first: bool, slow: bool) -> Iterator[Choice]:
    """Yield the ways to run `problem`: fusing the most first, and without padding the input before with."""
    variants = [problem]
    if not problem.transposed and any(map(any, problem.padding)):
        padded = kernels.pad_input(problem, problem.padding, ((0, 0),) * len(problem.padding))
        variants = [padded] if pad_first else [problem, padded]
    fusable = [step.operand != "other" for step in problem.post_ops[:_MAX_FUSED]]
    for count in range(0 if slow else [*fusable, False].index(False), -1, -1):
        for variant in variants:
            for request, desc in kernels.choices(variant._replace(post_ops=problem.post_ops[:count])):
                if slow or not kernels.is_reference(request.kernel):
                    yield Choice(request, desc, problem.src_type, count, variant.added)


def _reason(weight: Record, role: Role, wanted: MemoryDesc, src_type: DataType) -> str:
    stored = weight.desc
    if wanted.data_type is not stored.data_type:
        return f"oneDNN has no fast kernel here for {stored.data_type.name} weights and {src_type.name} input"
    if weight.groups != role.groups:
        return f"it is stored for groups={weight.groups}, and the layer has groups={role.groups}"
    reason = f"it is stored as {stored.layout}, and the kernel here needs {wanted.layout}"
    if weight.role is None or weight.role.input_size is None:
        return reason
    return (
        f"{reason}; a layout tuned for {weight.role.input_size} fits one input size, CPU and thread count, "
        f"and this call has {threads_in_words()}"
    )


def threads_in_words() -> str:
    """Return the thread count with its noun."""
    count = _runtime.thread_count()
    return "1 thread" if count == 1 else f"{count} threads"
