"""Notice when the weights that a program has packed are no longer the model's.

This runs on every call, over hundreds of tensors, so its loops are ``map`` calls that stay in C.
"""

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

_steps: Any = WeakIdKeyDictionary()
_version = operator.attrgetter("_version")


class Watch:
    """The state of some weights at one time."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._references = [weakref.ref(tensor) for tensor in tensors]
        self._aliases = [tensor.detach() for tensor in tensors]  # they keep the old storage, shape and strides
        pairs = zip(tensors, self._aliases, strict=True)
        self._buffers = [alias for tensor, alias in pairs if type(tensor) is torch.Tensor and tensor.ndim == 1]
        self._buffers.append(torch.zeros(1, dtype=torch.float32, device="cpu"))
        self._versions, self._bits = _versions(tensors), self._statistics()

    def matches(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Tell whether `tensors` are those weights, unchanged."""
        return (
            self._versions == _versions(tensors)
            and all(map(torch.Tensor.is_set_to, tensors, self._aliases))
            and torch.equal(self._bits, self._statistics())
        )

    def is_current(self) -> bool:
        """Tell whether the weights still exist, unchanged."""
        return self.matches([tensor for reference in self._references if (tensor := reference()) is not None])

    def _statistics(self) -> torch.Tensor:
        """Return the bits of the 1-D buffers: batch norm updates its statistics without touching their versions."""
        return torch.cat(self._buffers).view(torch.int32)


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    versions = list(map(_version, tensors))
    return [version + _steps.get(x, 0) for version, x in zip(versions, tensors, strict=True)] if _steps else versions


def _count_steps(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    """Note the steps of fused optimizers, which leave version counters alone."""
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("fused") else ():
            _steps[parameter] = _steps.get(parameter, 0) + 1


register_optimizer_step_post_hook(_count_steps)
