"""oneDNN's element types, and their names in NumPy and torch."""

import enum
import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from mkldnn_py.errors import ArgumentTypeError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DataType(enum.Enum):
    """An element type of oneDNN. The values are those of ``dnnl_data_type_t``."""

    undef = 0
    f16 = 1
    bf16 = 2
    f32 = 3
    s32 = 4
    s8 = 5
    u8 = 6

    __hash__ = object.__hash__  # Enum's own is Python code, and these are in every cache key

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    def to_numpy(self) -> np.dtype[Any]:
        """Return the NumPy dtype; ``undef`` has none and raises `TypeError`."""
        if self is DataType.undef:
            raise ArgumentTypeError("DataType.undef stands for the types that oneDNN lacks, and maps to no dtype")
        return TO_NUMPY[self]


TO_NUMPY: dict[DataType, np.dtype[Any]] = {
    DataType.f32: np.dtype(np.float32),
    DataType.bf16: np.dtype(ml_dtypes.bfloat16),
    DataType.f16: np.dtype(np.float16),
    DataType.s32: np.dtype(np.int32),
    DataType.s8: np.dtype(np.int8),
    DataType.u8: np.dtype(np.uint8),
}
FROM_NUMPY = {dtype: data_type for data_type, dtype in TO_NUMPY.items()}
FLOATS = (DataType.f32, DataType.bf16, DataType.f16)

_BY_NAME = {
    **{data_type.name: data_type for data_type in TO_NUMPY},
    **{dtype.name: data_type for data_type, dtype in TO_NUMPY.items()},
    "qint32": DataType.s32,
    "qint8": DataType.s8,
    "quint8": DataType.u8,
}


def to_data_type(dtype: object) -> DataType:
    """Map a NumPy or torch dtype, or its name, to oneDNN's type.

    Parameters
    ----------
    dtype
        For example ``np.int8``, ``torch.qint8``, ``"qint8"`` or ``"s8"``. oneDNN's names count bits, so
        ``"u8"`` is uint8 and not NumPy's eight-byte integer.

    Returns
    -------
    DataType
        ``DataType.undef`` for anything that oneDNN lacks.
    """
    if isinstance(dtype, DataType):
        return dtype
    torch = sys.modules.get("torch")
    if isinstance(dtype, str) or (torch is not None and isinstance(dtype, torch.dtype)):
        return _BY_NAME.get(str(dtype).removeprefix("torch."), DataType.undef)
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        try:
            return FROM_NUMPY.get(np.dtype(dtype).newbyteorder("="), DataType.undef)
        except TypeError:  # an abstract class such as np.floating, or a dtype without byte order
            pass
    return DataType.undef


def require_data_type(dtype: object, op: str) -> DataType:
    """Return `dtype` as a type that oneDNN has, or raise in the name of `op`."""
    data_type = to_data_type(dtype)
    if data_type is DataType.undef:
        raise ArgumentTypeError(f"{op}: dtype must be f32, bf16, f16, s32, s8 or u8, not {dtype!r}")
    return data_type


def is_real(dtype: np.dtype[Any]) -> bool:
    """Tell whether `dtype` holds booleans, integers or floats, those of ml_dtypes included."""
    return dtype.kind in "biuf" or (dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name)
