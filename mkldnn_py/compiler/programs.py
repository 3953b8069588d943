"""`Programs`: those of one network. There is one for each case that its calls have met, and none for each shape."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from mkldnn_py.compiler.listing import ListedCall, Listing
from mkldnn_py.engine import Program, Stopwatch
from mkldnn_py.engine._cases import Case, Cases
from mkldnn_py.engine.calls import Call
from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array

_T = TypeVar("_T")


class Programs(Cases):
    """Any number of threads may `run` it.

    Parameters
    ----------
    inputs, settings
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
    ) -> None:
        super().__init__(inputs, settings)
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

    def seconds(self, arrays: list[Array], *, by_items: bool = False) -> list[list[Any]]:
        """Run, and return what a `Stopwatch` notes for each call of each step."""
        self.run(arrays, watch := Stopwatch(by_items))
        return by_steps(self.sized_for(arrays)[0].notes, watch.seconds)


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
