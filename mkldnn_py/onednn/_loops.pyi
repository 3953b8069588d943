from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np

from mkldnn_py.onednn._routine import Routine
from mkldnn_py.values.views import View

@final
class Copy(Routine):
    def __new__(cls, source: View, target: View, itemsize: int) -> Self: ...

@final
class Fill(Routine):
    def __new__(cls, size: int, byte: int) -> Self: ...

@final
class Elementwise(Routine):
    def __new__(cls, name: str, views: Sequence[View], dtypes: Sequence[np.dtype[Any]]) -> Self: ...
