"""Turn an artifact back into plain safetensors, or compare it with its source."""

from typing import Any

from mkldnn_py.artifact import container, files, load
from mkldnn_py.errors import ArtifactError
from mkldnn_py.packing.sources import artifact_file, open_source


def unpack(artifact: files.PathLike, output: files.PathLike) -> None:
    """Write an artifact as plain safetensors, with the names, shapes, types and metadata of its source."""
    checkpoint = artifact_file.read(load(artifact))
    members = checkpoint.members
    order = sorted(members, key=lambda name: -members[name].dtype.itemsize)
    entries = container.arrange((name, container.Entry(members[name].dtype, members[name].shape)) for name in order)
    header = container.encode_header(entries, checkpoint.metadata)
    with files.replacing(files.as_path(output, "output")) as file:
        files.write_at(file, header, 0)
        for name, entry in entries.items():
            files.write_at(file, container.entry_bytes(members[name].read(), entry), len(header) + entry.start)


def verify(artifact: files.PathLike, against: Any = None) -> int:
    """Check every checksum of an artifact, and every value `against` its source. Return the number of tensors."""
    opened = load(artifact)
    opened.verify()
    if against is not None:
        ours, theirs = artifact_file.read(opened).members, open_source(against).members
        for name in {**ours, **theirs}:
            if name not in ours or name not in theirs or ours[name][:2] != theirs[name][:2]:
                raise ArtifactError(f"{opened.path}: tensor {name!r} is not in both with one shape and type")
            if ours[name].read().tobytes() != theirs[name].read().tobytes():
                raise ArtifactError(f"{opened.path}: tensor {name!r} differs from the source")
    return len(opened)
