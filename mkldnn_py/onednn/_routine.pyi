from collections.abc import Iterable
from typing import Self, final

from typing_extensions import disjoint_base

from mkldnn_py.values.dtypes import Array

@disjoint_base
class Routine:
    @property
    def scratch_size(self) -> int: ...
    def execute(self, *arrays: Array | None) -> None: ...

@final
class Sequence(Routine):
    def __new__(cls, count: int, calls: Iterable[tuple[Routine, Iterable[tuple[int | Array | None, int]]]]) -> Self: ...
