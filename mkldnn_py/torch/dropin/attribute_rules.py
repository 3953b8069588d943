"""The rules for what a tensor says of itself, and for conversions that change nothing. They unpack nothing."""

from typing import Any

import torch
from torch.utils import _pytree

from mkldnn_py.torch.dropin import foreign
from mkldnn_py.torch.dropin.gradients import same_values, traced_as
from mkldnn_py.torch.dropin.tensor import (
    RULES,
    WITHOUT_RULES,
    MkldnnTensor,
    lasting,
    ordinary,
    packed_value,
    replace_contents,
    spellings,
)
from mkldnn_py.torch.tensors import FLOAT_TYPES

_PROPERTIES = ("shape", "ndim", "device", "requires_grad", "grad_fn", "is_leaf", "itemsize", "nbytes")
_KINDS = ("is_cpu", "is_cuda", "is_meta", "is_sparse", "is_nested", "is_xpu", "is_mps", "_backward_hooks")
_METHODS = ("size", "dim", "ndimension", "numel", "nelement", "stride", "is_contiguous", "element_size", "__len__")
_QUESTIONS = ("is_floating_point", "is_complex", "storage_offset", "get_device")


def _from_the_wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _of_a_lasting_tensor(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if packed_value(tensor) is None else func(tensor, *args, **kwargs)


def _dtype(func: Any, tensor: Any) -> Any:
    return func(tensor) if (value := packed_value(tensor)) is None else value.dtype


def _is_mkldnn(func: Any, tensor: Any) -> bool:
    return foreign.is_mkldnn(tensor)


def _to_dense(func: Any, tensor: Any, dtype: torch.dtype | None = None, *, masked_grad: bool | None = None) -> Any:
    if (value := packed_value(tensor)) is None:
        return NotImplemented
    dense = same_values(value.copy(), tensor) if value.is_mkldnn else value.copy()
    return dense if dtype in (None, dense.dtype) else (dense.dequantize() if dense.is_quantized else dense).to(dtype)


def _to_mkldnn(func: Any, tensor: Any, dtype: torch.dtype | None = None) -> Any:
    return tensor if foreign.is_mkldnn(tensor) and dtype in (None, tensor.dtype) else NotImplemented


def _conversion(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the tensor itself where the dense one would be, as an empty one of its type shows."""
    if (
        "_value" not in getattr(tensor, "__dict__", ())
        or "memory_format" in kwargs
        or any(isinstance(x, torch.Tensor) and "_value" in x.__dict__ for x in args)
    ):
        return NotImplemented
    probe = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return tensor if func(probe, *args, **kwargs) is probe else NotImplemented


def _contiguous(func: Any, tensor: Any, **options: Any) -> Any:
    return tensor if tensor.is_contiguous(**options) else NotImplemented


def _detach(func: Any, tensor: Any) -> Any:
    if (value := packed_value(tensor)) is None:
        return NotImplemented
    return traced_as(lasting(value), tensor) if torch._C._is_tracing() else lasting(value)


def _of_the_graph(func: Any, *args: Any, **kwargs: Any) -> Any:
    """Autograd knows the tensors themselves, and not the ordinary ones that stand in for them."""
    ours = [x for x in _pytree.tree_leaves((args, kwargs)) if type(x) is MkldnnTensor]
    if not all(map(foreign.is_mkldnn, ours)):
        return NotImplemented
    return func(*args, **kwargs)


def _get_grad(func: Any, tensor: Any) -> Any:
    """As in ATen, the gradient of a tensor in an mkldnn layout is another."""
    grad = func(tensor)
    if type(grad) is torch.Tensor and foreign.is_mkldnn(tensor):
        grad = tensor.grad = foreign.to_mkldnn(grad)
    return grad


def _on_a_copy(func: Any, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if "out" in kwargs else foreign.call(func, args, kwargs, in_place=False)


def _layout(func: Any, tensor: Any) -> Any:
    return torch._mkldnn if foreign.is_mkldnn(tensor) else torch.strided  # type: ignore[attr-defined]


def _clone(func: Any, tensor: Any, **options: Any) -> Any:
    if not foreign.is_mkldnn(tensor) or any(options.values()):
        return NotImplemented
    return same_values(tensor.__deepcopy__({}), tensor.clone() if torch._C._is_tracing() else tensor)


def _get_data(func: Any, tensor: Any) -> Any:
    return _detach(func, tensor) if foreign.is_mkldnn(tensor) else NotImplemented


def _set_data(func: Any, tensor: Any, new: Any) -> Any:
    value = packed_value(tensor)
    if value is None or not isinstance(new, torch.Tensor):
        return NotImplemented
    if packed_value(new) is value:
        return None
    new = ordinary(new).detach()
    if new.shape == value.shape and new.is_cpu and new.dtype in FLOAT_TYPES and new.layout is torch.strided:
        value.assign(new)
        new = lasting(value)
    with WITHOUT_RULES():
        replace_contents(tensor, new.requires_grad_(tensor.requires_grad))
    return None


RULES.update({getattr(torch.Tensor, name).__get__: _from_the_wrapper for name in (*_PROPERTIES, *_KINDS)})
RULES.update({getattr(torch.Tensor, name): _from_the_wrapper for name in (*_METHODS, *_QUESTIONS)})
RULES.update(dict.fromkeys((torch.numel, torch.is_floating_point, torch.is_complex), _from_the_wrapper))
RULES.update(
    {getattr(torch.Tensor, name): _conversion for name in ("to", "type_as", "float", "half", "bfloat16", "cpu")}
)
RULES.update({getattr(torch.Tensor, name).__set__: _of_a_lasting_tensor for name in ("requires_grad", "grad")})
RULES.update(
    {
        torch.Tensor.requires_grad_: _of_a_lasting_tensor,
        torch.Tensor.dtype.__get__: _dtype,  # type: ignore[attr-defined]
        torch.Tensor.is_mkldnn.__get__: _is_mkldnn,  # type: ignore[attr-defined]
        torch.Tensor.layout.__get__: _layout,  # type: ignore[attr-defined]
        torch.Tensor.grad.__get__: _get_grad,  # type: ignore[union-attr]
        torch.Tensor.data.__get__: _get_data,  # type: ignore[attr-defined]
        torch.Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
        torch._has_compatible_shallow_copy_type: lambda func, tensor, other: packed_value(tensor) is not None,
        torch.Tensor.to_dense: _to_dense,
        torch.Tensor.to_mkldnn: _to_mkldnn,
        torch.Tensor.contiguous: _contiguous,
        torch.Tensor.detach: _detach,
        torch.Tensor.detach_: _of_the_graph,
        torch.Tensor.clone: _clone,
    }
)
RULES.update(dict.fromkeys((torch.autograd.grad, torch.Tensor.register_hook, torch.Tensor.retain_grad), _of_the_graph))
# In ATen a transpose is no view.
RULES.update({func: _on_a_copy for name in ("transpose", "t", "softmax") for func in spellings(name)})
