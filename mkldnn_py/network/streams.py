"""`Stream`: calls of one network, in which some outputs become the next inputs."""

import reprlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mkldnn_py.compiler.streaming.opened import StreamPrograms
from mkldnn_py.compiler.streaming.plan import POSITIONS_KEY, Carried, usual_pairs
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from mkldnn_py.ir.model import Port, check_shapes
from mkldnn_py.network import arguments
from mkldnn_py.network.filling import Filler
from mkldnn_py.network.reports import StepReports
from mkldnn_py.network.stream_state import StreamState
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import Array

if TYPE_CHECKING:
    from mkldnn_py.network.runner import Network

_T = TypeVar("_T")


def checked_pairs(carry: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """Return the input that each carried output becomes."""
    sides = [{port.name: port.dtype for port in ports} for ports in (outputs, inputs)]
    listed = f"its outputs are {reprlib.repr(list(sides[0]))}, and its inputs {reprlib.repr(list(sides[1]))}"
    if not isinstance(pairs := usual_pairs(inputs, outputs) if carry is None else carry, Mapping):
        raise ArgumentTypeError(f"Network.stream: carry must map outputs to inputs, not be a {type(carry).__name__}")
    if not pairs:
        raise ArgumentError(f"Network.stream: it has nothing to carry; give carry={{output: input}}; {listed}")
    for output, name in pairs.items():
        if not isinstance(name, str) or output not in sides[0] or name not in sides[1]:
            raise ArgumentError(
                f"Network.stream: carry maps an output to an input, not {output!r} to {name!r}; {listed}"
            )
        if sides[0][output] != sides[1][name]:
            raise ArgumentError(
                f"Network.stream: output {output!r} is {sides[0][output]}, but {name!r} {sides[1][name]}"
            )
    if len(set(pairs.values())) < len(pairs):
        raise ArgumentError("Network.stream: carry maps two outputs to one input")
    return dict(pairs)


class Stream:
    """What `Network.stream` returns. It serves one caller at a time. A call that fails leaves it as it was.

    Attributes
    ----------
    inputs : tuple of Port
        Those that are neither carried nor filled in, in the order in which a call takes them.
    outputs : tuple of Port
        Those that a call returns.
    """

    __module__ = "mkldnn_py"

    def __init__(self, network: "Network", programs: StreamPrograms, last: bool) -> None:
        self._network, self._programs, self._last, self._plan = network, programs, last, (plan := programs.plan)
        self._ports = {port.name: port for port in network._contents.inputs}
        own = {plan.mask, plan.positions, plan.counter, plan.has_cache, *(each.input for each in plan.carried)}
        carried = {each.output for each in plan.carried}
        self.inputs = tuple(
            sorted((x for x in network.inputs if x.name not in own), key=lambda x: x.name != plan.tokens)
        )
        self.outputs = tuple(port for port in network.outputs if port.name not in carried)
        self._caches = {each.input for each in plan.caches}
        self._states = [each for each in plan.carried if each.axis is None]
        self._fixed = {*plan.remembered, *(each.input for each in self._states if each.is_fixed)}
        limit = network.metadata.get(POSITIONS_KEY, "")
        self._limit = int(limit) if limit.isdecimal() and len(limit) < 19 else None
        self._filler = Filler(plan, self._ports)
        self._state, self._in_use = StreamState(), threading.Lock()

    @property
    def length(self) -> int:
        """How many positions it has taken: the sum of the second axis of its first input."""
        return self._state.length

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Go on with these inputs. One output is an array, and several are a tuple."""
        return self._step(self._run, inputs, named)

    def explain(self, /, *inputs: Any, **named: Any) -> StepReports:
        """Tell what each step of such a call would do. The stream stays as it is."""
        return self._step(lambda arrays, _: self._network._explain(self._programs.step, arrays), inputs, named)

    def profile(self, /, *inputs: Any, **named: Any) -> StepReports:
        """Return `explain`'s steps with the median time of each."""
        return self._step(lambda arrays, _: self._network._profile(self._programs.step, arrays), inputs, named)

    def truncate(self, length: int) -> None:
        """Forget all but the first positions. A state that is no cache can only go back to 0."""
        with self._alone():
            state, length = self._state, integer(length, "length", "Stream.truncate", 0, self.length)
            kept = [each.input for each in self._states if not each.is_fixed]
            if kept and 0 < length < state.length:
                raise ArgumentError(f"Stream.truncate: {kept[0]!r} keeps no earlier states, so only 0 can be reached")
            if length:
                self._state = state._replace(length=length, mask=None if state.mask is None else state.mask[:, :length])
            else:
                self._state = StreamState(remembered=state.remembered, prepared=state.prepared)

    def copy(self) -> "Stream":
        """Return a stream that goes on from here by itself."""
        with self._alone():
            other = Stream(self._network, self._programs, self._last)
            other._state = self._state.with_room(self._plan, self.length) if self.length else self._state
        return other

    def __copy__(self) -> "Stream":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "Stream":
        return self.copy()

    def __reduce__(self) -> Any:
        raise TypeError("a Stream cannot be pickled; send its Network, and the tokens so far")

    def __repr__(self) -> str:
        return f"<Stream of {self._network.path!r} at position {self.length}>"

    def _alone(self) -> threading.Lock:
        if self._in_use.locked():
            raise ArgumentError("Stream: another call is using it; give each caller a stream of its own")
        return self._in_use

    def _step(
        self, act: Callable[[list[Array], StreamState], _T], inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> _T:
        """Call `act` with the inputs of the program, and with the state that would follow."""
        with self._alone():
            plan, given = self._plan, self._given(inputs, named)
            state = self._remembering(self._state, given)
            shape = given[plan.tokens].shape if plan.tokens else ()
            added = shape[1] if len(shape) > 1 else 1
            total = state.length + added
            if self._limit is not None and total > self._limit:
                raise OutOfRangeError(f"Stream: the model has {self._limit:,} positions, and this call needs {total:,}")
            values = {**self._network.defaults, **state.remembered, **given}
            if not state.length:
                state = state._replace(room=0, carried={each.input: self._start(each, values) for each in plan.carried})
            state = state.with_room(plan, total) if self._caches and total > state.room else state
            mask = self._filler.mask_after(state, given.get(plan.mask), shape)
            values = {**state.carried, **values, **self._filler.filled(state.length, shape, mask, given)}
            arrays = [values[name] for name in self._ports]
            if self._caches:
                arrays += [np.empty((total, added, 1 if self._last else added, 0), np.float32), *state.prepared]
            try:
                return act(arrays, state._replace(length=total, batch=shape[:1], mask=mask))
            except ArgumentError as error:
                place = f"at positions {state.length:,} to {total - 1:,}"
                raise type(error)(f"Stream: {place}: {str(error).removeprefix('Network: ')}") from None

    def _run(self, arrays: list[Array], state: StreamState) -> Any:
        results = dict(zip(self._plan.results, self._network._run(arrays, self._programs.step), strict=False))
        added, taken = state.length - self.length, self._states if not self.length else []
        changed = [each for each in self._states if each.output in results and (each in taken or not each.is_fixed)]
        outputs = [results[port.name] for port in self.outputs]
        if self._last and not self._caches:
            outputs = [y[:, -1:].copy() if y.shape[1:2] == (added,) else y for y in outputs]
        carried = {**state.carried, **{each.input: results[each.output] for each in changed}}
        self._state = state._replace(carried=carried) if changed else state
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _given(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Array]:
        plan, state, listed = self._plan, self._state, self.inputs
        if any(isinstance(value, Mapping) for value in inputs):
            raise ArgumentTypeError("Stream: pass a dict of inputs as stream(**inputs)")
        given = {port.name: value for port, value in zip(listed, inputs, strict=False)}
        faults = [f"{len(inputs)} inputs were given"] * (len(inputs) > len(listed))
        faults += [f"{name!r} was given twice" for name in named if name in given]
        faults += [f"{reprlib.repr(name)} is not one of its inputs" for name in named if name not in self._ports]
        faults += [f"{name!r} is its own to fill" for name in named if name in self._caches or name == plan.has_cache]
        given |= named
        faults += [
            f"input {x.name!r} is missing" for x in listed if x.name not in given and x.name not in state.remembered
        ]
        if faults:
            raise ArgumentError(f"Stream: {faults[0]}; it takes {'; '.join(map(str, listed))}")
        given = {name: arguments.as_input(self._ports[name], value) for name, value in given.items()}
        if plan.tokens:
            port, shape = self._ports[plan.tokens], given[plan.tokens].shape
            if len(shape) != len(port.shape or shape):
                check_shapes([port], {port.name: shape}, "Stream")
            if 0 in shape[:2]:
                raise ArgumentError(f"Stream: input {port.name!r} is empty, with the shape {list(shape)}")
            if self._caches and state.length and shape[:1] != state.batch:
                raise ArgumentError(f"Stream: it has a batch of {state.batch[0]}, and {port.name!r} is {list(shape)}")
        return given

    def _remembering(self, state: StreamState, given: dict[str, Array]) -> StreamState:
        """Take the inputs that only the first call needs out of those `given`."""
        olds, news = state.remembered, {name: given.pop(name) for name in self._fixed.intersection(given)}
        news = {name: x.copy() for name, x in news.items() if name not in olds or not np.array_equal(x, olds[name])}
        if not news:
            return state
        if state.length:
            raise ArgumentError(f"Stream: {next(iter(news))!r} differs from that of the first call; truncate(0) first")
        remembered, prepared = {**olds, **news}, []
        if self._programs.prelude is not None:
            arrays = [remembered[name] for name in self._ports if name in self._plan.remembered]
            prepared = self._network._run(arrays, self._programs.prelude)
        return state._replace(remembered=remembered, prepared=tuple(prepared))

    def _start(self, carried: Carried, values: Mapping[str, Array]) -> Array:
        if carried.input in values:
            return values[carried.input]
        if carried.start is None:
            raise ArgumentError(f"Stream: the first call needs {carried.input!r}, which the stream cannot make up")

        def size_of(name: str, axis: int) -> int:
            shape = values[name].shape if name in values else ()
            return shape[axis] if axis < len(shape) else 1

        shape = [size if isinstance(size, int) else size_of(*size) for size in carried.start]
        return np.zeros(shape, self._ports[carried.input].dtype)
