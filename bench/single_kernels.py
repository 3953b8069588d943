"""Single operators of the engine on one thread, each beside the limit of this CPU that binds it."""

import ctypes
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import processes
from harness import Row, race

import mkldnn_py as mk
from mkldnn_py.engine import _memory, calls, layer_calls
from mkldnn_py.engine.builder import ProgramBuilder, alone
from mkldnn_py.engine.layer_calls import LayerSizes
from mkldnn_py.values.geometry import Slide
from mkldnn_py.values.views import dense

ROUNDS = 1_000_000
STREAMED_BYTES = 512 << 20  # more than the caches hold


class Kernel(NamedTuple):
    call: calls.Call
    floats: tuple[int, ...]  # in each argument
    products: float = 0  # if those bind it, and not the memory


def layer(side: int, kernel: int, inputs: int, outputs: int, groups: int = 1, rows: int = 1) -> Kernel:
    axes = [Slide(side, side, kernel, 1, 1, kernel // 2, kernel // 2)] * 2
    sizes = LayerSizes(rows, groups, inputs // groups, outputs // groups, inputs, outputs, axes)
    builder, positions, weights = ProgramBuilder(4), rows * side**2, kernel**2 * inputs * outputs // groups
    layer_calls.add_layer(builder, sizes, False, True, ())
    floats = positions * inputs, weights, outputs, positions * outputs
    return Kernel(builder.steps[0][0], floats, positions * weights if positions > 1 else 0)


def attention(heads: int, length: int, size: int) -> Kernel:
    rows, columns = dense((heads, length, size)), dense((heads, size, length))
    call = calls.attention([rows, rows, columns, rows], size**-0.5)
    return Kernel(call, (heads * length * size,) * 4, 2 * heads * length**2 * size)


ROWS, LENGTH = 1 << 15, 1024
KERNELS = {
    "Product, 128 x 768 x 3072": layer(1, 1, 768, 3072, rows=128),
    "Product, 16 x 384 x 1536": layer(1, 1, 384, 1536, rows=16),
    "Product of one row, 256 MB of weights": layer(1, 1, 4096, 16384),
    "Conv 3x3, 128 channels, 28x28": layer(28, 3, 128, 128),
    "Conv 1x1, 24 to 144 channels, 56x56": layer(56, 1, 24, 144),
    "Depthwise 3x3, 144 channels, 56x56": layer(56, 3, 144, 144, groups=144),
    "Attention, 12 heads of 64, 197 tokens": attention(12, 197, 64),
    "Softmax of 128 MB": Kernel(calls.softmax((ROWS, LENGTH, 1)), (ROWS * LENGTH,) * 2),
    "Sum of 128 MB": Kernel(calls.reduce((ROWS, LENGTH, 1), "sum"), (ROWS * LENGTH, ROWS)),
}


def ones(count: int) -> np.ndarray:
    array = _memory.empty((count,), np.dtype(np.float32))
    array[:] = 1
    return array


def ours(name: str) -> Callable[[], object]:
    mk.set_num_threads(1)
    kernel = KERNELS[name]
    return partial(alone(kernel.call, len(kernel.floats)).execute, *map(ones, kernel.floats))


def limits() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["c++", *flags, processes.BENCH / "limits.cpp", "-o", f"{folder}/limits.so"], check=True)
        library = ctypes.CDLL(f"{folder}/limits.so")
    library.multiply.restype, library.multiply.argtypes = ctypes.c_double, [ctypes.c_int64]
    library.read_all.argtypes = [np.ctypeslib.ndpointer(), ctypes.c_int64, ctypes.c_int]
    return library


def multiplying() -> Callable[[], object]:
    return partial(limits().multiply, ROUNDS)


def reading(threads: int = 1) -> Callable[[], object]:
    return partial(limits().read_all, ones(STREAMED_BYTES // 4), STREAMED_BYTES, threads)


def kernels() -> Iterator[Row]:
    *times, multiplied, read = race([*[partial(ours, name) for name in KERNELS], multiplying, reading], 7)
    products, streamed = limits().multiply(ROUNDS) / multiplied, STREAMED_BYTES / read  # a second
    for (name, kernel), seconds in zip(KERNELS.items(), times, strict=True):
        if kernel.products:
            yield Row(name, f"{2 * products / 1e9:.0f} GFLOPS", seconds, kernel.products / products)
        else:
            yield Row(name, f"reading {streamed / 1e9:.0f} GB/s", seconds, 4 * math.fsum(kernel.floats) / streamed)
