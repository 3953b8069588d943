"""ONNX Runtime's names, on `Network`. Import it in place of that package, or call `install` for libraries that do."""

from mkldnn_py.onnxruntime.installing import install
from mkldnn_py.onnxruntime.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from mkldnn_py.onnxruntime.session import CPU, FallbackWarning, InferenceSession

__all__ = [
    "ExecutionMode",
    "FallbackWarning",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
]
__version__ = "1.23.0"  # libraries compare it with numbers of ONNX Runtime's


def get_available_providers() -> list[str]:
    """Return the name of the one provider."""
    return [CPU]


def get_device() -> str:
    """Return "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Accept any level. Nothing is logged."""
