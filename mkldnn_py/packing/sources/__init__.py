"""Open a checkpoint."""

from typing import Any

from mkldnn_py.artifact.files import as_path
from mkldnn_py.errors import SourceError
from mkldnn_py.packing.checkpoint import Checkpoint
from mkldnn_py.packing.sources import hub, safetensors_file


def open_source(source: Any) -> Checkpoint:
    """Open a safetensors file or ``hf://owner/name``."""
    path = as_path(source, "source")
    if path.startswith(hub.SCHEME):
        path = hub.download(path)
    try:
        return safetensors_file.read(path)
    except (ValueError, TypeError) as error:
        raise SourceError(f"{path}: {error}") from None
