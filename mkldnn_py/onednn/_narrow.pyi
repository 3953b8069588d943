from typing import Self, final

from typing_extensions import disjoint_base

from mkldnn_py.onednn._routine import Routine
from mkldnn_py.onednn.finishing import Finishing
from mkldnn_py.values.dtypes import Shape

MOST_DEPTHWISE_TAPS: int

def has_instructions_for(type_name: str) -> bool: ...

@disjoint_base
class NarrowLayer(Routine): ...

@final
class NarrowConvolution(NarrowLayer):
    @property
    def uses_amx(self) -> bool: ...
    def __new__(
        cls,
        channels: Shape,
        axes: list[Shape],
        pitches: Shape,
        finishing: Finishing,
        is_bfloat: bool,
        has_weight_zeros: bool,
    ) -> Self: ...

@final
class NarrowDepthwise(NarrowLayer):
    def __new__(cls, channels: Shape, axes: list[Shape], pitches: Shape, finishing: Finishing) -> Self: ...

@final
class WeightSurvey(Routine):
    def __new__(cls, count: int, words: int) -> Self: ...

@final
class QuantizeByRange(Routine):
    def __new__(cls, count: int) -> Self: ...

@final
class LookUp(Routine):
    def __new__(cls, count: int) -> Self: ...
