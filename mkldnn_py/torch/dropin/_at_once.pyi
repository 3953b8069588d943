from typing import Any

import torch

def linear(parameter: Any, x: Any, bias: Any) -> torch.Tensor | None: ...
