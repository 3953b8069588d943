"""Turn checkpoints into artifacts and back, and ONNX models into networks."""

from mkldnn_py.packing.compiler import compile_network
from mkldnn_py.packing.network_report import NetworkReport
from mkldnn_py.packing.packer import Report, pack
from mkldnn_py.packing.planner import plan
from mkldnn_py.packing.unpacker import unpack, verify

__all__ = ["NetworkReport", "Report", "compile_network", "pack", "plan", "unpack", "verify"]
