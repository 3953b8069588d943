from typing import Self, final

from typing_extensions import disjoint_base

from mkldnn_py.onednn._routine import Routine
from mkldnn_py.values.dtypes import Array, Shape

@disjoint_base
class AlongAxis(Routine): ...

@final
class Softmax(AlongAxis):
    def __new__(cls, extent: Shape) -> Self: ...

@final
class Normalize(AlongAxis):
    def __new__(cls, rows: int, length: int, epsilon: float, centres: bool) -> Self: ...

@final
class Reduce(AlongAxis):
    def __new__(cls, extent: Shape, statistic: str) -> Self: ...

@final
class Interpolate(AlongAxis):
    def __new__(cls, extent: Shape, positions: Array, weights: Array) -> Self: ...

@final
class Gather(AlongAxis):
    def __new__(cls, extent: Shape, count: int) -> Self: ...

@final
class RunningSum(AlongAxis):
    def __new__(cls, extent: Shape) -> Self: ...

@final
class Pool(Routine):
    def __new__(
        cls,
        outer: int,
        axes: list[Shape],
        inner: int,
        pitches: Shape,
        is_max: bool,
        counts_padding: bool,
        of_bytes: bool,
    ) -> Self: ...
