from typing import Any

from mkldnn_py.onednn._primitive import Primitive

def eltwise(step: Any, count: int) -> Primitive: ...
