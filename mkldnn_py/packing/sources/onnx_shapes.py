"""The shapes of an ONNX model's values.

A few nodes can keep onnx's inference busy for hours, or fill the memory, and nothing interrupts it. So it runs in a
process of its own, within limits. That process runs this file, and imports nothing else of ours.
"""

import json
import os
import resource
import subprocess
import sys
from typing import Any


def declared(graph: Any) -> dict[str, tuple[int, ...]]:
    """Return the shapes that a graph states in full."""
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    shapes = {name: tuple(dim.dim_value for dim in kind.shape.dim) for name, kind in types.items()}
    return {name: shape for name, shape in shapes.items() if shape and min(shape) > 0}


def inferred(model: bytes, most_bytes: int, most_seconds: int) -> dict[str, tuple[int, ...]] | None:
    """Return the shapes that follow from those of the inputs, or None if that is past the limits."""
    command = [sys.executable, "-P", __file__, str(most_bytes), str(most_seconds)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=model, capture_output=True, env=env, check=False)
    return None if done.returncode else {name: tuple(shape) for name, shape in json.loads(done.stdout).items()}


def _serve(most_bytes: int, most_seconds: int) -> None:
    import onnx

    with open("/proc/self/statm") as status:
        in_use = int(status.read().split()[0]) * resource.getpagesize()
    spent = int(os.times().user + os.times().system) + 1
    for kind, wanted in {
        resource.RLIMIT_AS: in_use + most_bytes,
        resource.RLIMIT_CPU: spent + most_seconds,
        resource.RLIMIT_CORE: 0,
    }.items():
        highest = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (wanted if highest < 0 else min(wanted, highest),) * 2)
    try:
        shapes = declared(onnx.shape_inference.infer_shapes(sys.stdin.buffer.read(), data_prop=True).graph)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        shapes = {}  # the layouts will be general ones
    json.dump(shapes, sys.stdout)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
