"""What the command prints."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mkldnn_py.text import printable, table


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function that moves a bar, or None if no terminal is there to show one."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = (label, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def pairs(values: Mapping[str, Any]) -> str:
    """Return ``key value, key value``."""
    return ", ".join(printable(f"{key} {value}") for key, value in values.items())


def layouts(description: dict[str, Any], *, everything: bool) -> str:
    """Return the table of an artifact's packed tensors, or of all its tensors, and their totals."""
    tensors = description["tensors"]
    rows = [_row(name, row) for name, row in tensors.items() if everything or row["layout"] is not None]
    packed = sum(row["layout"] is not None for row in tensors.values())
    size = sum(row["nbytes"] for row in tensors.values() if row["alias_of"] is None)
    totals = f"{packed} packed and {len(tensors) - packed} unchanged tensors, {size / 1e6:.1f} MB"
    return f"{table(('name', 'shape', 'dtype', 'layout', 'padding', 'geometry'), rows)}\n{totals}" if rows else totals


def _row(name: str, row: dict[str, Any]) -> list[str]:
    cells = [name, "x".join(map(str, row["shape"])) or "scalar", row["dtype"]]
    if row["layout"] is None:
        return [*cells, "-", "-", "-"]
    return [*cells, row["layout"], f"{row['padding']:.0%}", row["role"]["origin"] if row["role"] else "-"]
