"""`Op`: one node of a graph."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from mkldnn_py.graph.logical import LogicalTensor


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    """One node of a graph.

    Attributes
    ----------
    kind : str
        Its name in the table of ops, or what a wildcard stands for.
    attributes : mapping
        As they were given.
    wildcard : str or None
        Why oneDNN cannot run it.
    """

    id: int
    kind: str
    name: str
    inputs: tuple[LogicalTensor, ...] = dataclasses.field(repr=False)
    output: LogicalTensor = dataclasses.field(repr=False)
    attributes: Mapping[str, Any]
    wildcard: str | None
    lowered: dict[str, Any] = dataclasses.field(repr=False)  # oneDNN's attributes
