"""Pack weights into oneDNN's blocked layouts, store them, and run them from the stored bytes."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("mkldnn_py.tensor") is None:
    raise ImportError(
        f"{__path__[0]} is the unbuilt source of mkldnn_py. Install it with `pip install .`, then start Python "
        "in another directory, or as `python -P`, so that it does not find this folder first."
    )

from mkldnn_py.artifact import Artifact, load, save
from mkldnn_py.artifact import old_names as _old_names  # noqa: F401
from mkldnn_py.attr import Attr
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine import VERSION as _VERSION
from mkldnn_py.errors import ArtifactError, Error, PlanError, RepackWarning, SourceError, UnsupportedError
from mkldnn_py.quantization import dequantize, quantize
from mkldnn_py.settings import clear_cache, get_num_threads, info, set_cache_capacity, set_num_threads, stats
from mkldnn_py.tensor import Tensor, from_buffer, from_dense, to_dense
from mkldnn_py.tensor import _restore as _restore
from mkldnn_py.values.dtypes import DataType, to_data_type
from mkldnn_py.values.role import Role
from mkldnn_py.values.scales import Quantization

if TYPE_CHECKING:
    from mkldnn_py.checkpoints import pack, plan, unpack
    from mkldnn_py.compiler.compiling import verify
    from mkldnn_py.compiling import compile_network
    from mkldnn_py.layers import Conv, ConvTranspose, Linear
    from mkldnn_py.network import Network
    from mkldnn_py.network.streams import Stream
    from mkldnn_py.weights import (
        mkldnn_reorder_conv2d_weight,
        mkldnn_reorder_conv3d_weight,
        reorder_conv1d_weight,
        reorder_conv2d_weight,
        reorder_conv3d_weight,
        reorder_conv_transpose_weight,
        reorder_linear_weight,
    )

__version__ = _VERSION

# ATen's names
dense_to_mkldnn = from_dense
mkldnn_to_dense = to_dense

__all__ = [
    "Artifact",
    "ArtifactError",
    "Attr",
    "Conv",
    "ConvTranspose",
    "DataType",
    "Error",
    "Linear",
    "MemoryDesc",
    "Network",
    "PlanError",
    "Quantization",
    "RepackWarning",
    "Role",
    "SourceError",
    "Stream",
    "Tensor",
    "UnsupportedError",
    "clear_cache",
    "compile_network",
    "dense_to_mkldnn",
    "dequantize",
    "from_buffer",
    "from_dense",
    "get_num_threads",
    "info",
    "load",
    "mkldnn_reorder_conv2d_weight",
    "mkldnn_reorder_conv3d_weight",
    "mkldnn_to_dense",
    "pack",
    "plan",
    "quantize",
    "reorder_conv1d_weight",
    "reorder_conv2d_weight",
    "reorder_conv3d_weight",
    "reorder_conv_transpose_weight",
    "reorder_linear_weight",
    "save",
    "set_cache_capacity",
    "set_num_threads",
    "stats",
    "to_data_type",
    "to_dense",
    "unpack",
    "verify",
]

# These are loaded on first use. A process that only runs networks needs neither oneDNN nor the readers of checkpoints.
_HOMES = {
    **dict.fromkeys(("pack", "plan", "unpack"), "checkpoints"),
    "compile_network": "compiling",
    "verify": "compiler.compiling",
    **dict.fromkeys(("Conv", "ConvTranspose", "Linear"), "layers"),
    **dict.fromkeys((name for name in __all__ if "reorder" in name), "weights"),
    "Network": "network",
    "Stream": "network.streams",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(f"mkldnn_py.{_HOMES[name]}"), name)
            return globals()[name]
        if name in _HOMES.values():
            return importlib.import_module(f"mkldnn_py.{name}")
        raise AttributeError(f"module 'mkldnn_py' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
