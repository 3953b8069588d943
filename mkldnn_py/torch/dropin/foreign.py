"""Tensors in an mkldnn layout that a program passes around itself: torch's own, and ours that stand in for those."""

from typing import Any

import torch

from mkldnn_py.tensor import Tensor, from_dense
from mkldnn_py.torch.dropin.gradients import same_values
from mkldnn_py.torch.dropin.packed_value import PackedValue, strides_like
from mkldnn_py.torch.dropin.tensor import MkldnnTensor, lasting, packed_value
from mkldnn_py.torch.tensors import FLOAT_TYPES, mkldnn_to_dense


def is_mkldnn(value: Any) -> bool:
    """Tell whether `value` is such a tensor."""
    if type(value) is MkldnnTensor:
        return (packed := packed_value(value)) is not None and packed.is_mkldnn
    return isinstance(value, Tensor) or (isinstance(value, torch.Tensor) and value.is_mkldnn)


def to_dense(value: Any) -> Any:
    """Return a dense copy of such a tensor, and anything else as it is."""
    if not is_mkldnn(value):
        return value
    if (packed := packed_value(value)) is not None:
        return same_values(packed.copy(), value)
    return mkldnn_to_dense(value) if isinstance(value, Tensor) else value.to_dense()


def to_mkldnn(value: Any) -> Any:
    """Return an ordinary tensor of floats as a MkldnnTensor, and anything else as it is."""
    if type(value) is not torch.Tensor or value.dtype not in FLOAT_TYPES or not value.is_cpu:
        return value
    if torch._C._is_tracing():
        return value.to_mkldnn()
    packed = PackedValue(from_dense(value.detach()), value.dtype, strides_like(value), is_mkldnn=True)
    return same_values(lasting(packed), value)


def call_densely(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], keep: object = None) -> Any:
    """Call a function with dense copies of such tensors, but for the one to `keep`."""

    def replaced(item: Any) -> Any:
        return item if item is keep else to_dense(item)

    with torch._C._EnableTorchFunction():
        return func(*map(replaced, args), **{name: replaced(item) for name, item in kwargs.items()})


def call(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], in_place: bool) -> Any:
    """As in ATen, a function of tensors in an mkldnn layout gives such a tensor."""
    if not any(map(is_mkldnn, args)):
        return NotImplemented
    if not in_place:
        return to_mkldnn(call_densely(func, args, kwargs))
    if type(args[0]) is torch.Tensor and args[0].is_mkldnn:
        return func(args[0], *[to_dense(x).to_mkldnn() if is_mkldnn(x) else x for x in args[1:]], **kwargs)
    if any(type(x) is torch.Tensor and x.is_mkldnn for x in args):
        return call_densely(func, args, kwargs, keep=args[0])
    return NotImplemented
