"""Find the kernel that runs a call from a weight as it is stored, or the layout to repack it to."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine import layer_calls, thread_count
from mkldnn_py.engine.layouts import is_depthwise, panel_layout
from mkldnn_py.onednn import faults, kernels, leaks
from mkldnn_py.onednn._primitive import Request
from mkldnn_py.onednn.layouts import placement, weight_layout
from mkldnn_py.onednn.problem import Problem, compute_types, make_problem, padded_first
from mkldnn_py.values.dtypes import FLOATS, DataType, Shape
from mkldnn_py.values.geometry import Pairs
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.record import Record
from mkldnn_py.values.role import Role

_MAX_FUSED = 32


class LayerCall(NamedTuple):
    """The shapes and types of one call of a layer. Its activations have their channels last."""

    src: Shape  # (batch, channels, ...)
    src_type: DataType = DataType.f32
    bias: bool = False
    post_ops: tuple[PostOp, ...] = ()
    pad_value: int = 0  # kernels pad with 0, so any other must be put around the input first


class Choice(NamedTuple):
    """How to run a call."""

    kernel: str
    request: Request | None  # None for our own kernels
    desc: MemoryDesc  # the weights that the kernel reads
    src_type: DataType
    fused: int  # how many of the post-ops it applies
    padding: Pairs | None  # what to add to the input first
    repack: str | None = None  # why the stored bytes will not do
    general: bool = False  # whether the repack is to the general layout


class _Search:
    """The candidates for one call. Each yields its choices, best first, and oneDNN is asked only as they are taken."""

    def __init__(self, op: str, weight: Record, role: Role, call: LayerCall) -> None:
        self.op, self.weight, self.role, self.call = op, weight, role, call
        self.stored = placement(weight.desc, weight.groups, weight.transposed)
        self.is_tuned = weight.role is not None and weight.role.input_size is not None

    @functools.cached_property
    def problems(self) -> list[Problem]:
        """The call in each pair of types that it could be computed in, best first."""
        call = self.call
        problem = make_problem(self.op, self.role.geometry, self.weight.shape, call.src)
        problem = problem._replace(bias=call.bias, post_ops=call.post_ops)
        return [
            problem._replace(src_type=src_type, weight_type=weight_type)
            for src_type, weight_type in compute_types(self.weight.desc.data_type)
            if src_type in (call.src_type, DataType.f32)
        ]

    def panels_as_stored(self) -> Iterator[Choice]:
        """Our own kernels need no generating. A tuned weight is left to the kernel that it is tuned for."""
        if not self.is_tuned and self.call.src_type in FLOATS:
            yield from (choice for choice in self.panels() if choice.repack is None)

    def direct_as_stored(self) -> Iterator[Choice]:
        """The direct kernel, if it fuses all that it may. Unlike the others, it leaks nothing: see CODE_NEVER_FREED."""
        best = self.problems[0] if self.role.kind == "conv" and not self.is_tuned else None
        if best is not None and best.weight_type is self.weight.desc.data_type:
            for choice in self._reading(self.stored, itertools.islice(self._ways(best), 2)):
                if choice.kernel.startswith("jit") and choice.fused == self.most_fused:
                    yield choice

    def any_as_stored(self) -> Iterator[Choice]:
        for problem in self.problems:
            if problem.weight_type is self.weight.desc.data_type:
                yield from self._reading(self.stored, self._ways(problem, self.weight.desc))

    def narrow_after_repack(self) -> Iterator[Choice]:
        """For narrow input. The general layout comes first, so that one copy serves every later input size."""
        problem = self.problems[0]
        if problem.src_type is DataType.f32 or not (tuned := next(self._ways(problem._replace(post_ops=())), None)):
            return
        general = weight_layout(self.op, self.role._replace(input_size=None), self.weight.shape, problem.weight_type)
        in_general = self._reading(self._place(general), self._ways(problem, general))
        in_tuned = self._reading(self._place(tuned.desc), self._ways(problem))
        for choice in itertools.chain(in_general, in_tuned, [tuned]):
            reason = _reason(self.weight, self.role, choice.desc, self.call.src_type)
            yield choice._replace(repack=reason, general=self._place(choice.desc) == self._place(general))

    def panels(self) -> Iterator[Choice]:
        """They run every call, from one layout."""
        shape, call, geometry = self.weight.shape, self.call, self.role.geometry
        groups, transposed = geometry.groups, geometry.transposed
        pads = geometry.pads(shape, call.src[2:])
        pads_first = any(map(any, pads)) and (call.pad_value or layer_calls.pads_first(call.src[1], groups, transposed))
        name = layer_calls.kernel_name(math.prod(shape[2:]), is_depthwise(shape, groups), transposed)
        desc = panel_layout(shape, groups, transposed)
        reason = None if self._place(desc) == self.stored else _reason(self.weight, self.role, desc, call.src_type)
        fused = len(list(itertools.takewhile(lambda step: step.is_fusable, call.post_ops)))
        yield Choice(f"panels:{name}", None, desc, DataType.f32, fused, pads if pads_first else None, reason, True)

    def _place(self, desc: MemoryDesc) -> object:
        return placement(desc, self.role.groups, self.role.geometry.transposed)

    def _reading(self, wanted: object, choices: Iterable[Choice]) -> Iterator[Choice]:
        return (choice for choice in choices if self._place(choice.desc) == wanted)

    @functools.cached_property
    def most_fused(self) -> int:
        """How many of the first steps oneDNN may be asked to fuse."""
        steps = self.call.post_ops[:_MAX_FUSED]
        return len(list(itertools.takewhile(lambda step: step.is_fusable and step.name in faults.SOUND_STEPS, steps)))

    def _ways(self, problem: Problem, offered: MemoryDesc | None = None) -> Iterator[Choice]:
        """Yield the ways to run `problem`: fusing the most first, and without padding the input before with."""
        variants = [problem]
        if not problem.transposed and any(map(any, problem.padding)):
            variants = [padded_first(problem)] if self.call.pad_value else [problem, padded_first(problem)]
        most = min(self.most_fused, len(problem.post_ops))
        for count, variant in itertools.product(range(most, -1, -1), variants):
            for request, desc in kernels.candidates(variant._replace(post_ops=problem.post_ops[:count])):
                if not kernels.is_reference(request.kernel) and kernels.is_affordable(request):
                    yield Choice(request.kernel, request, desc, problem.src_type, count, variant.added)
        if offered is not None and self.role.kind == "linear":  # its kernels take more layouts than they would choose
            yield from self._ways(problem._replace(offered=offered))


def choose(op: str, weight: Record, role: Role, call: LayerCall) -> Choice:
    """Return the best way to run a call."""
    search = _Search(op, weight, role, call)
    as_stored = search.panels_as_stored(), search.direct_as_stored(), search.any_as_stored()
    return next(itertools.chain(*as_stored, search.narrow_after_repack(), search.panels()))


def _reason(weight: Record, role: Role, wanted: MemoryDesc, src_type: DataType) -> str:
    stored = weight.desc
    if wanted.data_type is not stored.data_type:
        return f"oneDNN has no fast kernel here for {stored.data_type.name} weights and {src_type.name} input"
    if weight.groups != role.groups:
        return f"it is stored for groups={weight.groups}, and the layer has groups={role.groups}"
    reason = f"it is stored as {stored.layout}, and the kernel here needs {wanted.layout}"
    if weight.role is None or weight.role.input_size is None:
        return reason
    if not leaks.has_room():
        return f"{reason}; this oneDNN never frees its tuned kernels, and the process has its {leaks.MOST_KERNELS}"
    return (
        f"{reason}; a layout tuned for {weight.role.input_size} fits one input size, CPU and thread count, "
        f"and this call has {threads_in_words()}"
    )


def threads_in_words() -> str:
    """Return the thread count with its noun."""
    count = thread_count()
    return "1 thread" if count == 1 else f"{count} threads"
