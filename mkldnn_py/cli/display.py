"""What the command prints."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from mkldnn_py.artifact import Artifact
from mkldnn_py.checkpoints import Report
from mkldnn_py.errors import ArtifactError
from mkldnn_py.ir.model import summary
from mkldnn_py.onnxruntime.cache import NETWORK, SessionCache, limit
from mkldnn_py.onnxruntime.models import ORIGIN
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.text import printable, table

_HEADINGS = ("packed_by", "this_machine", "metadata")
_SHOWN_VALUES = 6


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function that moves a bar, or None if no terminal is there to show one."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

    columns = (label, BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextlib.contextmanager
def stages() -> Iterator[None]:
    """Show what the package logs of long work."""
    logger, handler = logging.getLogger("mkldnn_py"), _Lines()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)  # which a progress bar may have replaced


def packed(description: dict[str, Any], report: Report) -> str:
    """Return the table of what `pack` packed, and what it left out."""
    tensors = {name: row for name, row in description["tensors"].items() if row["layout"] is not None}
    errors = {
        name: f"{error.absolute:.3g} ({error.relative:.2%} of the largest)" for name, error in report.errors.items()
    }
    lines = [_table(tensors, "worst error", errors)] if tensors else []
    lines += [_totals(description), *(f"left out: {printable(part)}" for part in report.left_out)]
    return "\n".join([*lines, *_advice(description["tensors"])])


def _advice(tensors: dict[str, Any]) -> Iterator[str]:
    """If most bytes stayed dense, say so, and name the options that would pack them."""
    rows = [row for row in tensors.values() if row["alias_of"] is None]
    dense, total = [row for row in rows if row["layout"] is None], sum(row["nbytes"] for row in rows)
    if 2 * (dense_bytes := sum(row["nbytes"] for row in dense)) <= total:
        return
    yield f"{dense_bytes / total:.0%} of the bytes stay dense and in their own type: they are not known to be weights"
    for rank, option in ((2, "--linear"), (3, "--conv1d")):
        floats = [row for row in dense if len(row["shape"]) == rank and row["shape"][0] > 1 and "float" in row["dtype"]]
        if floats:
            size = sum(row["nbytes"] for row in floats) / 1e6
            yield f"{option} PATTERN packs {rank}-D weights: {option} '*' takes all {len(floats)}, {size:.1f} MB"


def inspected(description: dict[str, Any]) -> str:
    """Return what packed an artifact, and the table of all its tensors."""
    tensors = description["tensors"]
    verdicts = {name: _verdict(row) for name, row in tensors.items() if row["layout"] is not None}
    lines = [f"{key.replace('_', ' ')}: {_pairs(description[key])}" for key in _HEADINGS if description[key]]
    lines += map(printable, summary(**description["network"]) if "network" in description else ())
    return "\n".join([*lines, _table(tensors, "on this machine", verdicts), _totals(description)])


def planned(plan: dict[str, Any]) -> str:
    """Return a summary of a plan."""
    weights = {name: entry for name, entry in plan["tensors"].items() if entry["kind"] != "dense"}
    fields = ("kind", "dtype", "layout", "origin")
    rows = [[name, _shape(entry["shape"]), *(entry[key] for key in fields)] for name, entry in weights.items()]
    totals = f"{len(rows)} weights planned for {_pairs(plan['target'])}"
    return f"{table(('name', 'shape', 'kind', 'dtype', 'layout', 'geometry'), rows)}\n{totals}"


def results(outputs: Mapping[str, Array]) -> str:
    """Return the table of a network's outputs."""
    rows = []
    for name, y in outputs.items():
        first = " ".join(f"{float(value):.4g}" for value in y.flat[:_SHOWN_VALUES]) + " ..." * (y.size > _SHOWN_VALUES)
        largest = [int(index) for index in np.unravel_index(y.argmax(), y.shape)] if y.size else "-"
        rows.append((name, _shape(list(y.shape)), y.dtype.name, largest, first))
    return table(("output", "shape", "dtype", "largest at", "values"), rows)


def cache(sessions: SessionCache) -> str:
    """Return the networks in a cache, the one that was used last first."""
    entries = sessions.entries()
    rows = [
        (_origin(entry.path), f"{entry.nbytes / 1e6:,.1f}", time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used)))
        for entry in entries
        if entry.path.endswith(NETWORK)
    ]
    total = f"{len(rows)} models take {sum(entry.nbytes for entry in entries) / 1e6:,.1f} MB of {limit() / 1e6:,.0f}"
    listed = [table(("model", "MB", "last used"), rows)] if rows else []
    return "\n".join([*listed, printable(f"{sessions.folder}: {total}")])


def _origin(path: str) -> str:
    try:
        return Artifact(path, verify=False).metadata[ORIGIN]
    except (ArtifactError, OSError, KeyError):
        return "(damaged)"


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(printable(f"{key} {value}"[:200]) for key, value in values.items())


def _shape(sizes: list[int]) -> str:
    return "x".join(map(str, sizes)) or "scalar"


def _verdict(row: dict[str, Any]) -> str:
    if row["runs_as_stored"] is None:
        return str(row["reason"])
    if row["runs_as_stored"]:
        return "runs as stored"
    as_stored = [name for name, reason in row["inputs"].items() if reason is None]
    others = " or ".join(name for name in row["inputs"] if name not in as_stored)
    start = f"runs as stored on {' or '.join(as_stored)} input; on {others} it " if as_stored else ""
    return f"{start}would repack: {row['reason']}"


def _table(tensors: dict[str, Any], heading: str, notes: dict[str, str]) -> str:
    rows = []
    for name, row in tensors.items():
        cells = [name, _shape(row["shape"]), row["dtype"], "-", "-", "-", notes.get(name, "")]
        if row["layout"] is not None:
            cells[3:6] = row["layout"], f"{row['padding']:.0%}", row["role"]["origin"] if row["role"] else "-"
        if row["alias_of"] is not None:
            cells[4] = f"tied to {row['alias_of']}"
        rows.append(cells)
    return table(("name", "shape", "dtype", "layout", "padding", "geometry", heading if notes else ""), rows)


def _totals(description: dict[str, Any]) -> str:
    rows = description["tensors"].values()
    count = sum(row["layout"] is not None for row in rows)
    size = sum(row["nbytes"] for row in rows if row["alias_of"] is None)
    return f"{count} packed and {len(rows) - count} unchanged tensors, {size / 1e6:.1f} MB"
