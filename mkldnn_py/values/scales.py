"""`Quantization`: the scales and zero points of quantized integers."""

import reprlib
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import FLOATS, Array, DataType, Shape


class Quantization(NamedTuple):
    """How integers stand for real numbers: ``real = (integer - zero_point) * scale``.

    Attributes
    ----------
    scale, zero_point
        Numbers if `axis` is None, else tuples with one value for each index of that axis.
    axis : int or None
        An axis of ``Tensor.shape``.
    """

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None

    def broadcast(self, ndim: int) -> tuple[Array, Array]:
        """Return the scales (float64) and zero points (int64), shaped to broadcast against `ndim` axes."""
        shape = [-1 if axis == self.axis else 1 for axis in range(ndim)]
        return np.array(self.scale, np.float64).reshape(shape), np.array(self.zero_point, np.int64).reshape(shape)

    def to_json(self) -> dict[str, Any]:
        """Return the fields, with zero points that are all 0 written once."""
        return {**self._asdict(), "zero_point": self.zero_point if np.any(self.zero_point) else 0}


def make_quantization(op: str, shape: Shape, dtype: DataType, scale: Any, zero_point: Any, axis: Any) -> Quantization:
    """Check scales and zero points against the tensor that they belong to."""
    if dtype in FLOATS:
        raise ArgumentTypeError(f"{op}: a quantized dtype is s8, u8 or s32, not {dtype.name}")
    if axis is not None:
        axis = integer(axis, "axis", op, -len(shape), len(shape) - 1) % len(shape)
    scales = _per_channel(scale, "scale", "iuf", op, shape, axis).astype(np.float64)
    zero_points = _per_channel(zero_point, "zero_point", "iu", op, shape, axis)
    if not np.all((scales >= np.finfo(np.float32).tiny) & (scales <= np.finfo(np.float32).max)):
        raise ArgumentError(f"{op}: scale must be positive and within float32's range, not {reprlib.repr(scale)}")
    bounds = np.iinfo(dtype.to_numpy())
    if not np.all((zero_points >= bounds.min) & (zero_points <= bounds.max)):
        raise ArgumentError(f"{op}: zero_point must fit {dtype.name}, not {reprlib.repr(zero_point)}")
    if axis is None:
        return Quantization(scales.item(), zero_points.item())
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)


def _per_channel(value: Any, name: str, kinds: str, op: str, shape: Shape, axis: int | None) -> Array:
    try:
        values = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        values = np.asarray(None)
    if values.size and values.dtype.kind not in kinds:
        raise ArgumentTypeError(
            f"{op}: {name} takes {'numbers' if 'f' in kinds else 'integers'}, not {reprlib.repr(value)}"
        )
    count = 1 if axis is None else shape[axis]
    if values.ndim > 1 or values.size not in (1, count):
        wanted = "one value, as there is no axis" if axis is None else f"1 or {count} values for axis {axis}"
        raise ArgumentError(f"{op}: {name} needs {wanted}, not shape {values.shape}")
    if 0 in shape and count > max(values.size, 1 << 20):
        raise ArgumentError(f"{op}: an empty tensor cannot have {count} channels of {name}")
    return np.broadcast_to(values, (count,))
