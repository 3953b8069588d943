"""Files of speech, and one that ONNX Runtime optimised, through a session of ours and of its own."""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import processes
import traffic
from harness import Row, in_turns, race
from traffic import Feed

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 123, 54, 46, 3, 16, 50, 157, 43, 135, 16, 69, 123, 16, 52, 63, 6]
OURS, THEIRS = "mkldnn_py.onnxruntime", "onnxruntime"
START = """
import os, pickle, time
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
feed = pickle.load(open("{folder}/calls.pickle", "rb"))[0]
from {package} import InferenceSession
start = time.perf_counter()
session = InferenceSession("{folder}/model.onnx")
ready = time.perf_counter()
session.run(None, feed)
print(ready - start, time.perf_counter() - start)
"""


def downloaded(repository: str, file: str, path: str) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, file), path)


def sound(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, 0.1, shape).astype("f4")


def silero(file: str, path: str) -> None:
    shutil.copy(Path(importlib.util.find_spec("silero_vad").origin).with_name("data") / file, path)


def silero_streaming(path: str) -> list[Feed]:
    silero("silero_vad.onnx", path)
    return [{"input": chunk, "state": sound(2, 1, 128), "sr": np.array(16000)} for chunk in sound(20, 1, 576)]


def silero_whole(path: str) -> list[Feed]:
    silero("silero_vad_16k_sequence.onnx", path)
    state = {"h": sound(1, 1, 128), "c": sound(1, 1, 128)}
    return [{"input": sound(chunks, 576)} | state for chunks in (100, 312, 937)]


def piper(path: str) -> list[Feed]:
    downloaded("rhasspy/piper-voices", PIPER, path)
    rng, no_noise = np.random.default_rng(0), np.array([0, 1, 0], "f4")
    return [
        {"input": rng.integers(1, 130, (1, n)), "input_lengths": np.array([n]), "scales": no_noise}
        for n in (31, 75, 120)
    ]


def kokoro(path: str) -> list[Feed]:
    downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", path)
    return [
        {"input_ids": np.array([[0, *PHONEMES[:n], 0]]), "style": sound(1, 256), "speed": np.ones(1, "f4")}
        for n in (12, len(PHONEMES))
    ]


def optimized_minilm(path: str) -> list[Feed]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.transformers import optimizer

    feeds = traffic.minilm("model", False, path)
    optimizer.optimize_model(path, "bert", 12, 384).save_model_to_file(path)
    types = {each.name: each.type for each in session(THEIRS, os.path.dirname(path)).get_inputs()}
    return [{name: x.astype(types[name][len("tensor(") : -1]) for name, x in feed.items()} for feed in feeds]


WORK: dict[str, Callable[[str], list[Feed]]] = {
    "Silero's detector, a chunk of 32 ms": silero_streaming,
    "Silero's detector, 3 to 30 s at once": silero_whole,
    "Piper, a sentence": piper,
    "Kokoro, a sentence": kokoro,
    "MiniLM after ONNX Runtime's optimizer, one text": optimized_minilm,
}


def write_model(name: str, folder: str) -> None:
    Path(f"{folder}/calls.pickle").write_bytes(pickle.dumps(WORK[name](f"{folder}/model.onnx")))


def session(package: str, folder: str) -> object:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module(package).InferenceSession(f"{folder}/model.onnx")


def runner(package: str, folder: str) -> Callable[[Feed], object]:
    opened = session(package, folder)
    opened.run(None, traffic.calls_in(folder)[0])
    assert package != OURS or opened.network is not None, "it fell back"
    return partial(opened.run, None)


def start_seconds(package: str, folder: str, index: int) -> float:
    """From the call of the class in a new process: until it returns (0), or until the first result (1)."""
    code = START.format(package=package, folder=folder)
    return float(subprocess.check_output([sys.executable, "-P", "-c", code]).split()[index])


def rows_for(name: str, folder: str) -> Iterator[Row]:
    os.environ["MKLDNN_PY_CACHE"] = os.path.abspath(folder)
    rounds = [partial(traffic.one_round, partial(runner, package), folder, False) for package in (OURS, THEIRS)]
    times = [seconds / len(traffic.calls_in(folder)) for seconds in race(rounds, 5)]
    yield Row(name, "ONNX Runtime", *times, 1.1)
    for index, (work, target) in enumerate([("Its session is ready", 3), ("Its first result", None)]):
        starts = [partial(start_seconds, package, folder, index) for package in (OURS, THEIRS)]
        yield Row(work, "ONNX Runtime", *in_turns(starts, 3), target)


def real_files() -> Iterator[Row]:
    for name in WORK:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            processes.seconds_to_finish(f"import real_files; real_files.write_model({name!r}, {folder!r})")
            yield from rows_for(name, folder)
