"""Products on weights of 4 and 8 bits in blocks, beside the speed of memory and beside float32."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from harness import Row, race
from single_kernels import STREAMED_BYTES, reading

import mkldnn_py as mk

SIDE = 2048
BLOCKS = {4: 32, 8: 256}  # as `compile` chooses them


def chain(path: str, layers: int, bits: int = 32) -> str:
    """Write a network of so many square layers, each with a weight of its own."""
    rng, nodes, constants = np.random.default_rng(0), [], {}
    for k in range(layers):
        if bits == 32:
            constants[f"w{k}"] = rng.standard_normal((SIDE, SIDE), np.float32) / np.float32(SIDE**0.5)
            nodes.append(f"x{k + 1} = MatMul(x{k}, w{k})")
            continue
        block, spread = BLOCKS[bits], 2**bits * (SIDE / 12) ** 0.5
        constants[f"w{k}"] = rng.integers(256, size=(SIDE, SIDE // block, block * bits // 8), dtype=np.uint8)
        constants[f"s{k}"] = np.float32(np.float16(rng.choice([-1, 1], (SIDE, SIDE // block)) / spread))
        sizes = f"K={SIDE}, N={SIDE}, bits={bits}, block_size={block}, accuracy_level=4"
        nodes.append(f"x{k + 1} = com.microsoft.MatMulNBits<{sizes}>(x{k}, w{k}, s{k})")
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        f (float[n, {SIDE}] x0) => (float[n, {SIDE}] x{layers}) {{ {" ".join(nodes)} }}"""
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    onnx.save(model, path + ".onnx")
    mk.compile_network(path + ".onnx", path)
    return path


def ours(path: str, rows: int) -> Callable[[], object]:
    return partial(mk.Network(path), np.random.default_rng(0).standard_normal((rows, SIDE), np.float32))


def blocks() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        floats = chain(f"{folder}/floats", 4)
        for bits in BLOCKS:
            long, short = chain(f"{folder}/long", 512 // bits, bits), chain(f"{folder}/short", 4, bits)
            setups = [(long, 1), (short, 128), (floats, 128)]
            one, many, wide, read = race([*[partial(ours, *x) for x in setups], partial(reading, mk.get_num_threads())])
            speed, nbytes = STREAMED_BYTES / read, Path(long).stat().st_size
            work = f"{bits}-bit products of one row, {nbytes / 1e6:.0f} MB"
            yield Row(work, f"reading {speed / 1e9:.0f} GB/s", one, nbytes / speed, 0.8)
            yield Row(f"{bits}-bit products of 128 rows", "our f32", many, wide, 1.8)
