"""One target for each parser, with valid inputs to mutate. A target raises only for a fault of ours.

As a script it fuzzes one with atheris: `python tests/safety/parsers.py artifact -max_total_time=600`.
"""

import contextlib
import json
import math
import os
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["mkldnn_py"]):
        import mkldnn_py.checkpoints.inspection

import numpy as np
import xxhash

import mkldnn_py as mk
from mkldnn_py.checkpoints import inspection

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


def _opened(artifact):
    """Return the header, with its manifest as an object, and the data."""
    end = 8 + int.from_bytes(artifact[:8], "little")
    header = json.loads(artifact[8:end])
    header["__metadata__"]["mkldnn_py"] = json.loads(header["__metadata__"]["mkldnn_py"])
    return header, artifact[end:]


HEADER, DATA = _opened(ARTIFACT)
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


def _write_network(requires, **extensions):
    manifest = {**_MANIFEST, "requires": requires, "extensions": _MANIFEST["extensions"] | extensions}
    FILE.write_bytes(sealed({**NETWORK_HEADER, "__metadata__": {"mkldnn_py": manifest}}, NETWORK_DATA))


def network(data):
    _write_network(["network"], network=parsed(data))
    with contextlib.suppress(mk.Error):
        json.dumps(inspection.describe(mk.load(FILE, mmap=False), fit=True))
        loaded = mk.Network(FILE)
        steps = loaded.explain(*NETWORK_INPUTS)
        str(steps)
        if max((math.prod(step.shape) for step in steps), default=0) < 10**6:
            loaded(*NETWORK_INPUTS)


def program(data):
    _write_network(["network", "program"], program=parsed(data))
    with contextlib.suppress(mk.Error):
        loaded = mk.Network(FILE)
        str(loaded.explain(*NETWORK_INPUTS))
        case, values, _ = loaded._programs.sized_for(list(NETWORK_INPUTS))
        sizes = [values[size] for call in case.notes.calls if call.label != "attention" for size in call.sizes]
        if max(sizes, default=0) < 10**5:  # or else it may rightly take long
            loaded(*NETWORK_INPUTS)


def _compiled_network():
    sys.path.append(str(Path(__file__).parents[1] / "network"))
    from building import Model

    m = Model()
    x = m.Relu(
        m.Conv(m.input(NETWORK_INPUTS[0], ["n", 3, "h", "w"]), VALUES, np.ones(6), pads=[1, 0, 1, 2], strides=[1, 2])
    )
    y = m.Conv(
        m.MaxPool(x, kernel_shape=[2, 2], strides=[1, 1]), VALUES[:, :1], group=6, dilations=[1, 1], pads=[1] * 4
    )
    y = m.Resize(
        m.ConvTranspose(m.Pad(y, [0, 0, 1, 0, 0, 0, 0, 1], mode="edge"), VALUES), "", [1.0, 1, 2, 1], mode="linear"
    )
    rows = m.Gather(m.Reshape(m.Transpose(y, perm=[0, 2, 3, 1]), [-1, 3]), m.input(NETWORK_INPUTS[1]), axis=0)
    rows = m.LayerNormalization(
        m.MatMul(m.Concat(rows, m.Slice(rows, [1], [9]), axis=0), VALUES[0, :, 0]), np.ones(2), axis=-1
    )
    attended = m.MatMul(m.Softmax(m.MatMul(rows, m.Transpose(rows)), axis=-1), m.Clip(rows, 0.0))
    grid = (0.5, np.uint8(3))
    small = m.QuantizeLinear(x, *grid)
    for group, weight in ((6, VALUES[:, :1]), (1, np.ones((5, 6, 2, 2)))):
        small = m.QLinearConv(small, *grid, weight.astype(np.int8), 0.1, np.int8(1), *grid, group=group, pads=[1] * 4)
    sums = m.MatMulInteger(m.DynamicQuantizeLinear(rows, outputs=3)[0], np.ones((2, 5), np.int8))
    FILE.write_bytes(
        m.proto(
            small,
            sums,
            m.ReduceMean(attended, [0], keepdims=0),
            m.ArgMax(m.Split(rows, axis=1, num_outputs=2, outputs=2)[1]),
        ).SerializeToString()
    )
    mk.compile_network(FILE, f"{FILE}.net")
    return _opened(Path(f"{FILE}.net").read_bytes())


NETWORK_INPUTS = np.ones((1, 3, 6, 7), np.float32), np.array([0, 5, -2])
NETWORK_HEADER, NETWORK_DATA = _compiled_network()
_MANIFEST = NETWORK_HEADER["__metadata__"]["mkldnn_py"]
_LINEAR = {"kind": "linear", "shape": [8, 4], "dtype": "bf16", "swapped": True, "input_size": [2, 8]}
_MANIFEST["extensions"]["network"]["conditions"] = [[[0, 2], 2, "%", 0, "==", [0, 0], "sqrt", 9.5, "<", "and"]]
PLAN = mk.plan(TENSORS)
PLAN["tensors"]["fc"] = _LINEAR
JSON_SEEDS = {
    artifact: HEADER,
    record: json.loads(json.dumps(RECORD)),
    plan: PLAN,
    network: _MANIFEST["extensions"]["network"],
    program: _MANIFEST["extensions"]["program"],
}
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
    "Conv",
    "Gather",
    "v3",
    "x0",
    "\ud800",
    [],
    [[]],
    {},
]


def mutated(value, rng):
    """Return a copy of JSON values with one of them replaced, removed or repeated."""
    if type(value) is int and rng.random() < 0.5:
        return max(value + int(rng.integers(-9, 10)), -1)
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
