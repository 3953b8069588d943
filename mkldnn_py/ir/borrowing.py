"""Tensors that a network reads from the file of another beside it, as an encoder does its decoder's embedding."""

import os
from collections.abc import Mapping
from typing import Any

from mkldnn_py.artifact.reader import Artifact, in_place, parts
from mkldnn_py.errors import ArgumentError, ArtifactError
from mkldnn_py.ir import stored_ports
from mkldnn_py.values.arguments import field
from mkldnn_py.values.record import BORROWED


def to_json(lender: Artifact, names: Mapping[str, str]) -> dict[str, Any]:
    """Return the extension for tensors that the lender has under other names."""
    items = parts(lender)[1].items
    return {
        "file": os.path.basename(lender.path),
        "tensors": {own: items[name].checksum for own, name in names.items()},
    }


def borrowed_by(artifact: Artifact) -> dict[str, tuple[Artifact, str]]:
    """Return the file that holds each such tensor, and its name there. Its bytes are checked."""
    if BORROWED not in parts(artifact)[1].requires:
        return {}
    with stored_ports.reading(artifact, BORROWED) as data:
        file, checksums = (
            field(data, "file", str),
            {own: str(each) for own, each in field(data, "tensors", dict).items()},
        )
        if file != os.path.basename(file):
            raise ArgumentError(f"the file {file!r} that it names is not in its folder")
    path = os.path.join(os.path.dirname(artifact.path), file)
    need = f"{artifact.path}: it shares weights with the {file!r} that was compiled with it, and needs that beside it"
    if not os.path.exists(path):
        raise ArtifactError(need)
    lender = Artifact(path)
    names = {item.checksum: name for name, item in parts(lender)[1].items.items()}
    if not names.keys() >= set(checksums.values()):
        raise ArtifactError(f"{need}; this one holds others")
    for checksum in checksums.values():
        in_place(lender, names[checksum])
    return {own: (lender, names[checksum]) for own, checksum in checksums.items()}
