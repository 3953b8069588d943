"""Make C++ that asks for the memory of a tensor that has none get an error, and not a null pointer."""

import ctypes
from typing import Any

import torch

_torch: Any = torch._C
_STORAGE_BYTES = 80  # no StorageImpl is smaller


def _reading_flag() -> int | None:
    """Return where a storage keeps its flag against const pointers, which only builds for CUDA can set from Python.

    It follows the flag against other pointers, which is found by setting that.
    """
    probe = torch.empty(1, device="cpu")
    before = ctypes.string_at(address := _torch._storage_address(probe), _STORAGE_BYTES)
    _torch._set_throw_on_mutable_data_ptr(probe)
    after = ctypes.string_at(address, _STORAGE_BYTES)
    changed = [offset for offset in range(_STORAGE_BYTES) if (before[offset], after[offset]) == (0, 1)]
    return changed[1] + 1 if len(changed) == 2 and changed[1] == changed[0] + 1 else None


_READING_FLAG = _reading_flag()


def refuse_pointers(tensor: torch.Tensor, also_to_read: bool) -> None:
    """Have a request for the address of a tensor's values raise. Torch's tracers need to read that of an empty one."""
    _torch._set_throw_on_mutable_data_ptr(tensor)
    if _READING_FLAG is not None:
        ctypes.c_bool.from_address(_torch._storage_address(tensor) + _READING_FLAG).value = also_to_read
