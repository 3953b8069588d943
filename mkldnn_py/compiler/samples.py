"""Read and check the samples that a network is calibrated on."""

from typing import Any

import numpy as np

from mkldnn_py.checkpoints.sources import open_source
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Port, check_shapes
from mkldnn_py.ir.ops.operation import is_float
from mkldnn_py.values.dtypes import Array

FEWEST = 8
Feed = dict[str, Array]


def read_samples(source: Any, ports: tuple[Port, ...]) -> tuple[list[Feed], list[str]]:
    """Return the inputs of each call, and the files that were read. The first axis of each array counts samples."""
    found = open_source({"samples": source} if hasattr(source, "shape") else source)
    arrays, names = {name: member.read() for name, member in found.members.items()}, [port.name for port in ports]
    if len(arrays) == len(ports) == 1:
        arrays = dict(zip(names, arrays.values(), strict=True))
    if arrays.keys() != set(names):
        raise ArgumentError(f"calibration: it needs an array for each of {names}, and has {list(arrays)[:12]}")
    counts = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise ArgumentError(f"calibration: the inputs have different numbers of samples: {counts}")
    if (count := min(counts.values(), default=0)) < FEWEST:
        raise ArgumentError(f"calibration: it needs at least {FEWEST} samples along the first axis, and has {count}")
    calls = [_calls(port, arrays[port.name]) for port in ports]
    feeds = [dict(zip(names, given, strict=True)) for given in zip(*calls, strict=False)]
    check_shapes(ports, {name: x.shape for name, x in feeds[0].items()}, "calibration")
    return feeds, list(found.files)


def _calls(port: Port, samples: Array) -> list[Array]:
    """Cut samples into inputs: slices of the batch, or whole inputs if they have an axis more."""
    subject = f"calibration: the samples of {port.name!r}"
    if is_float(samples.dtype) != is_float(port.dtype) or samples.dtype.kind == "c":
        raise ArgumentError(f"{subject} are {samples.dtype}, and it takes {port.dtype}; give them as the model does")
    with np.errstate(over="ignore"):
        samples = samples.astype(port.dtype, copy=False)
    if not samples.size:
        raise ArgumentError(f"{subject} are empty")
    for index, sample in enumerate(samples):
        if not (sample < np.inf).all():  # a mask may hold minus infinity
            raise ArgumentError(f"{subject} hold NaN or infinity, the first in number {index}")
    if port.shape is not None and samples.ndim == len(port.shape) + 1:
        return [np.asarray(sample, order="C") for sample in samples]
    batch = port.shape[0] if port.shape and isinstance(port.shape[0], int) else 1
    if not 0 < batch <= len(samples):
        raise ArgumentError(f"{subject} do not fill one batch of {batch}")
    return [np.ascontiguousarray(samples[start : start + batch]) for start in range(0, len(samples) - batch + 1, batch)]
