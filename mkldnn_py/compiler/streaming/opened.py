"""The programs of a file's streams. The compiler is loaded only if those that the file holds do not do."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mkldnn_py.artifact.reader import parts
from mkldnn_py.compiler import listing
from mkldnn_py.compiler.listing import Listing
from mkldnn_py.compiler.opened import NetworkFile
from mkldnn_py.compiler.programs import Programs, check_for_lost_nan
from mkldnn_py.compiler.streaming.plan import EXTENT, StreamPlan, plan_from_json, usual_pairs
from mkldnn_py.engine import VERSION
from mkldnn_py.engine._cases import Case
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import stored_ports
from mkldnn_py.ir.model import Port
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.record import STREAM

if TYPE_CHECKING:
    from mkldnn_py.compiler.streaming.planning import Planned

_F32 = np.dtype(np.float32)


class StreamPrograms:
    """What all streams of a network share that carry the same `pairs`.

    Attributes
    ----------
    plan : StreamPlan
    step : Programs or None
        None says that the network itself is called.
    prelude : Programs or None
    """

    def __init__(self, file: NetworkFile, pairs: Mapping[str, str], threads: int) -> None:
        self._file, self._pairs, self._threads = file, dict(pairs), threads
        stored = parts(file.artifact)[1].extensions.get(STREAM)
        if (
            isinstance(stored, dict)
            and stored.get("version") == VERSION
            and pairs == usual_pairs(file.inputs, file.outputs)
        ):
            with stored_ports.reading(file.artifact, STREAM) as data:
                listings: Any = {
                    name: listing.from_json(each, file.bytes_of) for name, each in data["programs"].items()
                }
                self._add(plan_from_json(data["plan"], file.inputs, file.outputs), listings)
        else:
            self._add(self._planned.plan, self._planned.listings)

    def _add(self, plan: StreamPlan, listings: Mapping[str, Listing]) -> None:
        self.plan, self.step, self.prelude, ports = plan, None, None, self._file.inputs
        if plan.caches:
            self.step = self._programs(
                "step", [*ports, *[Port(name, _F32, None) for name in (EXTENT, *plan.prepared)]], listings
            )
        if plan.prepared:
            self.prelude = self._programs("prelude", [port for port in ports if port.name in plan.remembered], listings)
        counts = {"step": len(plan.results) + 1, "prelude": len(plan.prepared)}
        if any(len(each.results) != counts[name] for name, each in listings.items()):
            raise ArgumentError("it needs a result for each output")

    def _programs(self, name: str, ports: Sequence[Port], listings: Mapping[str, Listing]) -> Programs:
        def make(arrays: list[Array]) -> Listing:
            from mkldnn_py.compiler import tracing

            return tracing.checked_listing(self._planned.blueprints[name], arrays, listings[name].settings, given)

        rooms = {each.input for each in self.plan.caches}
        given = [port for port in self._file.inputs if port.name not in rooms]
        programs = _WatchingNan(
            {port.name: port.dtype for port in ports},
            listings[name].settings,
            make,
            self._file.bytes_of,
            self._threads,
            rooms,
        )
        programs.watched = {k: port for k, port in enumerate(ports) if port in given}
        programs.add(listings[name])
        return programs

    @functools.cached_property
    def _planned(self) -> "Planned":
        from mkldnn_py.compiler.streaming.planning import planned

        return planned(self._file.blueprint, self._pairs)


class _WatchingNan(Programs):
    watched: dict[int, Port]  # the inputs that a caller gives, by their positions

    def check_nan(self, case: Case, arrays: list[Array], results: list[Array]) -> None:
        """Raise if one holds a NaN that no output shows."""
        check_for_lost_nan(list(self.watched.values()), [arrays[k] for k in self.watched], results, [case])
