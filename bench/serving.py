"""Starting and serving a compiled ResNet-50, beside ONNX Runtime."""

import tempfile
from collections.abc import Iterator
from functools import partial

import networks
import processes
from harness import Row, in_turns

_INPUT = "import numpy as np; x = np.ones((1, 3, 224, 224), np.float32)\n"
OURS = _INPUT + "import mkldnn_py as mk; network = mk.Network('{folder}/model.net'); network(x)"
THEIRS = (
    _INPUT
    + """import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
options.intra_op_num_threads = {threads}
session = ort.InferenceSession('{folder}/optimized.onnx', options)
session.run(None, dict(x=x))"""
)


def write_models(folder: str) -> None:
    import onnxruntime as ort

    networks.write_model("ResNet-50", folder)
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = f"{folder}/optimized.onnx", 3
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    ort.InferenceSession(f"{folder}/model.onnx", options)


def serving() -> Iterator[Row]:
    import mkldnn_py as mk

    extra = in_turns([partial(processes.seconds_inside, "import numpy", "__import__('mkldnn_py')")], 11)
    yield Row("`import mkldnn_py`, after NumPy", "a budget of 40 ms", *extra, 0.04, 1)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        processes.seconds_to_finish(f"import serving; serving.write_models({folder!r})")
        codes = [code.format(folder=folder, threads=mk.get_num_threads()) for code in (OURS, THEIRS)]
        starts = in_turns([partial(processes.seconds_to_finish, code) for code in codes], 11)
        yield Row("ResNet-50: process start to first result", "ONNX Runtime, pre-packed", *starts, 1.25)
        own, theirs, bare = map(processes.private_megabytes, [*codes, _INPUT])
        yield Row("Private memory of 3 workers", "the same", own, theirs, 1, "MB")
        yield Row("That of one, beyond Python and NumPy", "a budget of 25 MB", (own - bare) / 3, 25, 1, "MB")
