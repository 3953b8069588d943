from typing import Any

from mkldnn_py._primitive import Primitive

def eltwise(step: Any, count: int) -> Primitive: ...
