"""Loop and Scan, whose bodies are laid out among the other nodes."""

from collections.abc import Callable, Sequence

import numpy as np

from mkldnn_py.errors import ArgumentError, UnsupportedError
from mkldnn_py.ir.model import Port
from mkldnn_py.ir.onnx.expansion import Expansion

# Adds the body's nodes, given the value that counts the steps and the body's inputs, and returns its results.
Body = Callable[[str, Sequence[str]], list[str]]


def _end(e: Expansion, start: Sequence[str], results: Sequence[str], declared: Sequence[Port]) -> tuple[str, ...]:
    """The `results` are the condition, the carried values, and then those to stack."""
    if len(results) < len(start) - 1:
        raise ArgumentError(f"the body of {e.node} lacks outputs")
    stacked = declared[len(declared) - (len(results) - len(start) + 1) :]
    axes, reverses = (e.attributes.get(f"scan_output_{name}", (0,) * len(stacked)) for name in ("axes", "directions"))
    empty = ",".join(
        " ".join([port.dtype.name, *[str(size if isinstance(size, int) else 0) for size in port.shape or ()]])
        for port in stacked
    )
    return e.several(len(results) - 1, "Loop", start[0], *results, axes=axes, reverses=reverses, empty=empty)


def loop(e: Expansion, body: Body, declared: Sequence[Port]) -> tuple[str, ...]:
    """Return the outputs of a Loop, whose body has these `declared` outputs."""
    start = e.several(max(len(e.node.inputs), 2), "LoopStart", *e.node.inputs)
    return _end(e, start, body(start[0], start), declared)


def scan(e: Expansion, body: Body, declared: Sequence[Port]) -> tuple[str, ...]:
    """Return the outputs of a Scan."""
    count = e.attributes["num_scan_inputs"]
    if "directions" in e.attributes or not all(e.node.inputs) or not 0 < count <= len(e.node.inputs):
        raise UnsupportedError("its form of opset 8 is not supported")
    carried, scanned = e.node.inputs[:-count], e.node.inputs[-count:]
    axes, reverses = (e.attributes.get(f"scan_input_{name}", (0,) * count) for name in ("axes", "directions"))
    lengths = [e.size(x, axis) for x, axis in zip(scanned, axes, strict=True)]
    step, _, *states = start = e.several(2 + len(carried), "LoopStart", e.add("Max", *lengths), "", *carried)
    backwards = e.add("Sub", -1, step)
    parts = [
        e.add("Gather", x, backwards if is_reversed else step, axis=axis)
        for x, axis, is_reversed in zip(scanned, axes, reverses, strict=True)
    ]
    return _end(e, start, [e.add("Identity", np.True_), *body(step, [*states, *parts])], declared)
