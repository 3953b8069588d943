"""Whole networks in f32, beside the inference engines."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import processes
from harness import Row, race

import mkldnn_py as mk

sys.path += [str(processes.BENCH.parent / folder) for folder in ("tests", "tests/network")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TARGETS = dict.fromkeys(
    ("ResNet-18", "ResNet-50", "MobileNetV2", "ViT-B", "MiniLM, 16 tokens", "MiniLM, 128 tokens"), 1 / 1.1
)


def write_model(name: str, folder: str) -> None:
    import shutil
    import warnings

    import real_models

    warnings.simplefilter("ignore")
    source, feed = real_models.write(name, folder)
    if not source.startswith(folder):
        shutil.copy(source, f"{folder}/model.onnx")
    np.savez(f"{folder}/inputs.npz", **feed)
    shapes = {key: x.shape for key, x in feed.items()}
    mk.compile_network(f"{folder}/model.onnx", f"{folder}/model.net", input_shapes=shapes)


def ours(folder: str) -> Callable[[], object]:
    return partial(mk.Network(f"{folder}/model.net"), **np.load(f"{folder}/inputs.npz"))


def onnx_runtime(folder: str) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = mk.get_num_threads()
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    return partial(session.run, None, dict(np.load(f"{folder}/inputs.npz")))


def open_vino(folder: str) -> Callable[[], object]:
    import openvino

    core, feed = openvino.Core(), dict(np.load(f"{folder}/inputs.npz"))
    model = core.read_model(f"{folder}/model.onnx")
    model.reshape({name: list(x.shape) for name, x in feed.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": mk.get_num_threads(),
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, feed, share_inputs=True, share_outputs=True)


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def networks() -> Iterator[Row]:
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import networks; networks.write_model({name!r}, {folder!r})")
            own, *others = race([partial(setup, folder) for setup in (ours, *PEERS.values())], 21)
        for peer, seconds in zip(PEERS, others, strict=True):
            yield Row(name, peer, own, seconds, target if seconds == min(others) else None)
