from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np

from mkldnn_py.onednn._routine import Routine
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.views import View

@final
class Copy(Routine):
    def __new__(cls, source: View, target: View, itemsize: int) -> Self: ...

@final
class Fill(Routine):
    def __new__(cls, size: int, pattern: bytes) -> Self: ...

@final
class Elementwise(Routine):
    def __new__(
        cls, name: str, views: Sequence[View], dtypes: Sequence[np.dtype[Any]], alpha: float = 0, beta: float = 0
    ) -> Self: ...

def has_loop(name: str, dtypes: Sequence[np.dtype[Any]]) -> bool: ...
def normalizing(
    weight: Array | None, bias: Array | None, mean: Array, variance: Array, epsilon: float
) -> tuple[Array, Array]: ...
