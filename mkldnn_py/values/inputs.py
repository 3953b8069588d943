"""See whatever a caller passes as a NumPy array, without copying it where that is possible."""

import collections
import itertools
import sys
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.values import _dlpack
from mkldnn_py.values.arguments import require_memory
from mkldnn_py.values.dtypes import Array, is_real, numpy_dtype, to_data_type
from mkldnn_py.values.scales import Quantization, make_quantization

_LISTS = (list, tuple, range, collections.deque)
_MOST_AXES = 64  # NumPy's


def as_array(value: Any, op: str, name: str = "input") -> tuple[Array, Quantization | None]:
    """Return the elements of a NumPy, torch, DLPack or buffer object, and its scales if it has any."""
    if type(value) is np.ndarray:
        return value, None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(torch, value, op, name)
    kind = type(value)
    if "sparse" in kind.__module__.split("."):
        raise ArgumentTypeError(f"{op}: {name} is sparse ({kind.__name__}); make it dense first")
    masked = sys.modules.get("numpy.ma")
    if masked is not None and masked.is_masked(value):
        raise ArgumentTypeError(f"{op}: {name} has masked elements; choose their value with .filled()")
    if not isinstance(value, (np.ndarray, np.generic)) and hasattr(kind, "__dlpack__"):
        return _dlpack.consume(value, f"{op}: {name}"), None
    if isinstance(value, _LISTS):
        _check_lists(value, f"{op}: {name}")
    try:
        array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentTypeError(f"{op}: {name} ({kind.__name__}) is not an array: {error}") from error
    if array.dtype.kind in "OUS":
        raise ArgumentTypeError(f"{op}: {name} must be an array, a tensor or a buffer of numbers, not {kind.__name__}")
    return array, None


def _is_text(item: object) -> bool:
    return isinstance(item, (str, bytes)) or (isinstance(item, np.ndarray) and item.dtype.kind in "SU")


def _check_lists(outermost: Any, what: str) -> None:
    """Refuse nested lists that hold text, or that repeat one list until NumPy's array would fill the memory."""
    level, count = [outermost], 1
    for _ in range(_MOST_AXES):
        count *= max(map(len, level))
        require_memory(8 * count, what)
        items = [each[:1] if isinstance(each, range) else each for each in level]
        kinds = set(map(type, itertools.chain.from_iterable(items)))
        if kinds <= {int, float, bool}:
            return
        others = {id(item): item for item in itertools.chain.from_iterable(items)}.values()
        arrays = [item for item in others if hasattr(item, "nbytes")]
        if any(map(_is_text, others)):
            raise ArgumentTypeError(f"{what} must hold numbers, not text")
        require_memory(count * max([x.nbytes for x in arrays], default=0), what)
        if not (level := [item for item in others if isinstance(item, _LISTS)]):
            return
    raise ArgumentTypeError(f"{what} is not an array: its lists nest more than {_MOST_AXES} deep")


def require_real(array: Array, op: str, name: str = "input") -> Array:
    """Return `array` if its elements are real numbers."""
    if not is_real(array.dtype):
        raise ArgumentTypeError(f"{op}: {name} holds {array.dtype}, not real numbers")
    return array


def _from_torch(torch: Any, tensor: Any, op: str, name: str) -> tuple[Array, Quantization | None]:
    if not tensor.is_cpu:
        raise ArgumentError(f"{op}: {name} is on the {tensor.device} device; only CPU tensors can be read")
    if tensor.is_mkldnn:
        tensor = tensor.detach().to_dense()
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else f"sparse ({tensor.layout})"
        raise ArgumentTypeError(f"{op}: {name} is {layout}; make it dense first")
    try:
        return _torch_elements(torch, tensor, op)
    except (TypeError, RuntimeError) as error:
        raise ArgumentTypeError(f"{op}: {name} ({type(tensor).__name__}, {tensor.dtype}): {error}") from error


def _torch_elements(torch: Any, tensor: Any, op: str) -> tuple[Array, Quantization | None]:
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise RuntimeError("its storage was freed")
    if tensor.is_quantized:
        if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
            raise TypeError("of the quantized types, oneDNN has qint8, quint8 and qint32")
        if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            parameters = tensor.q_scale(), tensor.q_zero_point(), None
        else:
            parameters = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points(), tensor.q_per_channel_axis()
        values = tensor.int_repr().numpy()
        return values, make_quantization(op, values.shape, to_data_type(values.dtype), *parameters)
    try:
        return tensor.numpy(force=True), None
    except TypeError:  # NumPy itself lacks the type
        name = str(tensor.dtype).removeprefix("torch.")
        if not name.startswith(("bfloat", "float8")):
            raise
    bits = torch.int16 if tensor.element_size() == 2 else torch.uint8
    return tensor.detach().resolve_neg().view(bits).numpy().view(numpy_dtype(name)), None
