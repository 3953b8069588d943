"""Every op alone, beside ONNX Runtime. `python ops.py [PATTERN]` lists each case, and the benchmark only the cliffs."""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import networks  # noqa: F401 (which turns telemetry off)
import numpy as np
import onnx
import op_cases
from harness import Row
from onnx import helper, numpy_helper

import mkldnn_py as mk

LEAST_SECONDS, TARGET = 50e-6, 0.5


def write(case: op_cases.Case, path: str) -> dict[str, np.ndarray]:
    """Return the feed. Floats lie between 0 and 1, where most functions are defined."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(case.inputs)]
    feed, constants = {}, []
    for name, x in zip(names, case.inputs, strict=True):
        if isinstance(x, (tuple, op_cases.Fed)):
            feed[name] = op_cases.rng.random(x, np.float32) + (case.op == "Acosh") if isinstance(x, tuple) else x.value
        elif name:
            constants.append(numpy_helper.from_array(np.asarray(x), name))
    results = [f"y{k}" for k in range(case.outputs)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    node, outputs = (
        helper.make_node(case.op, names, results, **case.attributes),
        map(helper.make_empty_tensor_value_info, results),
    )
    graph = helper.make_graph([node], "one", inputs, list(outputs), constants)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21 if case.op == "RoiAlign" else 23)], ir_version=10
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return feed


def best_of(calls: list[Callable[[], object]]) -> list[float]:
    """Both run on one thread and in turns, in one process."""
    times, start = [[] for _ in calls], time.perf_counter()
    while len(times[0]) < 3 or (len(times[0]) < 30 and time.perf_counter() - start < 0.1):
        for call, own in zip(calls, times, strict=True):
            before = time.perf_counter()
            call()
            own.append(time.perf_counter() - before)
    return list(map(min, times))


def measured(pattern: str = "") -> Iterator[Row]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        for case in filter(lambda each: re.search(pattern, str(each)), op_cases.cases()):
            feed = write(case, source := f"{folder}/model.onnx")
            mk.compile_network(source, f"{folder}/model.net")
            engines = mk.Network(f"{folder}/model.net", threads=1), onnxruntime.InferenceSession(source, options)
            for ours, theirs in zip(*[engine.run(None, feed) for engine in engines], strict=True):
                gaps = np.abs(ours.astype(float) - theirs) > 1e-3 * np.abs(theirs.astype(float)).max(initial=0)
                if gaps.mean() > 1e-3:  # ties may fall either way
                    raise RuntimeError(f"{case}: the results differ")
            yield Row(
                str(case), "ONNX Runtime", *best_of([partial(engine.run, None, feed) for engine in engines]), TARGET
            )


def ops() -> Iterator[Row]:
    rows = sorted((row for row in measured() if row.ours > LEAST_SECONDS), key=lambda row: row.ratio)
    yield statistics.median_low([(row.ratio, row) for row in rows])[1]._replace(
        work=f"The median of {len(rows)} single ops"
    )
    yield from (row for k, row in enumerate(rows) if k == 0 or row.ratio < TARGET)


if __name__ == "__main__":
    for each in measured(*sys.argv[1:]):
        print(f"{each.ratio:6.2f}x {each.ours * 1e6:8.0f} us  {each.work}", flush=True)
