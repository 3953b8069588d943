"""Pack a checkpoint into an artifact."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from mkldnn_py.artifact import container, files, manifest, writer
from mkldnn_py.artifact.writer import Pending
from mkldnn_py.dtypes import FLOATS, to_data_type
from mkldnn_py.kernels import weight_layout
from mkldnn_py.packing.checkpoint import Member
from mkldnn_py.packing.sources import open_source
from mkldnn_py.record import Record, make_role
from mkldnn_py.tensor import lay_out

Progress = Callable[[int, int], None]


class Report(NamedTuple):
    """What `pack` did."""

    packed: list[str]


def pack(source: Any, output: files.PathLike, *, progress: Progress | None = None) -> Report:
    """Write a checkpoint as an artifact, with its 4-D and 5-D float weights in the general layout."""
    checkpoint = open_source(source)
    tensors = {name: _pending(name, member) for name, member in checkpoint.members.items()}
    total, done = sum(tensor.entry.nbytes for tensor in tensors.values()), 0

    def make(tensor: Pending) -> Any:
        nonlocal done
        done += tensor.entry.nbytes
        if progress:
            progress(done, total)
        return tensor.make()

    watched = {name: tensor._replace(make=functools.partial(make, tensor)) for name, tensor in tensors.items()}
    writer.write(files.as_path(output, "output"), watched, aliases={}, metadata=checkpoint.metadata)
    return Report([name for name, tensor in tensors.items() if tensor.record])


def _pending(name: str, member: Member) -> Pending:
    shape, data_type = member.shape, to_data_type(member.dtype)
    if len(shape) not in (4, 5) or 0 in shape or data_type not in FLOATS:
        return Pending(container.plain_entry(name, member.dtype, shape), member.read)
    role = make_role(name, "conv", shape, origin="guessed", groups=shape[0] if shape[1] == 1 else 1)
    desc = weight_layout(name, role, shape, data_type)
    known = Record(shape, desc, role.groups, False, role)
    origin = manifest.Origin(member.dtype, shape)
    return Pending(manifest.packed_entry(known), lambda: lay_out(member.read(), *known[1:]), known, origin)
