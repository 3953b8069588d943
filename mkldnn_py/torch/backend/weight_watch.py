"""Notice when the weights that a program has packed are no longer the model's, whoever wrote to them.

The proof is a checksum of each weight. Taking it on every call would be slow, so a weight is *sealed* where there is a
cheap sign of any write, and is read again only when that seal is broken. The others are read on every call.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mkldnn_py.torch.backend.file_pages import FilePages
from mkldnn_py.values.record import checksum

_torch: Any = torch._C
_QUICK_TO_READ = 64 << 10  # bytes, whose checksum takes no longer than a look at their pages


class Seal:
    """What is known of one range of a storage's bytes. All that watch it share this.

    Memory that torch owns is marked as copy-on-write, with no second owner. Torch lifts that mark, with no copy,
    before it hands out a pointer for writing. The mark cannot stop a view that NumPy or DLPack took earlier, so it is
    set only while nothing else holds the storage.
    """

    def __init__(self, span: range) -> None:
        self._span = span
        self.fingerprint = ""
        self._is_marked = False
        self._can_be_marked = True
        self._pages: FilePages | None = None

    def refresh(self, weight: torch.Tensor) -> str:
        """Return the fingerprint of its present values, and seal the weight if that can be done."""
        if self._is_marked and _torch._is_cow_tensor(weight):
            return self.fingerprint
        self._is_marked = False
        storage = weight.untyped_storage()
        address, nbytes = storage.data_ptr() + self._span.start, len(self._span) * (self._span.stop <= storage.nbytes())
        if self._pages is not None and self._pages[:2] == (address, nbytes) and self._pages.are_untouched():
            return self.fingerprint
        is_new = not self.fingerprint
        self._pages = (
            FilePages.find(address, nbytes) if is_new and nbytes > _QUICK_TO_READ and not storage.resizable() else None
        )
        self.fingerprint = checksum((ctypes.c_char * nbytes).from_address(address))
        # The holders are the weight and `storage`.
        is_held_alone = _torch._storage_Use_Count(storage._cdata) == 2 and _torch.TensorBase._use_count(weight) == 1
        if self._can_be_marked and is_held_alone and nbytes == storage.nbytes():
            try:
                torch._lazy_clone(weight.detach())
                self._is_marked = True
            except RuntimeError:  # its memory is shared, or is not torch's own
                self._can_be_marked = False
        return self.fingerprint


_seals: "weakref.WeakKeyDictionary[Any, dict[range, Seal]]" = weakref.WeakKeyDictionary()


def seal_of(weight: torch.Tensor) -> Seal:
    """Return the seal of a weight's bytes. It lasts as long as their storage."""
    last = sum((size - 1) * stride for size, stride in zip(weight.shape, weight.stride(), strict=True))
    start = int(weight.storage_offset()) * weight.itemsize
    span = range(start, start + (last + 1) * weight.itemsize * bool(weight.numel()))
    return _seals.setdefault(weight.untyped_storage(), {}).setdefault(span, Seal(span))


class Watch:
    """The state of some weights at one time. It refers to no tensor, as torch refuses to swap one that is watched."""

    def __init__(self, weights: Sequence[torch.Tensor], on_death: Callable[[], object]) -> None:
        self._references = [weakref.ref(x.untyped_storage(), lambda _: on_death()) for x in weights]
        self._forms, self._seals = forms(weights), list(map(seal_of, weights))
        self._fingerprints = list(map(Seal.refresh, self._seals, weights))

    def matches(self, weights: Sequence[torch.Tensor]) -> bool:
        """Tell whether `weights`, which have the same `places`, are unchanged."""
        return self._forms == forms(weights) and self._fingerprints == list(map(Seal.refresh, self._seals, weights))


def is_plain(x: Any) -> bool:
    """Tell whether a value is a dense tensor on the CPU, of no subclass."""
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_cpu and x.layout is torch.strided


def places(weights: Sequence[torch.Tensor]) -> tuple[int, ...]:
    """Return the storage of each, and where it starts there. Asking for its address would break its seal."""
    return *map(_torch._storage_address, weights), *map(_torch.TensorBase.storage_offset, weights)


def forms(weights: Sequence[torch.Tensor]) -> tuple[object, ...]:
    """Two parameters may be different views of one memory."""
    return *map(torch.Tensor.stride, weights), *map(torch.Tensor.size, weights)
