"""`install`: makes libraries that import onnxruntime use our session."""

import sys
import types

from mkldnn_py.onnxruntime import errors, real
from mkldnn_py.onnxruntime.session import InferenceSession


def install() -> None:
    """Replace ``onnxruntime.InferenceSession``, also in the modules that have already imported it.

    Without that package, ``import onnxruntime`` gives this one from now on.
    """
    if (theirs := real.session_class()) is None:
        capi = types.ModuleType("onnxruntime.capi")
        vars(capi).update(__path__=[], onnxruntime_pybind11_state=errors)
        sys.modules["onnxruntime"] = package = sys.modules["mkldnn_py.onnxruntime"]
        sys.modules["onnxruntime.capi"] = vars(package)["capi"] = capi
        sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"] = errors
        return
    real.watch_for_weights()
    for name, module in list(sys.modules.items()):
        is_open = type(module) is types.ModuleType and not name.startswith("onnxruntime.capi.")
        if is_open and vars(module).get("InferenceSession") is theirs:
            vars(module)["InferenceSession"] = InferenceSession
