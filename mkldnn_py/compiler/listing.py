"""`Listing`: a program as plain data, in which every size is the position of a formula. docs/format.md has its JSON."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.engine import VERSION
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import element_type
from mkldnn_py.ir.stored_ports import PROGRAM_CONSTANTS, number_from_json, number_to_json
from mkldnn_py.values.dtypes import Array

NUMPY = "numpy"
_ALIGNMENT = 64


class ListedCall(NamedTuple):
    """A `Call` with its arguments. An operator that is not a name is the JSON of a `HostStep`."""

    operator: Any
    settings: Sequence[str | float]
    sizes: Sequence[int]
    label: str
    bases: Sequence[int]  # the inputs, the results and the constants are counted in one row; temporaries are below 0
    offsets: Sequence[int]


class ListedStep(NamedTuple):
    """The calls for one node, and what `explain` and errors say of them."""

    name: str
    op: str
    input_layout: str
    output_layout: str
    fused: Sequence[str]
    shape: Sequence[int]
    indices: str  # the value that it picks by, if any
    index_limit: Sequence[int]  # the length of the axis that those pick from, if there is just one
    calls: Sequence[ListedCall]


class Listing(NamedTuple):
    """All that it takes to make a `Case`."""

    settings: Sequence[str]  # the inputs whose elements the formulas are given
    formulas: Sequence[tuple[str, int, int]]
    constants: Sequence[str | Array]  # a name stands for the bytes of one of the network's
    steps: Sequence[ListedStep]
    results: Sequence[tuple[np.dtype[Any], Sequence[int]]]
    looks_for_nan: bool  # whether the model deals with NaN itself
    drops_nan: bool

    @property
    def calls(self) -> list[ListedCall]:
        """Those of all steps."""
        return [call for step in self.steps for call in step.calls]

    @property
    def held_bytes(self) -> int:
        """Those of the constants that were made for it."""
        return sum(x.nbytes for x in self.constants if not isinstance(x, str))


def to_json(listing: Listing, made: bytearray) -> dict[str, Any]:
    """Return its JSON. The constants that were `made` for it are added to those bytes."""
    constants: list[Any] = []
    for x in listing.constants:
        constants.append(x if isinstance(x, str) else [len(made), x.nbytes])
        made += b"" if isinstance(x, str) else x.tobytes() + bytes(-x.nbytes % _ALIGNMENT)
    steps = [
        step._replace(calls=[call._replace(settings=list(map(number_to_json, call.settings))) for call in step.calls])
        for step in listing.steps
    ]
    results: Any = [(dtype.name, shape) for dtype, shape in listing.results]
    data = listing._replace(constants=constants, steps=steps, results=results)._asdict()
    return {"version": VERSION, **data}


def from_json(data: dict[str, Any], bytes_of: Callable[[str], Array]) -> Listing | None:
    """Return a stored listing, unless another release made it. The engine checks what this does not."""
    if data["version"] != VERSION:
        return None
    listing = Listing._make(data[name] for name in Listing._fields)
    made = bytes_of(PROGRAM_CONSTANTS)
    return listing._replace(
        settings=set(listing.settings),  # type: ignore[arg-type]
        constants=[x if isinstance(x, str) else made[x[0] : x[0] + x[1]] for x in data["constants"]],
        steps=[_step(step, len(listing.formulas)) for step in data["steps"]],
        results=[(element_type(name), shape) for name, shape in data["results"]],
    )


def _step(data: list[Any], formulas: int) -> ListedStep:
    step = ListedStep._make(data)
    calls = [ListedCall(name, list(map(number_from_json, settings)), *rest) for name, settings, *rest in data[-1]]
    texts = (*step[:4], *step.fused, step.indices, *[call.label for call in calls])
    if not all(type(text) is str for text in texts):
        raise ArgumentError("a step needs text for its names")
    if not all(type(size) is int and 0 <= size < formulas for size in (*step.shape, *step.index_limit)):
        raise ArgumentError("a step needs formulas that exist")
    return step._replace(calls=calls)
