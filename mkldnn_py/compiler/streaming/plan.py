"""`StreamPlan`: the part that each input and output of a network has in a stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Port
from mkldnn_py.values.arguments import integer

EXTENT = "mkldnn_py.extent"  # the input that a program with caches has after the network's; see ir/ops/caches.py
POSITIONS_KEY = "max_position_embeddings"  # in the metadata of a model that has a limit
_PREFIXES = {"present.": "past_key_values.", "present_key_values.": "past_key_values.", "output.cache.": "input.cache."}


class Carried(NamedTuple):
    """An output, and the input that it becomes."""

    output: str
    input: str
    # Its shape at the start. A size is a number, or an input with one of its axes. None if it must be given.
    start: Sequence[int | tuple[str, int]] | None
    axis: int | None  # along which it grows in place, if it does
    is_fixed: bool  # whether only the first call can change it


class StreamPlan(NamedTuple):
    """An input that the network lacks has the name ""."""

    carried: Sequence[Carried]
    tokens: str  # the input whose second axis counts positions
    mask: str
    positions: str
    counter: str  # the positions without regard to the mask
    has_cache: str  # a truth
    remembered: Sequence[str]  # the inputs that only the first call needs
    counts_mask: bool  # whether the model only counts the mask's ones, and so takes padding for the end
    prepared: Sequence[str]  # the values that are computed once, from the remembered inputs
    results: Sequence[str]  # the outputs that a step gives

    @property
    def caches(self) -> list[Carried]:
        """Those that grow in place."""
        return [each for each in self.carried if each.axis is not None]


def usual_pairs(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, str]:
    """Return the input that each output becomes, where their names tell."""
    names = {port.name for port in inputs}
    pairs = {
        port.name: new + port.name.removeprefix(old)
        for port in outputs
        for old, new in _PREFIXES.items()
        if port.name.startswith(old)
    }
    return {output: name for output, name in pairs.items() if name in names}


def plan_from_json(data: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> StreamPlan:
    """Check and return a stored plan."""
    plan = StreamPlan._make(data)
    plan = plan._replace(carried=[_carried(Carried._make(each)) for each in plan.carried])
    sizes = [size for each in plan.carried for size in each.start or ()]
    named = [plan.tokens, plan.mask, plan.positions, plan.counter, plan.has_cache, *plan.remembered]
    named += [*(each.input for each in plan.carried), *(size[0] for size in sizes if isinstance(size, tuple))]
    has_inputs = {"", *(port.name for port in inputs)}.issuperset(named) and set(map(type, plan.prepared)) <= {str}
    if not has_inputs or not {port.name for port in outputs}.issuperset(plan.results):
        raise ArgumentError("a stream needs inputs and outputs that exist")
    return plan


def _carried(given: Carried) -> Carried:
    def size(data: Any) -> Any:
        return (data[0], size(data[1])) if isinstance(data, list) else integer(data, "a size", "stream")

    start = None if given.start is None else list(map(size, given.start))
    axis = None if given.axis is None else integer(given.axis, "an axis", "stream", 0, len(start or ()) - 1)
    return Carried(str(given.output), given.input, start, axis, bool(given.is_fixed))
