"""References and helpers that share no code with the package."""

import json
import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st

import mkldnn_py as mk

ROOT = Path(__file__).parents[1]
BF16 = np.dtype(ml_dtypes.bfloat16)
DTYPES = [np.dtype(dtype) for dtype in (np.float32, BF16, np.float16, np.int32, np.int8, np.uint8)]
not_sanitized = pytest.mark.skipif("asan" in os.getenv("LD_PRELOAD", ""), reason="ASan changes memory, time or signals")
REAL_SIZES = bool(os.getenv("SWEEP_REAL_SIZES"))  # for tests/sweep.py; too slow for every run
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def scaled_examples(factor):
    """Hypothesis's settings, with a multiple of the profile's examples."""
    return settings(max_examples=round(settings.default.max_examples * factor))


def random_bits(rng, shape, dtype):
    """Every bit pattern: NaN payloads, subnormals and negative zeros too."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return rng.integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    same = actual.tobytes() == expected.tobytes()  # apart, so that pytest does not diff megabytes
    assert same


def blocked_bytes(array, strides, blocks):
    """Lay `array` out by computing the offset of each element."""
    index = list(np.indices(array.shape).reshape(array.ndim, array.size))
    offsets, inner = np.zeros(array.size, np.int64), 1
    for axis, size in reversed(blocks):
        offsets += index[axis] % size * inner
        index[axis] = index[axis] // size
        inner *= size
    last = inner
    for outer, stride in zip(index, strides, strict=True):
        offsets += outer * stride
        last += outer.max(initial=0) * stride
    result = np.zeros(last if array.size else 0, f"u{array.itemsize}")
    result[offsets] = array.view(result.dtype).reshape(-1)
    return result.tobytes()


def restride(rng, array):
    """The same values with permuted, stepped and reversed strides, at a random alignment."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, 2, -1], array.ndim)
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    offset = int(rng.choice([0, 0, 1, 4]))
    backing = np.zeros(int(np.prod(shape)) * array.itemsize + offset, np.uint8)[offset:]
    view = backing.view(array.dtype).reshape(shape)[(*(slice(None, None, step) for step in steps), ...)]
    view = view.transpose(np.argsort(order))
    view.view(f"u{array.itemsize}")[...] = array.view(f"u{array.itemsize}")
    return view


def peak_bytes(function):
    """The most that Python and NumPy held at once during a call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run(*arguments, status=0, timeout=300, **env):
    """Run Python with `arguments` and extra environment variables."""
    command = [sys.executable, "-P", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env}, timeout=timeout)
    assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def run_code(code, *arguments, **options):
    """Run a script that has sys, np and mk imported, and return what it printed."""
    return run("-c", "import sys, numpy as np, mkldnn_py as mk\n" + textwrap.dedent(code), *arguments, **options).stdout


def cli(*arguments, **options):
    return run("-m", "mkldnn_py", *arguments, **options)


def split_safetensors(path):
    """Return the JSON header of a safetensors file, and its data."""
    data = Path(path).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def safetensors_contents(path):
    """Return the metadata of a safetensors file, and the dtype, shape and bytes of each entry."""
    header, data = split_safetensors(path)
    metadata = header.pop("__metadata__", {})
    return metadata, {k: (v["dtype"], v["shape"], data[slice(*v["data_offsets"])]) for k, v in header.items()}


def up_to_avx2(test):
    """For claims about the kernels that were measured. A wider CPU runs the test again under AVX2."""
    wider = mk.info()["isa"] not in ("sse41", "avx", "avx2")
    return pytest.mark.isa(pytest.mark.skipif(wider, reason="runs under a lower instruction set")(test))
