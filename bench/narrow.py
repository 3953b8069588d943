"""Whole networks in int8 and bfloat16, beside the inference engines."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial

import networks
import numpy as np
import processes
from harness import Row, race

import mkldnn_py as mk
from mkldnn_py.engine import has_instructions_for

TARGETS = {"ResNet-50": 1.05, "MiniLM, 128 tokens": 1, "MobileNetV2": 1.05}


def write_models(name: str, folder: str) -> None:
    """ONNX Runtime's tools quantize the model, with the weights of 7 bits that they advise without VNNI."""
    import quantizing

    networks.write_model(name, folder)
    source, quantized = f"{folder}/float.onnx", f"{folder}/model.onnx"
    os.rename(quantized, source)
    options = {"per_channel": True, "reduce_range": not has_instructions_for("int8")}
    if name.startswith("MiniLM"):
        quantizing.dynamically(source, quantized, **options)
    else:
        quantizing.statically(source, quantized, [{"x": x[None]} for x in quantizing.crops(8, seed=0)], **options)
    shapes = {key: x.shape for key, x in np.load(f"{folder}/inputs.npz").items()}
    mk.compile_network(quantized, f"{folder}/model.net", input_shapes=shapes)
    mk.compile_network(source, f"{folder}/direct.net", input_shapes=shapes, winograd=False)
    mk.compile_network(source, f"{folder}/bf16.net", input_shapes=shapes, dtype="bf16")


def narrow() -> Iterator[Row]:
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import narrow; narrow.write_models({name!r}, {folder!r})")
            setups = (networks.ours, partial(networks.ours, name="direct.net"), *networks.ENGINES.values())
            own, direct, *others = race([partial(setup, folder) for setup in setups], 31)
            peers, is_resnet = dict(zip(networks.ENGINES, others, strict=True)), name == "ResNet-50"
            yield networks.beside_the_fastest(f"int8 {name}", own, peers, target)
            yield Row(f"int8 {name}", "our f32 without Winograd", own, direct, 1.7 if is_resnet else None)
            if has_instructions_for("bfloat16"):
                os.replace(f"{folder}/float.onnx", f"{folder}/model.onnx")
                times = race(
                    [partial(networks.ours, folder, "bf16.net"), partial(networks.open_vino, folder, "bf16")], 31
                )
                yield Row(f"bf16 {name}", "OpenVINO in bf16", *times, target)
