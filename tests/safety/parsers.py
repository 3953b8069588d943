"""One target for each parser, with valid inputs to mutate. A target raises only for a fault of ours.

As a script it fuzzes one with atheris: `python tests/safety/parsers.py artifact -max_total_time=600`.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["mkldnn_py"]):
        import mkldnn_py.packing.inspection

import numpy as np
import xxhash

import mkldnn_py as mk
from mkldnn_py.packing import inspection

SCRATCH = tempfile.TemporaryDirectory()
FILE = Path(SCRATCH.name) / "file"
VALUES = np.arange(1, 73, dtype=np.float32).reshape(6, 3, 2, 2)
TENSORS = {
    "conv": mk.reorder_conv2d_weight(mk.quantize(VALUES, axis=0), ((1, 0), 1), groups=2, input_size=(1, 6, 5, 5)),
    "up": mk.reorder_conv_transpose_weight(VALUES, stride=2).to_layout("ABcd2b4a"),
    "steps": np.arange(3),
}
mk.save(FILE, {**TENSORS, "tied": TENSORS["up"]}, {"note": "text"})
ARTIFACT = FILE.read_bytes()
_END = 8 + int.from_bytes(ARTIFACT[:8], "little")
DATA, HEADER = ARTIFACT[_END:], json.loads(ARTIFACT[8:_END])
HEADER["__metadata__"]["mkldnn_py"] = json.loads(HEADER["__metadata__"]["mkldnn_py"])
RECORD, RAW = TENSORS["conv"].__reduce_ex__(4)[1]


def sealed(header, data=DATA):
    """Return a file with a right header checksum, from a header whose manifest is still an object."""
    header = json.loads(json.dumps(header))
    with contextlib.suppress(KeyError, TypeError):
        header["__metadata__"]["mkldnn_py"] = json.dumps(
            {**header["__metadata__"]["mkldnn_py"], "header_checksum": "0" * 16}
        )
    text = json.dumps(header).encode()
    start = len(text).to_bytes(8, "little") + text
    return start.replace(b"0" * 16, xxhash.xxh3_64_hexdigest(start).encode(), 1) + data


def parsed(data):
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def use(tensor):
    if isinstance(tensor, mk.Tensor):
        assert tensor.to_dense().shape == tensor.shape
        assert tensor.quantization is None or mk.dequantize(tensor).shape == tensor.shape


def artifact(data):
    header = parsed(data)
    FILE.write_bytes(data if header is None else sealed(header))
    with contextlib.suppress(mk.ArtifactError):
        loaded = mk.load(FILE, mmap=False)
        json.dumps(inspection.describe(loaded, fit=True))
        for value in loaded.values():
            use(value)


def record(data):
    with contextlib.suppress(mk.ArtifactError):
        use(mk._restore(parsed(data), RAW))


def plan(data):
    FILE.write_bytes(data)
    with contextlib.suppress(mk.Error, ImportError):
        if data.lstrip().startswith(b"{"):
            assert mk.plan(resolved := mk.plan(FILE)) == resolved


def layout(data):
    with contextlib.suppress(mk.Error):
        tensor = mk.from_dense(VALUES, layout=data.decode("latin-1"))
        assert (tensor.to_dense() == VALUES).all()
        assert mk.MemoryDesc(VALUES.shape, "f32", tensor.layout) == tensor.desc


_LINEAR = {"kind": "linear", "shape": [8, 4], "dtype": "bf16", "swapped": True, "input_size": [2, 8]}
PLAN = mk.plan(TENSORS)
PLAN["tensors"]["fc"] = _LINEAR
JSON_SEEDS = {artifact: HEADER, record: json.loads(json.dumps(RECORD)), plan: PLAN}
SEEDS = {target: [json.dumps(seed).encode()] for target, seed in JSON_SEEDS.items()}
SEEDS[artifact].append(ARTIFACT)
SEEDS[layout] = [b"OIhw8i8o", b"Acdb16a", b"ABcd2b8a4b", b"nhwc"]
NASTY = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    64,
    2**20,
    2**31 - 1,
    2**31,
    2**63,
    1.5,
    float("nan"),
    "",
    "conv",
    "\ud800",
    [],
    [[]],
    {},
]


def mutated(value, rng):
    """Return a copy of JSON values with one of them replaced, removed or repeated."""
    if not isinstance(value, (dict, list)) or not value or rng.random() < 0.05:
        return NASTY[rng.integers(len(NASTY))]
    copy = value.copy()
    key = (list(value) if isinstance(value, dict) else range(len(value)))[rng.integers(len(value))]
    if rng.random() < 0.05:
        del copy[key]
    elif isinstance(value, list) and rng.random() < 0.1:
        copy.append(value[key])
    else:
        copy[key] = mutated(value[key], rng)
    return copy


def mutate(data, limit, seed):
    """Mix changes to whole JSON values, which reach deep, with libFuzzer's changes to bytes."""
    value = parsed(data) if seed % 3 else None
    changed = (
        atheris.Mutate(data, limit)
        if value is None
        else json.dumps(mutated(value, np.random.default_rng(seed))).encode()
    )
    return changed[:limit]


if __name__ == "__main__":
    target = {target.__name__: target for target in SEEDS}[sys.argv[1]]
    os.mkdir(corpus := Path(SCRATCH.name) / "corpus")
    for index, seed in enumerate(SEEDS[target]):
        (corpus / str(index)).write_bytes(seed)
    atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], target, custom_mutator=mutate)
    atheris.Fuzz()
