"""An ONNX file, and the values of its tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mkldnn_py.artifact import container, files
from mkldnn_py.errors import ArgumentError, SourceError, import_extra
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import Array


class OnnxFile:
    """A parsed `model`, and the `onnx` module. `locate` finds the files of external data."""

    def __init__(self, path: str, locate: Callable[[str], str]) -> None:
        self.onnx, self._path, self._locate = import_extra("onnx", "onnx", f"reading {path}"), path, locate
        try:
            self.model = self.onnx.load(path, format="protobuf", load_external_data=False)
        except MemoryError:
            raise
        except Exception as error:  # protobuf's, whose class depends on its build
            raise ArgumentError(f"it starts like ONNX, but is damaged or something else: {error}") from None
        if not self.model.HasField("graph"):
            raise ArgumentError("it starts like ONNX, but holds no graph")
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}

    def entry(self, tensor: Any) -> container.Entry:
        """Return a tensor's type and shape. A type that safetensors lacks is a KeyError or a TypeError."""
        shape = tuple(integer(size, "a shape", tensor.name) for size in tensor.dims)
        return container.plain_entry(tensor.name, self.onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), shape)

    def reader(self, tensor: Any) -> Callable[[], Array]:
        """Return what reads a tensor. onnx's own loader refuses the links that the hub's cache is made of."""
        kinds = self.onnx.TensorProto
        if tensor.data_location != kinds.EXTERNAL:
            return functools.partial(self._inline, tensor)
        if tensor.data_type in (kinds.INT4, kinds.UINT4):
            count = -(-math.prod(tensor.dims) // 2)
            read = self.reader(
                kinds(
                    name=tensor.name,
                    dims=[count],
                    data_type=kinds.UINT8,
                    data_location=kinds.EXTERNAL,
                    external_data=tensor.external_data,
                )
            )
            return lambda: self._inline(
                kinds(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=read().tobytes())
            )
        entry, where = self.entry(tensor), {item.key: item.value for item in tensor.external_data}
        path, offset = self._locate(where.get("location", "")), int(where.get("offset", 0))
        size = files.require_regular(path).st_size
        if offset < 0 or int(where.get("length", entry.nbytes)) != entry.nbytes or offset + entry.nbytes > size:
            needs = f"{entry.nbytes:,} bytes at {offset:,} of {path}"
            raise ArgumentError(f"tensor {tensor.name!r} needs {needs}, which has {size:,}")
        return lambda: np.fromfile(path, entry.dtype, math.prod(entry.shape), offset=offset).reshape(entry.shape)

    def _inline(self, tensor: Any) -> Array:
        try:
            return np.asarray(self.onnx.numpy_helper.to_array(tensor))
        except (ValueError, TypeError) as error:
            raise SourceError(f"{self._path}: tensor {tensor.name!r} is damaged: {error}") from None
