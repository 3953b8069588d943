"""Write an artifact, one tensor at a time."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mkldnn_py import settings
from mkldnn_py.artifact import container, files, manifest
from mkldnn_py.artifact.container import Entry
from mkldnn_py.artifact.manifest import Item, Manifest, Origin
from mkldnn_py.engine import _file_guard
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.tensor import Tensor, from_dense, to_record
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.inputs import as_array
from mkldnn_py.values.record import Record

_PIECE = 2 << 20  # hashed and written while it is in the CPU's cache


class Pending(NamedTuple):
    """A tensor that is made only when its turn comes.

    The header's size is fixed beforehand, so the JSON of `record` must be no shorter than that of the Tensor.
    """

    entry: Entry
    make: Callable[[], Tensor | Array]
    record: Record | None = None
    origin: Origin | None = None


def pending_value(name: str, value: Any) -> Pending:
    """Describe a Tensor or an array that already exists."""
    if not isinstance(value, Tensor):
        array, quantization = as_array(value, "save", f"tensor {name!r}")
        if quantization is None:
            return Pending(container.plain_entry(name, array.dtype, array.shape), lambda: array)
        value = from_dense(value)
    known = to_record(value)
    return Pending(manifest.packed_entry(known), lambda: value, known, origin_of(value))


def origin_of(tensor: Tensor) -> Origin:
    """Return the form that a Tensor unpacks to. Plain safetensors has no scales, so quantized ones become f32."""
    return Origin(container.dtype_of("F32") if tensor.quantization else tensor.dtype, tensor.shape)


def write(
    path: str,
    tensors: Mapping[str, Pending],
    *,
    aliases: Mapping[str, str],
    metadata: Mapping[str, str],
    packed_by: Mapping[str, Any] | None = None,
    extensions: Mapping[str, Any] | None = None,
    requires: tuple[str, ...] = (),
    progress: Callable[[int, int], None] | None = None,
    last_check: Callable[[], None] = lambda: None,
) -> None:
    """Write `tensors` to `path`, holding one of them in memory at a time. `last_check` may still raise."""
    metadata = container.checked_metadata(metadata)
    if manifest.KEY in metadata:
        raise ArgumentError(f"the metadata key {manifest.KEY!r} is reserved")
    container.arrange((name, tensors[aliases.get(name, name)].entry) for name in (*tensors, *aliases))  # checks names
    order = sorted(tensors, key=lambda name: (tensors[name].record is None, -_alignment(tensors[name].entry)))
    entries = container.arrange((name, tensors[name].entry) for name in order)
    items = {name: Item(manifest.NO_CHECKSUM, tensor.record, tensor.origin) for name, tensor in tensors.items()}
    contents = Manifest(dict(packed_by or this_machine()), items, dict(aliases), dict(extensions or {}), requires)
    start = len(manifest.encode(contents._replace(data_checksum=manifest.NO_CHECKSUM), entries, metadata, None))
    whole = xxhash.xxh3_64()
    with files.replacing(path) as file:
        for name, entry in entries.items():
            items[name] = _write_entry(file, start + entry.start, tensors[name], whole)
            if progress is not None:
                progress(entry.end, entries[order[-1]].end)
        contents = contents._replace(data_checksum=whole.hexdigest())
        files.write_at(file, manifest.encode(contents, entries, metadata, start), 0)
        last_check()


def _alignment(entry: container.Entry) -> int:
    """Return the alignment that an entry keeps for the next. Sorted by it, each has as much for itself."""
    return math.gcd(entry.nbytes, container.ALIGNMENT)


def _write_entry(file: int, offset: int, pending: Pending, whole: xxhash.xxh3_64) -> Item:
    value = pending.make()
    data = value.raw if isinstance(value, Tensor) else container.entry_bytes(value, pending.entry)
    digest = xxhash.xxh3_64()
    pieces = [data[start : start + _PIECE] for start in range(0, data.nbytes, _PIECE)]
    for piece in (*pieces, memoryview(bytes(pending.entry.nbytes - data.nbytes))):
        digest.update(piece)
        whole.update(piece)
        files.write_at(file, piece, offset)
        if piece.nbytes == _PIECE:
            files.start_writeback(file, offset, _PIECE)
        offset += piece.nbytes
    _file_guard.confirm(np.frombuffer(data, np.uint8))
    return Item(digest.hexdigest(), to_record(value) if isinstance(value, Tensor) else None, pending.origin)


def this_machine() -> dict[str, Any]:
    """Return what decides the layouts that this process chooses."""
    found = settings.info()
    return {key: found[key] for key in ("version", "onednn", "isa", "threads")}


def gather(tensors: Mapping[str, Any]) -> tuple[dict[str, Pending], dict[str, str]]:
    """Describe existing values, and make the later names of one object aliases of the first."""
    if not isinstance(tensors, Mapping):
        raise ArgumentTypeError(f"save: tensors must map names to tensors, not be a {type(tensors).__name__}")
    stored, aliases = {}, {}
    first_names: dict[int, str] = {}
    for name, value in list(tensors.items()):  # the list keeps every id in use
        first = first_names.setdefault(id(value), name)
        if first == name:
            stored[name] = pending_value(name, value)
        else:
            aliases[name] = first
    return stored, aliases


def save(path: files.PathLike, tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> None:
    """Write an artifact. If that fails, a file that was at `path` is left whole.

    Parameters
    ----------
    path
    tensors : mapping of str to Tensor or array
        A Tensor is stored in its layout, with its role and scales. One object under two names is stored once.
    metadata : mapping of str to str, optional
    """
    stored, aliases = gather(tensors)
    write(files.as_path(path), stored, aliases=aliases, metadata={} if metadata is None else metadata)
