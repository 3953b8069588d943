"""Changes of element type, with the same result on every CPU and oneDNN version."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.dtypes import FLOATS, Array, DataType
from mkldnn_py.values.scales import Quantization

_CHUNK = 1 << 16


def map_chunks(function: Callable[..., Array], dtype: np.dtype[Any], *arrays: Array) -> Array:
    """Apply an elementwise `function` in cache-sized pieces, so that its temporaries stay small."""
    result = np.empty_like(arrays[0], dtype=dtype)
    if result.size:
        access: Any = [["writeonly"], *[["readonly"]] * len(arrays)]
        with np.nditer([result, *arrays], ["external_loop", "buffered"], access, buffersize=_CHUNK) as chunks:
            for out, *pieces in chunks:
                out[...] = function(*pieces)
    return result


def cast(array: Array, data_type: DataType, op: str) -> Array:
    """Return `array` as `data_type`: rounded to nearest with ties to even, and saturated if that is an integer."""
    dtype = data_type.to_numpy()
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        if data_type not in FLOATS:
            return map_chunks(lambda values: saturate(values, dtype, op), dtype, array)
        if data_type is DataType.f32 or array.dtype == np.float32 or array.dtype.newbyteorder("=") == dtype:
            return array.astype(dtype)
        return map_chunks(_to_f32_rounding_to_odd, dtype, array)


def saturate(values: Array, dtype: np.dtype[Any], op: str) -> Array:
    """Round `values` and clip them to the range of the integer `dtype`. The result is still floating point."""
    fits_f32 = dtype.itemsize == 1 and values.dtype == np.float32
    rounded: Array = np.rint(values if fits_f32 else values.astype(np.float64))
    if np.isnan(rounded.min()):
        raise ArgumentError(f"{op}: NaN has no {dtype.name} value")
    return np.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max, out=rounded)


def _to_f32_rounding_to_odd(values: Array) -> Array:
    """Narrow to f32 in the one way after which a second rounding, to 16 bits, is still the nearest."""
    wide = values.astype(np.float64)
    narrow = wide.astype(np.float32)
    bits = narrow.view(np.uint32)
    too_large, too_small = np.abs(narrow) > np.abs(wide), np.abs(narrow) < np.abs(wide)
    bits -= too_large
    bits |= too_large | too_small
    return narrow


def dequantize_array(values: Array, quantization: Quantization) -> Array:
    """Return ``(values - zero_point) * scale`` as float32, rounded as torch rounds it."""
    scale, zero_point = quantization.broadcast(values.ndim)
    if quantization.axis is None:
        scale = scale.astype(np.float32)
    return map_chunks(lambda q, s, z: (q - z).astype(np.float32) * s, np.dtype(np.float32), values, scale, zero_point)
