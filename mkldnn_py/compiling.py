"""`compile_network`, for a source of any kind."""

import functools
from typing import Any

from mkldnn_py.artifact.files import PathLike
from mkldnn_py.compiler import compiling as compiler
from mkldnn_py.compiler.network_report import NetworkReport
from mkldnn_py.errors import NoGraphError, import_extra


@functools.wraps(compiler.compile_network)
def compile_network(source: Any, output: PathLike, **options: Any) -> NetworkReport:
    try:
        return compiler.compile_network(source, output, **options)
    except NoGraphError:
        for module in ("torch", "onnxscript"):
            import_extra(module, "pretrained", f"compiling the PyTorch checkpoint in {source}")
    from mkldnn_py.torch.exporting import export, pretrained

    model, cropped = pretrained.load(source)
    return export(model, None, output, **{**options, "input_shapes": options.get("input_shapes") or cropped})
