from collections.abc import Iterable
from typing import Any, final

from mkldnn_py.dtypes import Array, Shape

KINDS: dict[str, int]

def flush_constants() -> None: ...

@final
class Graph:
    def add(
        self, id: int, kind: str, inputs: Iterable[Any], outputs: Iterable[Any], attributes: dict[str, Any]
    ) -> bool: ...
    def partition(self, fuse: bool) -> list[Partition]: ...

@final
class Partition:
    def describe(self) -> tuple[bool, list[int], list[int], list[int]]: ...
    def compile(self, inputs: list[Any], outputs: list[Any]) -> Kernel: ...

@final
class Kernel:
    def outputs(self) -> list[tuple[Shape, Shape | int, int]]: ...
    def execute(self, buffers: list[Array]) -> list[Array]: ...
