"""Whole networks in f32, beside the inference engines."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import processes
from harness import Row, race

import mkldnn_py as mk

sys.path += [str(processes.BENCH.parent / folder) for folder in ("tests", "tests/network")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TARGETS = {
    "VGG-16's convolutions": 1.6,
    "U-Net, 256x256": 1.6,
    "ResNet-18, free size": 1.5,
    "ResNet-50": 1.35,
    "ResNet-50, batch 8": 1.35,
    "MobileNetV2": 1.2,
    "EfficientNet-B0": 1.2,
    "PP-OCR's detector": 1.15,
    "PP-OCR's recognizer": 1.15,
    "ConvNeXt-T": 1,
    "ViT-B": 1.15,
    "MiniLM, 16 tokens": 1,
    "MiniLM, 128 tokens": 1,
    "Reranker, 16 pairs of half the longest length": 1.8,
    "Whisper tiny's encoder": 1.15,
}


def write_model(name: str, folder: str) -> None:
    import shutil
    import warnings

    import real_models

    warnings.simplefilter("ignore")
    source, feed = real_models.write(name, folder)
    if not source.startswith(folder):
        shutil.copy(source, f"{folder}/model.onnx")
    np.savez(f"{folder}/inputs.npz", **feed)
    mk.compile_network(f"{folder}/model.onnx", f"{folder}/model.net")


def ours(folder: str, name: str = "model.net") -> Callable[[], object]:
    return partial(mk.Network(f"{folder}/{name}"), **np.load(f"{folder}/inputs.npz"))


def onnx_runtime_session(folder: str) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = mk.get_num_threads()
    return onnxruntime.InferenceSession(f"{folder}/model.onnx", options)


def onnx_runtime(folder: str) -> Callable[[], object]:
    return partial(onnx_runtime_session(folder).run, None, dict(np.load(f"{folder}/inputs.npz")))


def open_vino_request(folder: str, precision: str, fixed_to: dict[str, np.ndarray] | None = None) -> Any:
    import openvino

    core = openvino.Core()
    model = core.read_model(f"{folder}/model.onnx")
    if fixed_to:
        model.reshape({name: list(x.shape) for name, x in fixed_to.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": mk.get_num_threads(),
    }
    return core.compile_model(model, "CPU", settings).create_infer_request()


def open_vino(folder: str, precision: str = "f32") -> Callable[[], object]:
    feed = dict(np.load(f"{folder}/inputs.npz"))
    return partial(open_vino_request(folder, precision, feed).infer, feed, share_inputs=True, share_outputs=True)


ENGINES = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def ncnn_engine(folder: str) -> Callable[[], object]:
    import ncnn

    net, [x] = ncnn.Net(), np.load(f"{folder}/inputs.npz").values()
    net.opt.num_threads = mk.get_num_threads()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    net.load_param(f"{folder}/model.ncnn.param")
    net.load_model(f"{folder}/model.ncnn.bin")

    def one(sample: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(sample))
            return np.array(extractor.extract("out0")[1])

    return lambda: [one(sample) for sample in x]  # it has no batch axis


def convert_for_ncnn(folder: str) -> None:
    """Raise unless ncnn's converter takes the model, and the result is right."""
    [x] = np.load(f"{folder}/inputs.npz").values()
    converter = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    command = [converter, "model.onnx", f"inputshape={[1, *x.shape[1:]]}".replace(" ", ""), "fp16=0"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    theirs, expected = np.array(ncnn_engine(folder)()), ours(folder)()
    np.testing.assert_allclose(theirs.reshape(expected.shape), expected, 0, 1e-2 * abs(expected).max())


def ncnn_runs(folder: str) -> bool:
    code = f"{processes.PRELUDE}import networks; networks.convert_for_ncnn({folder!r})"
    return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, check=False).returncode == 0


def beside_the_fastest(work: str, own: float, others: dict[str, float], target: float | None) -> Row:
    (peer, seconds), *slower = sorted(others.items(), key=lambda item: item[1])
    beaten = ", ".join(f"{other} {time / own:.2f}x" for other, time in slower)
    return Row(work, f"{peer} ({beaten})", own, seconds, target, engines=tuple(others.items()))


def beside_all(name: str, folder: str, target: float) -> Row:
    peers = ENGINES | ({"ncnn": ncnn_engine} if ncnn_runs(folder) else {})
    own, *others = race([partial(setup, folder) for setup in (ours, *peers.values())])
    return beside_the_fastest(name, own, dict(zip(peers, others, strict=True)), target)


def networks() -> Iterator[Row]:
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import networks; networks.write_model({name!r}, {folder!r})")
            yield beside_all(name, folder, target)
