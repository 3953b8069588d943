from typing import Self, final

from mkldnn_py.onednn._routine import Routine
from mkldnn_py.values.views import View

@final
class MatrixProduct(Routine):
    def __new__(
        cls,
        views: list[View],
        scale: float = 1,
        mask_replaces: bool = False,
        zeroes_masked_rows: bool = False,
        zeroes_nan_rows: bool = False,
    ) -> Self: ...
