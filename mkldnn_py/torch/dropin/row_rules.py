"""The rules that take rows from a packed matrix, as an embedding does that is tied to a linear layer."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mkldnn_py.engine import _file_guard
from mkldnn_py.tensor import stored_bytes
from mkldnn_py.torch.dropin.layer_rules import is_plain, is_watched, wants_gradient
from mkldnn_py.torch.dropin.tensor import RULES, packed_value
from mkldnn_py.torch.tensors import borrow, from_array
from mkldnn_py.values.casts import dequantize_array
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.geometry import Pairs
from mkldnn_py.values.scales import Quantization


def _offsets(levels: Pairs, indices: Array) -> Array:
    """Return where these indices of one axis lie."""
    offsets = np.zeros_like(indices)
    for size, stride in levels:
        indices, inner = np.divmod(indices, size)
        offsets += inner * stride
    return offsets


def _rows(func: Any, weight: Any, index: Any) -> Any:
    value = packed_value(weight)
    if value is None or len(value.shape) != 2 or value.swapped or not value.is_float or value.is_mkldnn:
        return NotImplemented
    if not is_plain(index, (torch.int64, torch.int32)) or not index.ndim or is_watched() or wants_gradient(weight):
        return NotImplemented
    rows, stored = borrow(index).astype(np.int64).reshape(-1), value.tensor
    if stored.desc.shape != value.shape or not rows.size or rows.min() < 0 or rows.max() >= value.shape[0]:
        return NotImplemented
    of_rows, of_columns = stored.desc.levels()
    places = _offsets(of_rows, rows)[:, None] + _offsets(of_columns, np.arange(value.shape[1]))
    values = stored_bytes(stored).view(stored.data_type.to_numpy()).take(places)
    _file_guard.confirm(stored_bytes(stored))
    if (scales := stored.quantization) is not None:
        if scales.axis == 0:
            scale, zero_point = np.broadcast_arrays(*scales.broadcast(2))
            scales = Quantization(tuple(scale[rows, 0]), tuple(zero_point[rows, 0]), 0)
        values = dequantize_array(values, scales)
    return from_array(values.reshape(*index.shape, -1)).to(value.dtype)


def _embedding(
    func: Any, input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, **options: Any
) -> Any:
    return _rows(func, weight, input) if max_norm is None else NotImplemented


RULES.update({functional.embedding: _embedding, torch.Tensor.__getitem__: _rows})
