"""The file format: safetensors whose packed entries are described in its metadata. See docs/format.md."""

from mkldnn_py.artifact.reader import Artifact, load
from mkldnn_py.artifact.writer import save

__all__ = ["Artifact", "load", "save"]
