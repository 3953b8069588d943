"""Notice when the weights that a program has packed are no longer the model's.

This runs on every call, over hundreds of tensors, so its loops are ``map`` calls that stay in C.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from mkldnn_py.torch.tensors import borrow

_steps: Any = WeakIdKeyDictionary()
_version = operator.attrgetter("_version")


class Watch:
    """The state of some weights at one time."""

    def __init__(self, tensors: Sequence[torch.Tensor], on_death: Callable[[], object] = lambda: None) -> None:
        self._references = [weakref.ref(tensor, lambda _: on_death()) for tensor in tensors]
        self._storages = [tensor.untyped_storage() for tensor in tensors]  # so that no other takes their addresses
        # Batch norm updates its statistics without touching their versions, so 1-D buffers are compared by value.
        self._buffers = [borrow(x).data for x in tensors if _is_statistic(x)]
        self._forms = _forms(tensors)
        self._addresses, self._versions, self._bits = addresses(tensors), _versions(tensors), b"".join(self._buffers)

    def matches(self, tensors: Sequence[torch.Tensor], at: tuple[int, ...]) -> bool:
        """Tell whether `tensors`, whose `addresses` are `at`, are those weights, unchanged."""
        return (
            self._addresses == at  # first: a storage can move, and leave the views of the buffers dangling
            and self._forms == _forms(tensors)
            and self._versions == _versions(tensors)
            and self._bits == b"".join(self._buffers)
        )

    def is_current(self) -> bool:
        """Tell whether the weights still exist, unchanged."""
        tensors = [tensor for reference in self._references if (tensor := reference()) is not None]
        return self.matches(tensors, addresses(tensors))


def is_plain(x: Any) -> bool:
    """Tell whether a value is a dense tensor on the CPU, of no subclass."""
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_cpu and x.layout is torch.strided


def can_watch(x: torch.Tensor) -> bool:
    """Tell whether a change to a plain parameter or buffer would be noticed."""
    return x.dtype is torch.float32 and not x.is_inference() and (x.is_contiguous() or not _is_statistic(x))


def addresses(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    """Return where the first element of each tensor lies."""
    return tuple(map(torch.Tensor.data_ptr, tensors))


def _forms(tensors: Sequence[torch.Tensor]) -> list[object]:
    """Two parameters may be different views of one memory."""
    return [*map(torch.Tensor.stride, tensors), *map(torch.Tensor.size, tensors)]


def _is_statistic(x: torch.Tensor) -> bool:
    return type(x) is torch.Tensor and x.ndim == 1


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    versions = list(map(_version, tensors))
    return [version + _steps.get(x, 0) for version, x in zip(versions, tensors, strict=True)] if _steps else versions


def _count_steps(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    """Note the steps of fused optimizers, which leave version counters alone."""
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("fused") else ():
            _steps[parameter] = _steps.get(parameter, 0) + 1


register_optimizer_step_post_hook(_count_steps)
