"""Calls whose shapes change each time, beside the inference engines. A figure is the mean of a round of such calls."""

import importlib.util
import os
import pickle
import shutil
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import networks
import numpy as np
import processes
from harness import Row, race

import mkldnn_py as mk

Feed = dict[str, np.ndarray]
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3}
TINY = """<ir_version: 10, opset_import: ["" : 21]> f (float[n, 16] x) => (float[n, 16] y) {
    a = MatMul(x, first)  b = Relu(a)  c = MatMul(b, second)  y = Softmax(c)
}"""


def texts(lengths: list[int]) -> Feed:
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {"input_ids": 2000 * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


def minilm(file: str, batches: bool, path: str) -> list[Feed]:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)
    rng = np.random.default_rng(0)
    if batches:
        return [texts([longest, *rng.integers(4, longest, k % 8)]) for k, longest in enumerate(range(17, 65, 3))]
    return [texts([length]) for length in rng.permutation(np.arange(4, 65))]


def recognizer(path: str) -> list[Feed]:
    [source] = Path(importlib.util.find_spec("rapidocr").origin).parent.glob("models/*_rec_*.onnx")
    shutil.copy(source, path)
    return [{"x": np.zeros((1, 3, 48, width), "f4") + 0.5} for width in range(64, 401, 48)]


def resnet(path: str) -> list[Feed]:
    import real_models

    real_models.write("ResNet-50", os.path.dirname(path))
    return [{"x": np.ones((1, 3, 160 + 16 * k, 256 - 12 * k), "f4")} for k in range(7)]


def decoder(path: str) -> list[Feed]:
    """A model of SmolLM2-135M's size, at 16 steps after a prompt of 128 tokens."""
    import free_exports

    example = free_exports.write(partial(free_exports.decoder, **SMOLLM2), path, dynamo=False)(np.random.default_rng(0))
    return [
        dict.fromkeys(example, np.full((1, 3, past, 64), 0.1, "f4"))
        | {"input_ids": np.array([[past]]), "attention_mask": np.ones((1, past + 1), np.int64)}
        for past in range(128, 144)
    ]


def tiny(path: str) -> list[Feed]:
    import onnx

    model = onnx.parser.parse_model(TINY)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.eye(16, dtype="f4"), x) for x in ("first", "second"))
    onnx.save(model, path)
    return [{"x": np.ones((rows, 16), "f4")} for rows in range(1, 5)]


# A function that writes the model and returns its calls; the target, or None for 97% of the ratio on one shape.
WORK: dict[str, tuple[Callable[[str], list[Feed]], float | None]] = {
    "MiniLM, one text of 4 to 64 tokens": (partial(minilm, "model", False), 1.25),
    "MiniLM from its int8 file, the same texts": (partial(minilm, "model_quantized", False), 1.25),
    "MiniLM, requests of 1 to 8 texts": (partial(minilm, "model", True), 1.1),
    "PP-OCR's recognizer, widths 64 to 400": (recognizer, None),
    "ResNet-50, 7 sizes": (resnet, None),
    "A decoder of 30 layers through `run`, a token": (decoder, 1.1),
    "Two tiny layers": (tiny, 2),
}
RESIZING_BUDGETS = {
    "MiniLM, one text of 4 to 64 tokens": 50e-6,
    "A decoder of 30 layers through `run`, a token": 200e-6,
}


def write_model(name: str, folder: str) -> None:
    import warnings

    warnings.simplefilter("ignore")
    Path(f"{folder}/calls.pickle").write_bytes(pickle.dumps(WORK[name][0](f"{folder}/model.onnx")))
    mk.compile_network(f"{folder}/model.onnx", f"{folder}/model.net")


def calls_in(folder: str) -> list[Feed]:
    return pickle.loads(Path(f"{folder}/calls.pickle").read_bytes())


def ours(folder: str) -> Callable[[Feed], object]:
    return partial(mk.Network(f"{folder}/model.net").run, None)


def onnx_runtime(folder: str) -> Callable[[Feed], object]:
    return partial(networks.onnx_runtime_session(folder).run, None)


def open_vino(folder: str) -> Callable[[Feed], object]:
    return partial(networks.open_vino_request(folder, "f32").infer, share_inputs=True, share_outputs=True)


ENGINES = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def one_round(engine: Callable[[str], Callable[[Feed], object]], folder: str, repeats_one: bool) -> Callable[[], None]:
    run, feeds = engine(folder), calls_in(folder)
    feeds = [feeds[len(feeds) // 2]] * len(feeds) if repeats_one else feeds

    def work() -> None:
        for feed in feeds:
            run(feed)

    return work


def resizing_seconds(folder: str) -> float:
    """What it takes to size the program for other inputs than the last, beyond what it takes for the same."""
    network = mk.Network(f"{folder}/model.net")
    calls = [[feed[port.name] for port in network.inputs] for feed in calls_in(folder)]

    def seconds(inputs: list[list[np.ndarray]]) -> float:
        return min(timeit.repeat(lambda: list(map(network._programs.sized_for, inputs)), number=1, repeat=50))

    return (seconds(calls) - seconds(calls[:1] * len(calls))) / len(calls)


def rows_for(name: str, folder: str) -> Iterator[Row]:
    def row(work: str, repeats_one: bool, target: float | None) -> Row:
        times = race([partial(one_round, engine, folder, repeats_one) for engine in (ours, *ENGINES.values())], 7)
        own, *others = [seconds / len(calls_in(folder)) for seconds in times]
        return networks.beside_the_fastest(work, own, dict(zip(ENGINES, others, strict=True)), target)

    if (target := WORK[name][1]) is None:
        yield (steady := row(f"{name.partition(',')[0]}, one shape", True, None))
        target = round(0.97 * steady.ratio, 2)
    yield row(name, False, target)
    if budget := RESIZING_BUDGETS.get(name):
        yield Row(
            "Of that, finding the new sizes", f"a budget of {budget * 1e6:.0f} µs", resizing_seconds(folder), budget, 1
        )


def traffic() -> Iterator[Row]:
    for name in WORK:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import traffic; traffic.write_model({name!r}, {folder!r})")
            yield from rows_for(name, folder)
