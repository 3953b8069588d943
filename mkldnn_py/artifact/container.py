"""The safetensors container: a length, a JSON header, and entries that tile the rest of the file.

The safetensors library copies what it reads, has no bfloat16 for NumPy, and can neither stream nor align
what it writes.
"""

import contextlib
import math
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mkldnn_py.artifact import files, strict_json
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.values import cache, limits
from mkldnn_py.values.arguments import field, integer
from mkldnn_py.values.dtypes import Array, Shape, numpy_dtype

ALIGNMENT = 64
METADATA = "__metadata__"
ONNX_START = b"\x08"  # protobuf's first field, which is ONNX's IR version
_NUMPY_NAMES = {
    "BOOL": "bool",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {name: code for code, name in _NUMPY_NAMES.items()}


@cache.memoized(32)
def dtype_of(code: str) -> np.dtype[Any]:
    """Return the dtype that safetensors calls `code`."""
    if code not in _NUMPY_NAMES:
        raise ArgumentError(f"its dtype {code!r} is not one that NumPy can hold")
    return numpy_dtype(_NUMPY_NAMES[code])


def code_of(dtype: np.dtype[Any]) -> str:
    """Return safetensors' name for `dtype`."""
    return _CODES[dtype.name]


class ForeignType(NamedTuple):
    """The type and shape of a tensor that NumPy cannot hold, such as one of 4-bit floats. We see it as bytes."""

    code: str
    shape: Shape


class Entry(NamedTuple):
    """One tensor of the container. `start` counts from the end of the header."""

    dtype: np.dtype[Any]
    shape: Shape
    start: int = 0
    foreign: ForeignType | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.start + self.nbytes


class Container:
    """A checked safetensors file. Every fault in it is a `ValueError` or a `TypeError`."""

    def __init__(self, path: str, access: int | None = mmap.ACCESS_READ) -> None:
        files.require_regular(path)
        with open(path, "rb") as file:
            self.header = _read_header(file)
            table = strict_json.loads(self.header[8:].decode(), limits.HEADER_TOKENS)
            metadata = table.pop(METADATA, None)
            self.metadata = checked_metadata({} if metadata is None else metadata)
            check_count(len(table))
            self.entries = {name: _parse_entry(name, value) for name, value in table.items()}
            self.mapped = None if access is None else files.MappedFile(file, access)
            contents = files.contents(file) if self.mapped is None else memoryview(self.mapped)
        self._start = len(self.header)
        if bytes(contents[: self._start]) != self.header:
            raise ArgumentError("it changed while it was being opened")
        self.data = contents.toreadonly()[self._start :]
        self._check_tiling()

    def confirm(self) -> None:
        """Raise if the file has been overwritten, so that what was read of its mapping may be wrong."""
        if self.mapped is not None:
            self.mapped.guard.confirm()

    def _check_tiling(self) -> None:
        position = 0
        for start, end, name in sorted((entry.start, entry.end, name) for name, entry in self.entries.items()):
            if start != position:
                raise ArgumentError(f"tensor {name!r} starts at byte {start:,} of the data, not {position:,}")
            if end > len(self.data):
                raise ArgumentError(f"it is truncated: tensor {name!r} lacks {end - len(self.data):,} bytes")
            position = end
        if position != len(self.data):
            raise ArgumentError(f"{len(self.data) - position:,} bytes follow its last tensor")

    def raw(self, name: str) -> memoryview:
        """Return the bytes of an entry, read-only and in place."""
        entry = self.entries[name]
        return self.data[entry.start : entry.end]

    def array(self, name: str) -> Array:
        """Return an entry as a read-only array, in place."""
        entry = self.entries[name]
        return np.frombuffer(self.raw(name), entry.dtype).reshape(entry.shape)

    def release(self, name: str) -> None:
        """Unmap the pages of an entry until it is next read, so that a pass over the file stays small."""
        entry = self.entries[name]
        if self.mapped is not None and entry.nbytes:
            start = (self._start + entry.start) // mmap.PAGESIZE * mmap.PAGESIZE
            with contextlib.suppress(OSError):
                self.mapped.madvise(mmap.MADV_DONTNEED, start, self._start + entry.end - start)


def may_start_with(start: bytes) -> bool:
    """Tell whether these can be a container's first bytes: a length, any white space, and a brace."""
    return len(start) > 8 and start[8:].lstrip()[:1] in (b"{", b"")


def _read_header(file: BinaryIO) -> bytes:
    """Return the length and the header, which are checked before anything of the file's size is mapped."""
    start, size = file.read(512), os.fstat(file.fileno()).st_size
    length = 8 + int.from_bytes(start[:8], "little")
    if not may_start_with(start) and start.startswith(ONNX_START):
        raise ArgumentError("it looks like an ONNX model; compile it first, with `mkldnn-py compile`")
    if not may_start_with(start):
        raise ArgumentError("it is not a safetensors file" if start else "it is empty")
    if length > limits.HEADER_BYTES:
        raise ArgumentError(f"its header of {length:,} bytes is past the limit of {limits.HEADER_BYTES:,}")
    if length > size:
        raise ArgumentError(f"it is truncated inside its header, at byte {size:,} of {length:,}")
    file.seek(0)
    return file.read(length)


def _parse_entry(name: str, data: object) -> Entry:
    try:
        check_text(name, "its name")
        dtype, shape, offsets = field(data, "dtype", str), field(data, "shape", list), field(data, "data_offsets", list)
        if len(shape) > 64 or len(offsets) != 2:
            raise ArgumentError("it needs at most 64 axes and exactly two offsets")
        sizes = tuple([integer(size, "shape", "header") for size in shape])
        start, end = (integer(offset, "data_offsets", "header") for offset in offsets)
        if dtype not in _NUMPY_NAMES and re.fullmatch(r"[A-Z][A-Z0-9_]{0,31}", dtype) and start <= end:
            entry = Entry(dtype_of("U8"), (end - start,), start, ForeignType(dtype, sizes))
        else:
            entry = Entry(dtype_of(dtype), sizes, start)
        if entry.end != end or math.prod(filter(None, sizes)) > limits.TENSOR_BYTES:
            raise ArgumentError(f"its offsets do not span shape {sizes} of {dtype}")
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"tensor {name!r}: {error}") from None
    return entry


