"""Pass values between torch and NumPy."""

from typing import Any

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from mkldnn_py.errors import ArgumentTypeError
from mkldnn_py.tensor import Tensor, to_dense
from mkldnn_py.values import _dlpack
from mkldnn_py.values.dtypes import Array, DataType, to_data_type

FLOAT_TYPES = (torch.float32, torch.bfloat16, torch.float16)
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_QUANTIZED = {DataType.s8: torch.qint8, DataType.u8: torch.quint8, DataType.s32: torch.qint32}


def to_torch_dtype(dtype: object, quantized: bool = False) -> torch.dtype:
    """Map a `DataType` to torch's. With `quantized`, s8, u8 and s32 give qint8, quint8 and qint32."""
    data_type = to_data_type(dtype)
    plain: torch.dtype = getattr(torch, data_type.to_numpy().name)
    return _QUANTIZED.get(data_type, plain) if quantized else plain


def from_array(array: Array) -> torch.Tensor:
    """Return a tensor on the memory of a writable array."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array)
    dtype: torch.dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def borrow(tensor: torch.Tensor) -> Array:
    """Return a read-only array on a strided CPU tensor. Unlike ``numpy()``, this leaves the tensor resizable."""
    return _dlpack.from_capsule(to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor), "a tensor")


def mkldnn_to_dense(
    tensor: Tensor | torch.Tensor, dtype: object = None, masked_grad: bool | None = None
) -> torch.Tensor:
    """Return a tensor, ours or torch's, as a dense torch tensor. As in ATen, `masked_grad` is ignored.

    A quantized Tensor gives a quantized torch tensor with its scales, or its real values if `dtype` is a float type.
    """
    if isinstance(tensor, torch.Tensor):
        dense = tensor.to_dense()
        if dtype is None or to_data_type(dtype) is to_data_type(dense.dtype) is not DataType.undef:
            return dense
        return (dense.dequantize() if dense.is_quantized else dense).to(
            dtype if isinstance(dtype, torch.dtype) else to_torch_dtype(dtype)
        )
    values = from_array(to_dense(tensor, dtype if getattr(tensor, "quantization", None) is None else None))
    if tensor.quantization is None:
        return values
    scale, zero_point, axis = tensor.quantization
    if axis is None:
        result = torch._make_per_tensor_quantized_tensor(values, scale, zero_point)  # type: ignore[arg-type]
    else:
        scales, zero_points = torch.tensor(scale, dtype=torch.float64), torch.tensor(zero_point)
        result = torch._make_per_channel_quantized_tensor(values, scales, zero_points, axis)
    if dtype is None or to_data_type(dtype) is tensor.data_type:
        return result
    if to_torch_dtype(dtype) not in FLOAT_TYPES:
        raise ArgumentTypeError(f"mkldnn_to_dense: the scales are for {tensor.data_type.name}, not {dtype}")
    return result.dequantize().to(to_torch_dtype(dtype))


def is_channels_last(value: Any) -> bool:
    """Tell whether torch takes the strides of `value` for channels-last, and so keeps that format in results."""
    if not isinstance(value, torch.Tensor) or value.ndim not in CHANNELS_LAST or value.layout is not torch.strided:
        return False
    shape, strides = value.shape, value.stride()
    least = strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if not shape[axis] or not least or strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def agree(actual: list[torch.Tensor], expected: list[torch.Tensor], tolerance: float) -> bool:
    """Tell whether two runs gave the same outputs, up to `tolerance` times their largest magnitude."""
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return False
    pairs = [(x.to_dense().double(), y.to_dense().double()) for x, y in zip(actual, expected, strict=True) if x.numel()]
    return all(torch.allclose(x, y, 0, tolerance * float(y.nan_to_num(0, 0, 0).abs().max()), True) for x, y in pairs)
