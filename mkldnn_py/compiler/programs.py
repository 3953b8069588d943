"""`Programs`: those of one network. There is one for each case that its calls have met, and none for each shape."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mkldnn_py.compiler.listing import NUMPY, ListedCall, ListedStep, Listing
from mkldnn_py.engine import Program, Stopwatch
from mkldnn_py.engine._cases import Case, Cases
from mkldnn_py.engine.calls import Call
from mkldnn_py.errors import ArgumentError, OutOfRangeError
from mkldnn_py.ir.model import Node, Port
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array, Shape

_T = TypeVar("_T")


class Timing(NamedTuple):
    """A step at the sizes of one call."""

    step: ListedStep
    kernel: str
    shape: Shape
    seconds: float

    @classmethod
    def between(cls, node: Node, shape: Shape, seconds: float) -> "Timing":
        """Return one for a node that runs between programs."""
        step = ListedStep(node.name, node.op, "row-major", "row-major", (), (), "", (), ())
        return cls(step, "suppress" if node.op == "NonMaxSuppression" else NUMPY, shape, seconds)


class Programs(Cases):
    """Any number of threads may `run` it.

    Parameters
    ----------
    inputs, settings, written
        As for `Cases`.
    make
        Returns a listing for inputs that no program fits.
    bytes_of
        Returns one of the network's constants.
    threads
        As for `Program`.
    """

    def __init__(
        self,
        inputs: dict[str, np.dtype[Any]],
        settings: Collection[str],
        make: Callable[[list[Array]], Listing],
        bytes_of: Callable[[str], Array],
        threads: int | None = None,
        written: Collection[str] = (),
    ) -> None:
        super().__init__(inputs, settings, written)
        self._make, self._bytes_of, self._threads, self._inputs = make, bytes_of, threads, len(inputs)
        self.made = 0  # how many programs it has had

    def add(self, listing: Listing) -> Case:
        """Make a program. Past the limits, the oldest ones but the first are dropped."""
        count = self._inputs + len(listing.results)
        constants = [self._bytes_of(x) if isinstance(x, str) else x for x in listing.constants]
        steps = [(_call(call), _places(call, count, constants)) for call in listing.calls]
        program = Program(count, steps, threads=self._threads, formulas=listing.formulas)
        case = Case(program, listing.results, listing.drops_nan, listing)
        kept = [*self.cases, case]
        while len(kept) > 4 and (
            len(kept) > limits.PROGRAMS or sum(each.notes.held_bytes for each in kept[1:]) > limits.PROGRAM_BYTES
        ):
            del kept[1]
        self.cases, self.made = tuple(kept), self.made + 1
        return case

    def add_case(self, arrays: list[Array]) -> Case:
        """Make the program for inputs that none fits."""
        return self.add(self._make(arrays))

    def check_nan(self, case: Case, arrays: list[Array], results: list[Array]) -> None:
        """Let NaN be what the model makes of it."""

    def trim(self) -> None:
        """Drop the programs that can be made again, but for the first."""
        self.cases = self.cases[:1]

    def timings(self, arrays: list[Array], *, runs: bool) -> list[Timing]:
        """Return each step for these inputs, with its time if it `runs`."""
        watch = Stopwatch()
        if runs:
            self.run(arrays, watch)
        case, values, variants = self.sized_for(arrays)
        steps = zip(case.notes.steps, by_steps(case.notes, variants), by_steps(case.notes, watch.seconds), strict=True)
        return [
            Timing(
                step,
                " + ".join(dict.fromkeys(call.label + variant for call, variant in zip(step.calls, own, strict=True))),
                tuple(values[size] for size in step.shape),
                sum(seconds),
            )
            for step, own, seconds in steps
        ]

    def item_seconds(self, arrays: list[Array]) -> list[list[Any]]:
        """Run, and return what a `Stopwatch` that times items notes for each call of each step."""
        self.run(arrays, watch := Stopwatch(True))
        return by_steps(self.sized_for(arrays)[0].notes, watch.seconds)

    def blamed(self, error: OutOfRangeError, arrays: list[Array]) -> OutOfRangeError:
        """Return an error that names the step which met an index out of range, and has the name of its `indices`."""
        if error.step is None:
            return error
        case, values, _ = self.sized_for(arrays)
        step = [step for step in case.notes.steps for _ in step.calls][error.step]
        message = str(error) if str(error).startswith(f"{step.op} node") else f"{step.op} node {step.name!r}: {error}"
        for length in map(values.__getitem__, step.index_limit):
            message += f": it must be from {-length:,} to {length - 1:,}, or from 0 where torch demands that"
        blamed = OutOfRangeError(message)
        blamed.indices = step.indices
        return blamed


@contextlib.contextmanager
def saying_shapes(shapes: Mapping[str, Shape]) -> Iterator[None]:
    """Add the shapes of a network's inputs to what is wrong with them."""
    try:
        yield
    except ArgumentError as error:
        if getattr(error, "indices", None) is not None:
            raise
        listed = ", ".join(f"{name!r} of shape {list(shape)}" for name, shape in shapes.items())
        raise type(error)(f"Network: it cannot run on {listed}: {error}") from None


def check_for_lost_nan(ports: Sequence[Port], arrays: list[Array], results: list[Array], cases: Iterable[Case]) -> None:
    """Raise if an input holds a NaN that no output shows, unless the model deals with NaN itself."""
    lost = next((port for port, x in zip(ports, arrays, strict=True) if _has_nan(x)), None)
    if lost and not any(case.notes.looks_for_nan for case in cases) and not any(map(_has_nan, results)):
        raise ArgumentError(f"Network: input {lost.name!r} holds NaN, which no output would show")


def _has_nan(x: Array) -> bool:
    return x.dtype.kind not in "biu" and bool(np.isnan(x).any())


def by_steps(listing: Listing, for_each_call: Sequence[_T]) -> list[list[_T]]:
    """Return a list for each step."""
    remaining = iter(for_each_call)
    return [list(itertools.islice(remaining, len(step.calls))) for step in listing.steps]


def _call(call: ListedCall) -> Call:
    if isinstance(call.operator, str):
        return Call(call.operator, call.settings, tuple(call.sizes))
    from mkldnn_py.compiler.host_steps import HostStep  # which loads every op, and is seldom needed

    return Call(HostStep.from_json(call.operator), call.settings, tuple(call.sizes))


def _places(call: ListedCall, count: int, constants: list[Array]) -> Iterator[tuple[int | Array, int]]:
    for base, offset in zip(call.bases, call.offsets, strict=True):
        if base >= count + len(constants):
            raise ArgumentError("a step needs constants that exist")
        yield (base if base < count else constants[base - count]), offset
