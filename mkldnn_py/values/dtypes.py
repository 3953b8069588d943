"""oneDNN's element types, and their names in NumPy and torch."""

import enum
import functools
import importlib
import reprlib
import sys
from typing import Any, TypeAlias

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


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return a dtype of NumPy or of ml_dtypes, which is slow to import and so waits until it is needed."""
    scalar: type[np.generic] = getattr(np, name, None) or getattr(importlib.import_module("ml_dtypes"), name)
    return np.dtype(scalar)


_NUMPY_NAMES = {
    DataType.f32: "float32",
    DataType.bf16: "bfloat16",
    DataType.f16: "float16",
    DataType.s32: "int32",
    DataType.s8: "int8",
    DataType.u8: "uint8",
}


class _ToNumPy(dict[DataType, np.dtype[Any]]):
    def __missing__(self, data_type: DataType) -> np.dtype[Any]:
        self[data_type] = dtype = numpy_dtype(_NUMPY_NAMES[data_type])
        FROM_NUMPY[dtype] = data_type
        return dtype


FROM_NUMPY: dict[np.dtype[Any], DataType] = {}  # the native dtypes; bfloat16 joins when `to_data_type` meets it
TO_NUMPY = _ToNumPy()
FROM_NUMPY |= {TO_NUMPY[data_type]: data_type for data_type in _NUMPY_NAMES if data_type is not DataType.bf16}
FLOATS = (DataType.f32, DataType.bf16, DataType.f16)

_BY_NAME = {
    **{data_type.name: data_type for data_type in _NUMPY_NAMES},
    **{name: data_type for data_type, name in _NUMPY_NAMES.items()},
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
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        return _BY_NAME.get(dtype.__name__, DataType.undef)
    if not isinstance(dtype, np.dtype):
        return DataType.undef
    if (data_type := FROM_NUMPY.get(dtype) or _BY_NAME.get(dtype.name)) is not None:
        data_type.to_numpy()  # which enters it in FROM_NUMPY
    return data_type or DataType.undef


def require_data_type(dtype: object, op: str) -> DataType:
    """Return `dtype` as a type that oneDNN has, or raise in the name of `op`."""
    data_type = to_data_type(dtype)
    if data_type is DataType.undef:
        raise ArgumentTypeError(f"{op}: dtype must be f32, bf16, f16, s32, s8 or u8, not {reprlib.repr(dtype)}")
    return data_type


def is_real(dtype: np.dtype[Any]) -> bool:
    """Tell whether `dtype` holds booleans, integers or floats, those of ml_dtypes included."""
    return dtype.kind in "biuf" or (dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name)
