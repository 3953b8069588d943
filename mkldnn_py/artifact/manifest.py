"""The ``mkldnn_py`` entry of the metadata, which says what the container's entries mean."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.artifact import container, strict_json
from mkldnn_py.artifact.container import Container, Entry
from mkldnn_py.errors import ArgumentError
from mkldnn_py.tensor import parse_record
from mkldnn_py.values import record
from mkldnn_py.values.arguments import field, integers
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.record import Record

KEY = "mkldnn_py"
NO_CHECKSUM = "0" * 16


class Origin(NamedTuple):
    """How a packed tensor looked in its checkpoint, which is how `unpack` gives it back."""

    dtype: np.dtype[Any]
    shape: Shape
    swapped: bool = False  # a linear weight that was stored (in, out)


class Item(NamedTuple):
    """What the manifest says of one entry. An ordinary array has no `record` or `origin`."""

    checksum: str
    record: Record | None = None
    origin: Origin | None = None

    def to_json(self) -> dict[str, Any]:
        if self.record is None or self.origin is None:
            return {"checksum": self.checksum}
        return {
            **self.record.to_json(),
            "source_dtype": container.code_of(self.origin.dtype),
            "source_shape": self.origin.shape,
            "source_swapped": self.origin.swapped,
            "checksum": self.checksum,
        }


class Manifest(NamedTuple):
    """Everything that an artifact knows beyond plain safetensors."""

    packed_by: dict[str, Any]
    items: dict[str, Item]
    aliases: dict[str, str]
    extensions: dict[str, Any]
    requires: tuple[str, ...] = ()  # the extensions that a reader must not ignore
    data_checksum: str | None = None  # of all entries at once; release 0.1 wrote none
    header_checksum: str = NO_CHECKSUM  # which covers every other, and so tells one file from another


def packed_entry(known: Record) -> Entry:
    """Return the entry that holds a Tensor."""
    return Entry(np.dtype(np.uint8), (container.aligned(known.desc.nbytes),))


def encode(manifest: Manifest, entries: Mapping[str, Entry], metadata: Mapping[str, str], size: int | None) -> bytes:
    """Return the whole header with its checksum, which comes first so that no name can be mistaken for it."""
    text = strict_json.dumps(
        {
            "header_checksum": NO_CHECKSUM,
            "data_checksum": manifest.data_checksum,
            "format": record.FORMAT,
            "requires": manifest.requires,
            "packed_by": manifest.packed_by,
            "aliases": manifest.aliases,
            "extensions": manifest.extensions,
            "tensors": {name: item.to_json() for name, item in manifest.items.items()},
        }
    )
    strict_json.check_structure(text.encode())
    header = container.encode_header(entries, {KEY: text, **metadata}, size)
    return header.replace(NO_CHECKSUM.encode(), record.checksum(header).encode(), 1)


def decode(file: Container) -> Manifest:
    """Check the header of `file` and return its manifest."""
    if KEY not in file.metadata:
        raise ArgumentError("it is plain safetensors, not an artifact; make one with `mkldnn-py pack`")
    data = strict_json.loads(file.metadata[KEY])
    record.check_format(data, (record.NETWORK, record.CONDITIONS, record.PROGRAM, record.STAGES, record.BORROWED))
    digits = _checksum(data, "header_checksum")
    if record.checksum(file.header.replace(digits.encode(), NO_CHECKSUM.encode(), 1)) != digits:
        raise ArgumentError(
            "its header does not match its checksum: it is damaged, or another tool has edited or re-saved it; "
            "to change the metadata, give it to mkldnn_py.save with the tensors of the original"
        )
    tensors, aliases = field(data, "tensors", dict), field(data, "aliases", dict)
    container.check_count(len(tensors) + len(aliases))
    if strays := tensors.keys() ^ file.entries.keys():
        raise ArgumentError(f"tensor {min(strays)!r} is in only one of the header's two lists")
    for name, target in aliases.items():
        container.check_text(name, "an alias")
        if name in tensors or not isinstance(target, str) or target not in tensors:
            raise ArgumentError(f"the alias {name!r} must be a new name for a stored tensor")
    items = {}
    for name, value in tensors.items():
        try:
            items[name] = _decode_item(value, file.entries[name])
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"tensor {name!r}: {error}") from None
    extensions = field(data, "extensions", dict)
    whole = _checksum(data, "data_checksum") if "data_checksum" in data else None
    return Manifest(field(data, "packed_by", dict), items, aliases, extensions, tuple(data["requires"]), whole, digits)


def _checksum(data: object, name: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", digits := field(data, name, str)):
        raise ArgumentError(f"the field {name!r} must be 16 hex digits")
    return digits


def _decode_item(data: Any, entry: Entry) -> Item:
    digits = _checksum(data, "checksum")
    if "desc" not in data:
        return Item(digits)
    known = parse_record(data, entry.nbytes)
    if entry._replace(start=0) != packed_entry(known):
        raise ArgumentError(f"its entry must be {container.aligned(known.desc.nbytes)} bytes of U8")
    dtype = container.dtype_of(field(data, "source_dtype", str))
    shape = integers(field(data, "source_shape", list), "source_shape", "record")
    swapped = field(data, "source_swapped", bool)
    squashed = (shape[0] * shape[1], *shape[2:]) if len(shape) == 5 and 0 not in shape else shape
    if known.shape not in ((shape[::-1],) if swapped else (shape, squashed)):
        raise ArgumentError("its source shape does not fit it")
    return Item(digits, known, Origin(dtype, shape, swapped))
