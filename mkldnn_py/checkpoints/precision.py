"""Store a weight in a narrower type, and measure what that costs."""

from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.quantization import quantize_array
from mkldnn_py.values.casts import cast
from mkldnn_py.values.dtypes import FLOATS, Array, DataType
from mkldnn_py.values.scales import Quantization


class Loss(NamedTuple):
    """The worst error of a converted weight, and its ratio to the weight's largest magnitude."""

    absolute: float
    relative: float


def scale_axis(transposed: bool, groups: int) -> int | None:
    """Return the axis of the output channels. With groups, no one axis of a transposed weight is that."""
    return 0 if not transposed else 1 if groups == 1 else None


def convert(
    name: str, values: Array, data_type: DataType, axis: int | None, reduce_range: bool
) -> tuple[Array, Quantization | None, Loss]:
    """Return `values` as `data_type`, with one scale for each index of `axis` if that is an integer type."""
    op = f"tensor {name!r}"
    if data_type in FLOATS:
        converted, quantization = cast(values, data_type, op), None
    else:
        converted, quantization = quantize_array(op, values, None, None, data_type, axis, reduce_range)
    scale, zero_point = (quantization or Quantization(1.0)).broadcast(values.ndim)
    worst = largest = 0.0
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.errstate(invalid="ignore"):
        for before, after, factor, zero in np.nditer([values, converted, scale, zero_point], flags, buffersize=1 << 15):
            before = before.astype(np.float64)
            finite = np.isfinite(before)
            error = np.abs((after.astype(np.float64) - zero) * factor - before)
            worst = max(worst, error.max(initial=0, where=finite))
            largest = max(largest, np.abs(before).max(initial=0, where=finite))
    if np.isinf(worst):
        raise ArgumentError(f"{op}: its values reach {largest:.6g}, which overflows {data_type.name}; exclude it")
    return converted, quantization, Loss(float(worst), float(worst / largest) if largest else 0.0)
