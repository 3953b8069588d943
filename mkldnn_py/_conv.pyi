from typing import Any

from mkldnn_py.onednn._primitive import Request

def request(problem: Any) -> Request | None: ...