def check_count(count: int) -> None:
    """Refuse more tensors than a file may have."""
    if count > limits.TENSORS:
        raise ArgumentError(f"{count:,} tensors are past the limit of {limits.TENSORS:,}")


def check_text(text: object, what: str) -> None:
    """Refuse what is not a string that UTF-8 can hold."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"{what} must be a string, not {type(text).__name__}")
    if not text.isascii() and text != text.encode(errors="replace").decode():
        raise ArgumentError(f"{what} is not valid Unicode: {text!r}")


def checked_metadata(metadata: object) -> dict[str, str]:
    """Return metadata as safetensors wants it: strings by strings."""
    if not isinstance(metadata, Mapping):
        raise ArgumentTypeError(f"metadata must map strings to strings, not be a {type(metadata).__name__}")
    for key, value in metadata.items():
        check_text(key, "a metadata key")
        check_text(value, f"metadata[{key!r}]")
    return dict(metadata)


def plain_entry(name: str, dtype: np.dtype[Any], shape: Shape) -> Entry:
    """Return the entry for an array, if safetensors has its type."""
    if dtype.name not in _CODES:
        raise ArgumentTypeError(f"tensor {name!r} holds {dtype}, which safetensors cannot store")
    return Entry(dtype_of(code_of(dtype)), shape)


def entry_bytes(array: Array, entry: Entry) -> memoryview:
    """Return the bytes that store `array` as `entry`."""
    return np.ascontiguousarray(array, entry.dtype).reshape(-1).view(np.uint8).data


def arrange(entries: Iterable[tuple[str, Entry]]) -> dict[str, Entry]:
    """Place `entries` one after the other."""
    placed, position = {}, 0
    for name, entry in entries:
        check_text(name, "the name of a tensor")
        if name == METADATA:
            raise ArgumentError(f"safetensors reserves the name {METADATA!r}")
        placed[name] = entry._replace(start=position)
        position += entry.nbytes
    check_count(len(placed))
    return placed


def encode_header(entries: Mapping[str, Entry], metadata: Mapping[str, str], size: int | None = None) -> bytes:
    """Return the length and the header, padded with spaces to `size` or to the next aligned size."""
    table: dict[str, Any] = {METADATA: metadata} if metadata else {}
    for name, entry in entries.items():
        code, shape = entry.foreign or (code_of(entry.dtype), entry.shape)
        table[name] = {"dtype": code, "shape": shape, "data_offsets": (entry.start, entry.end)}
    text = strict_json.dumps(table).encode()
    strict_json.check_structure(text, limits.HEADER_TOKENS)  # so as never to write what we would not read
    size = size or aligned(8 + len(text))
    if not 8 + len(text) <= size <= limits.HEADER_BYTES:
        raise ArgumentError(f"a header of {len(text):,} bytes is past the limit of {min(size, limits.HEADER_BYTES):,}")
    return (size - 8).to_bytes(8, "little") + text.ljust(size - 8)


def aligned(size: int) -> int:
    """Round up to the alignment of packed entries."""
    return -(-size // ALIGNMENT) * ALIGNMENT
