from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Self, final

import numpy as np
from typing_extensions import disjoint_base

from mkldnn_py.engine._program import Program, Stopwatch
from mkldnn_py.values.dtypes import Array

@final
class Case:
    def __new__(
        cls, program: Program, results: Iterable[tuple[np.dtype[Any], Sequence[int]]], drops_nan: bool, notes: Any
    ) -> Self: ...
    @property
    def notes(self) -> Any: ...

@disjoint_base
class Cases:
    cases: tuple[Case, ...]
    def __init__(
        self, inputs: dict[str, np.dtype[Any]], settings: Container[str], written: Container[str] = ...
    ) -> None: ...
    def in_order(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> list[Array] | None: ...
    def sized_for(self, arrays: list[Array]) -> tuple[Case, list[int], list[str]]: ...
    def run(self, arrays: list[Array], watch: Stopwatch | None = ...) -> list[Array]: ...
