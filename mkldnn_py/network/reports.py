"""What `Network.explain` and `Network.profile` return."""

from collections.abc import Sequence
from typing import NamedTuple, final

from mkldnn_py.compiler.listing import NUMPY
from mkldnn_py.compiler.programs import Timing
from mkldnn_py.values.text import table


class StepReport(NamedTuple):
    """One step of a network.

    Attributes
    ----------
    name, op : str
        Those of its node.
    kernel : str
        What runs: oneDNN's name for a kernel, a word for one of ours, ``copy``, or ``numpy``. Several are joined by +.
    shape : tuple of int
        Of its result.
    input_layout, output_layout : str
    fused : tuple of str
        The steps that run inside its kernel.
    repack : str or None
        Why its weight is not read as it is stored.
    seconds : float or None
        Its time, in a profile.
    """

    name: str
    op: str
    kernel: str
    shape: tuple[int, ...]
    input_layout: str
    output_layout: str
    fused: tuple[str, ...]
    repack: str | None
    seconds: float | None

    @property
    def in_numpy(self) -> bool:
        """Whether any of it runs in NumPy."""
        return NUMPY in self.kernel.split(" + ")


@final
class StepReports(tuple[StepReport, ...]):
    """The steps of a network in their order. They print as a table. Nodes that only make views have no step."""

    __slots__ = ()

    def __str__(self) -> str:
        headings = ["node", "op", "kernel", "result", "layout", "fused", "ms", "repack"]
        rows = [
            [
                *step[:3],
                "x".join(map(str, step.shape)),
                " to ".join(dict.fromkeys((step.input_layout, step.output_layout))),
                ", ".join(step.fused),
                "" if step.seconds is None else f"{step.seconds * 1e3:.3f}",
                step.repack or "",
            ]
            for step in self
        ]
        kept = [column for column in range(len(headings)) if any(row[column] for row in rows)]
        in_numpy = sum(step.in_numpy for step in self)
        totals = f"{len(self)} steps, {f'{in_numpy} of them in NumPy' if in_numpy else 'all native'}"
        if seconds := sum(step.seconds or 0 for step in self):
            totals += f", {seconds * 1e3:.3f} ms"
        return f"{table([headings[k] for k in kept], [[row[k] for k in kept] for row in rows])}\n{totals}"


def describe(timings: Sequence[Timing], *, are_timed: bool) -> StepReports:
    """Return the reports of the steps of a call."""
    return StepReports(
        StepReport(
            step.name,
            step.op,
            kernel,
            shape,
            step.input_layout,
            step.output_layout,
            tuple(step.fused),
            None,
            seconds if are_timed else None,
        )
        for step, kernel, shape, seconds in timings
    )
