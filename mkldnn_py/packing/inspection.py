"""Describe an artifact from its header."""

import math
from typing import Any

from mkldnn_py.artifact.reader import Artifact, parts


def describe(artifact: Artifact) -> dict[str, Any]:
    """Return what packed `artifact` and a row for each of its tensors, as JSON."""
    file, contents = parts(artifact)
    rows = {}
    for name in artifact:
        stored = contents.aliases.get(name, name)
        entry, known = file.entries[stored], contents.items[stored].record
        row = {"shape": entry.shape, "dtype": entry.dtype.name, "nbytes": entry.nbytes, "layout": None}
        if known is not None:
            desc = known.desc
            row = {
                "shape": known.shape,
                "dtype": desc.data_type.to_numpy().name,
                "nbytes": desc.nbytes,
                "layout": desc.layout,
                "padding": math.prod(desc.padded_shape) / desc.size - 1 if desc.size else 0.0,
                "role": known.role and known.role.to_json(),
            }
        rows[name] = {**row, "alias_of": stored if stored != name else None}
    return {"packed_by": dict(artifact.packed_by), "metadata": dict(artifact.metadata), "tensors": rows}
