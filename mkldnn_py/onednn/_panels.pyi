from typing import Self, final

from typing_extensions import disjoint_base

from mkldnn_py.onednn._routine import Routine
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.post_op import PostOp

def fusable(post_ops: tuple[PostOp, ...]) -> int: ...

@disjoint_base
class PanelLayer(Routine):
    def __new__(
        cls, channels: Shape, axes: list[Shape], pitches: Shape, has_bias: bool, post_ops: tuple[PostOp, ...]
    ) -> Self: ...
    def weight_count(self, groups: int, inputs: int, outputs: int, taps: int) -> int: ...

@final
class DirectConvolution(PanelLayer): ...

@final
class DepthwiseConvolution(PanelLayer): ...

@final
class Overlaps(PanelLayer): ...

@final
class Pointwise(PanelLayer): ...

@final
class WinogradConvolution(PanelLayer): ...
