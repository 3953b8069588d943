"""Turn checkpoints into artifacts, and back."""

from mkldnn_py.checkpoints.packer import Report, pack
from mkldnn_py.checkpoints.planner import plan
from mkldnn_py.checkpoints.unpacker import unpack

__all__ = ["Report", "pack", "plan", "unpack"]
