from typing import Any, final

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.onednn._routine import Routine

@final
class Request:
    @property
    def problem(self) -> Any: ...
    @property
    def kernel(self) -> str: ...
    @property
    def weights(self) -> MemoryDesc | None: ...
    def advance(self) -> bool: ...
    def compile(self) -> Primitive: ...

@final
class Primitive(Routine):
    @property
    def kernel(self) -> str: ...
