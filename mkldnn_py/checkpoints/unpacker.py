"""Turn an artifact back into plain safetensors, or compare it with its source."""

from typing import Any

import numpy as np

from mkldnn_py.artifact import Artifact, container, files, load
from mkldnn_py.checkpoints import outputs
from mkldnn_py.checkpoints.checkpoint import Member
from mkldnn_py.checkpoints.packer import oriented
from mkldnn_py.checkpoints.sources import artifact_file, open_source
from mkldnn_py.errors import ArgumentError
from mkldnn_py.quantization import quantize_array
from mkldnn_py.values.casts import cast
from mkldnn_py.values.dtypes import Array, DataType


def unpack(artifact: files.PathLike, output: files.PathLike) -> None:
    """Write an artifact as plain safetensors, with the names, shapes, types and metadata of its source.

    `output` may be the artifact's own path, unless it holds a converted model.
    """
    checkpoint, output = artifact_file.read(load(artifact)), files.as_path(output, "output")
    outputs.protect_source(output, checkpoint, (f"its {name} model" for name in checkpoint.extensions))
    members = checkpoint.members
    order = sorted(members, key=lambda name: -members[name].dtype.itemsize)
    entries = container.arrange((name, members[name].entry(name)) for name in order)
    header = container.encode_header(entries, checkpoint.metadata)
    with files.replacing(output) as file:
        files.write_at(file, header, 0)
        for name, entry in entries.items():
            files.write_at(file, container.entry_bytes(members[name].read(), entry), len(header) + entry.start)
        checkpoint.confirm()


def difference(artifact: Artifact, against: Any) -> str | None:
    """Say how an artifact first differs from a source, if it does."""
    source = open_source(against)
    ours, theirs = artifact_file.read(artifact).members, source.members
    for name, cause in source.lost.items():
        return f"the source's {name!r} is missing from the artifact: {cause}"
    for name in {**ours, **theirs}:
        if fault := _difference(name, ours.get(name), theirs.get(name)):
            source.confirm()
            return f"tensor {name!r} {fault}"
    return None


def _difference(name: str, ours: Member | None, theirs: Member | None) -> str | None:
    if ours is None or theirs is None:
        return "is missing from the artifact" if ours is None else "is not in the source"
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"is {ours.shape} {ours.dtype}, but the source has {theirs.shape} {theirs.dtype}"
    if ours.foreign != theirs.foreign:
        return "has another type or shape in the source"
    expected = theirs.read()
    count = _count_differences(ours.read(), expected)
    if count and ours.stored is not None:
        known, origin, load_tensor = ours.stored
        data_type, values = known.desc.data_type, oriented(theirs.exact_values(), known.shape, origin.swapped)
        try:
            if known.quantization is None:
                values = cast(values, data_type, name)
            else:
                scale, zero_point, axis = known.quantization
                # In 32 bits, so that saturation cannot hide a difference.
                values = quantize_array(name, values, scale, zero_point, DataType.s32, axis, False)[0]
            count = _count_differences(load_tensor().to_dense(values.dtype), values)
        except ArgumentError:  # NaN, which no integer matches
            pass
    return f"differs from the source in {count:,} of {expected.size:,} values" if count else None


def _count_differences(actual: Array, expected: Array) -> int:
    bits = f"u{actual.itemsize}"
    return int(np.count_nonzero(actual.view(bits) != expected.astype(actual.dtype, copy=False).view(bits)))
