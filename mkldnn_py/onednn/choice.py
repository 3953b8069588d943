"""Find the kernel that runs a call from a weight as it is stored, or the layout to repack it to."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import UnsupportedError
from mkldnn_py.onednn import _runtime, faults, kernels, leaks, panels
from mkldnn_py.onednn._panels import fusable
from mkldnn_py.onednn._primitive import Request
from mkldnn_py.onednn.layouts import placement, weight_layout
from mkldnn_py.onednn.problem import Problem, compute_types, make_problem, padded_first
from mkldnn_py.values.dtypes import FLOATS, DataType, Shape
from mkldnn_py.values.geometry import Pairs
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.record import Record
from mkldnn_py.values.role import Role
from mkldnn_py.values.views import CHANNELS_LAST

_MAX_FUSED = 32


class LayerCall(NamedTuple):
    """The shapes, types and layouts of one call of a layer."""

    src: Shape  # (batch, channels, ...)
    src_type: DataType = DataType.f32
    bias: bool = False
    post_ops: tuple[PostOp, ...] = ()
    src_layout: int = CHANNELS_LAST
    dst_layout: int = CHANNELS_LAST  # and that of full-size operands
    pad_value: int = 0  # kernels pad with 0, so any other must be put around the input first
    panels_first: bool = False  # our own kernels come first
    pitches: Shape = (0, 0)  # for those alone: the floats between two positions of a source or a destination with gaps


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
        problem = make_problem(self.op, self.role.geometry, self.weight.shape, call.src)._replace(
            bias=call.bias, post_ops=call.post_ops, src_layout=call.src_layout, dst_layout=call.dst_layout
        )
        return [
            problem._replace(src_type=src_type, weight_type=weight_type)
            for src_type, weight_type in compute_types(self.weight.desc.data_type)
            if src_type in (call.src_type, DataType.f32)
        ]

    @property
    def in_stored_type(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.weight_type is self.weight.desc.data_type]

    def direct_as_stored(self) -> Iterator[Choice]:
        """The direct kernel, if it fuses all that it may. Unlike the others, it leaks nothing: see CODE_NEVER_FREED."""
        if self.role.kind == "conv" and not self.is_tuned and self.problems[0] in self.in_stored_type:
            for choice in self._reading(self.stored, itertools.islice(self._ways(self.problems[0]), 2)):
                if choice.kernel.startswith("jit") and choice.fused == self.most_fused:
                    yield choice

    def panels_as_stored(self) -> Iterator[Choice]:
        return self._reading(self.stored, self._panels())

    def panels_after_repack_if_asked(self) -> Iterator[Choice]:
        """If they were asked for, and the weight cannot be computed in its own type."""
        call = self.call
        if call.panels_first and (call.src_type is DataType.f32 or not self._computes_in_stored_type()):
            yield from self.panels_after_repack()

    def panels_after_repack(self) -> Iterator[Choice]:
        for choice in self._panels():
            yield choice._replace(repack=_reason(self.weight, self.role, choice.desc, self.call.src_type), general=True)

    def _computes_in_stored_type(self) -> bool:
        return any(next(self._ways(problem._replace(post_ops=())), None) for problem in self.in_stored_type)

    def _panels(self) -> Iterator[Choice]:
        shape, call, geometry = self.weight.shape, self.call, self.role.geometry
        if call.src_type in FLOATS and call.dst_layout == CHANNELS_LAST:
            added = panels.padding_to_add(shape, geometry, call.src)
            is_copied = call.src_layout != CHANNELS_LAST or any(map(any, added))
            name, desc = panels.kernel_name(shape, geometry), panels.panel_layout(shape, geometry)
            yield Choice(name, None, desc, DataType.f32, fusable(call.post_ops), added if is_copied else None)

    def panels_if_asked(self) -> Iterable[Choice]:
        """A tuned weight is left to oneDNN, whose kernel it is tuned for."""
        return self.panels_as_stored() if self.call.panels_first and not self.is_tuned else ()

    def fast_as_stored(self) -> Iterator[Choice]:
        return self._as_stored(slow=False)

    def fast_after_repack(self) -> Iterator[Choice]:
        return self._after_repack(self.problems, slow=False)

    def reference_as_stored(self) -> Iterator[Choice]:
        return self._as_stored(slow=True)

    def reference_after_repack(self) -> Iterator[Choice]:
        return self._after_repack(self.problems[-1:], slow=True)

    def _as_stored(self, slow: bool) -> Iterator[Choice]:
        for problem in self.in_stored_type:
            yield from self._reading(self.stored, self._ways(problem, slow, self.weight.desc))

    def _after_repack(self, problems: list[Problem], slow: bool) -> Iterator[Choice]:
        """The general layout comes first, so that one copy serves every later input size."""
        for problem in problems:
            tuned = next(self._ways(problem._replace(post_ops=()), slow), None)
            if tuned is None:
                continue
            general_role = self.role._replace(input_size=None)
            general = weight_layout(self.op, general_role, self.weight.shape, problem.weight_type)
            in_general = self._reading(self._place(general), self._ways(problem, slow, general))
            in_tuned = self._reading(self._place(tuned.desc), self._ways(problem, slow))
            for choice in itertools.chain(in_general, in_tuned, [tuned]):
                reason = _reason(self.weight, self.role, choice.desc, self.call.src_type)
                yield choice._replace(repack=reason, general=self._place(choice.desc) == self._place(general))

    def _place(self, desc: MemoryDesc) -> object:
        return placement(desc, self.role.groups, self.role.geometry.transposed)

    def _reading(self, wanted: object, choices: Iterable[Choice]) -> Iterator[Choice]:
        return (choice for choice in choices if self._place(choice.desc) == wanted)

    @functools.cached_property
    def most_fused(self) -> int:
        """How many of the first steps oneDNN may be asked to fuse."""
        steps = self.call.post_ops[:_MAX_FUSED]
        return len(list(itertools.takewhile(lambda step: step.is_fusable and step.name in faults.SOUND_STEPS, steps)))

    def _ways(self, problem: Problem, slow: bool = False, offered: MemoryDesc | None = None) -> Iterator[Choice]:
        """Yield the ways to run `problem`: fusing the most first, and without padding the input before with."""
        variants = [problem]
        if not problem.transposed and any(map(any, problem.padding)):
            variants = [padded_first(problem)] if self.call.pad_value else [problem, padded_first(problem)]
        most = 0 if slow else min(self.most_fused, len(problem.post_ops))
        for count, variant in itertools.product(range(most, -1, -1), variants):
            for request, desc in kernels.candidates(variant._replace(post_ops=problem.post_ops[:count])):
                if (slow or not kernels.is_reference(request.kernel)) and kernels.is_affordable(request):
                    yield Choice(request.kernel, request, desc, problem.src_type, count, variant.added)
        if offered is not None and self.role.kind == "linear":  # its kernels take more layouts than they would choose
            yield from self._ways(problem._replace(offered=offered), slow)


# In order. A reference kernel is the last resort.
_WITHOUT_COST = (_Search.panels_if_asked, _Search.direct_as_stored, _Search.fast_as_stored, _Search.panels_as_stored)
_CANDIDATES = (
    *_WITHOUT_COST,
    _Search.panels_after_repack_if_asked,
    _Search.fast_after_repack,
    _Search.panels_after_repack,
    _Search.reference_as_stored,
    _Search.reference_after_repack,
)


def choose(op: str, weight: Record, role: Role, call: LayerCall) -> Choice:
    """Return the best way to run a call on channels-last activations."""
    if choice := _first(_Search(op, weight, role, call), _CANDIDATES):
        return choice
    stored = weight.desc.data_type.name
    raise UnsupportedError(f"{op}: oneDNN has no kernel for {stored} weight {weight.shape} on input {call.src}")


def choose_as_stored(op: str, weight: Record, role: Role, call: LayerCall) -> Choice | None:
    """Return the best fast kernel that takes both the weight and the activations as they lie, if there is one."""
    return _first(_Search(op, weight, role, call), _WITHOUT_COST)


def _first(search: _Search, candidates: Iterable[Callable[[_Search], Iterable[Choice]]]) -> Choice | None:
    for candidate in candidates:
        for choice in candidate(search):
            return choice
    return None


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
    count = _runtime.thread_count()
    return "1 thread" if count == 1 else f"{count} threads"
