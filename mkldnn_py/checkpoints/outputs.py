"""Keep an output from replacing a file that its job reads."""

import os
from collections.abc import Iterable

from mkldnn_py.artifact import files
from mkldnn_py.checkpoints.checkpoint import Checkpoint
from mkldnn_py.errors import ArgumentError


def protect(output: str, inputs: Iterable[str]) -> None:
    """Refuse an `output` that is one of the files `inputs`."""
    if (path := files.same_file(output, inputs)) is not None:
        raise ArgumentError(f"{output}: that would replace {path}, which is being read; choose another output")


def protect_source(output: str, source: Checkpoint, losses: Iterable[str]) -> None:
    """Let `output` be the source only if that is a single file, and the result lacks nothing of it."""
    if len(source.files) > 1:
        protect(output, source.files)
    if not files.same_file(output, source.files):
        return
    if (loss := next(iter(losses), None)) is not None:
        raise ArgumentError(f"{output}: replacing the source would lose {loss}; choose another output")
    if "blobs" in os.path.realpath(output).split("/")[-3:-1]:
        raise ArgumentError(f"{output}: it is in the hub's cache, where other models share it; choose another output")
