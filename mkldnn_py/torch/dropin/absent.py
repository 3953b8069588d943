"""`AbsentTensor`: a parameter that a checkpoint lacks. Many are read only in training, as a mask's embedding is."""

from typing import Any

import torch
from torch.utils import _pytree

from mkldnn_py.errors import ArtifactError


class AbsentTensor(torch.Tensor):
    """It has a shape and a type, and raises when its values are read. Pickles name it."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    key: str

    def __new__(cls, like: torch.Tensor, key: str) -> "AbsentTensor":
        tensor: AbsentTensor = torch.Tensor._make_wrapper_subclass(
            cls, like.shape, dtype=like.dtype, device=torch.device("cpu")
        )
        tensor.key = key
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        absent = next(item for item in _pytree.tree_leaves((args, kwargs)) if isinstance(item, cls))
        if func is torch.ops.aten.detach.default:
            return cls(absent, absent.key)
        raise ArtifactError(f"the model reads {absent.key}, which its file lacks; assign it, or load another file")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return absent_parameter, (torch.empty(self.shape, dtype=self.dtype, device="meta"), self.key)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return absent_parameter(self, self.key)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"AbsentTensor({self.key!r})"


def absent_parameter(like: torch.Tensor, key: str) -> torch.Tensor:
    """Return a parameter to stand for `like`. Pickles name this function."""
    return torch.nn.Parameter(AbsentTensor(like, key), requires_grad=False)
