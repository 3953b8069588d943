"""Starting and serving ResNet-50 as examples/resnet.py does, beside ONNX Runtime."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import processes
from harness import Row, in_turns, race

_INPUT = "import numpy as np; x = np.ones((1, 3, 224, 224), np.float32)\n"
OURS = _INPUT + "import resnet; model = resnet.ResNet50('{folder}/ours'); call = lambda: model(x); call()"
THEIRS = (
    _INPUT
    + """import onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
options.intra_op_num_threads = {threads}
session = ort.InferenceSession('{folder}/optimized.onnx', options)
call = lambda: session.run(None, dict(x=x)); call()"""
)


def write_models(folder: str) -> None:
    import warnings

    import onnxruntime as ort
    import resnet
    import resnet50
    import torch

    warnings.simplefilter("ignore")
    model = resnet50.pretrained()
    resnet.pack({name: value.numpy() for name, value in model.state_dict().items()}, f"{folder}/ours")
    torch.onnx.export(model, (torch.ones(1, 3, 224, 224),), f"{folder}/model.onnx", input_names=["x"], dynamo=False)
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = f"{folder}/optimized.onnx", 3
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    ort.InferenceSession(f"{folder}/model.onnx", options)


def from_code(code: str) -> Callable[[], object]:
    names: dict[str, Callable[[], object]] = {}
    exec(processes.PRELUDE + code, names)
    return names["call"]


def serving() -> Iterator[Row]:
    import mkldnn_py as mk

    extra = in_turns([partial(processes.seconds_inside, "import numpy", "__import__('mkldnn_py')")], 11)
    yield Row("`import mkldnn_py`, after NumPy", "a budget of 40 ms", *extra, 0.04, 1)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        processes.seconds_to_finish(f"import serving; serving.write_models({folder!r})")
        codes = [code.format(folder=folder, threads=mk.get_num_threads()) for code in (OURS, THEIRS)]
        starts = in_turns([partial(processes.seconds_to_finish, code) for code in codes], 11)
        yield Row("ResNet-50: process start to first result", "ONNX Runtime, pre-packed", *starts, 1)
        yield Row("Its steady latency", "the same", *race([partial(from_code, code) for code in codes], 31), 1)
        yield Row("Private memory of 3 workers", "the same", *map(processes.private_megabytes, codes), 1, "MB")
