"""Turn checkpoints into artifacts, and back."""

from mkldnn_py.packing.packer import Report, pack
from mkldnn_py.packing.planner import plan
from mkldnn_py.packing.unpacker import unpack, verify

__all__ = ["Report", "pack", "plan", "unpack", "verify"]
