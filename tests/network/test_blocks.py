"""Weights of 4 or 8 bits in blocks, and weights that are exact in 16 bits."""

import tracemalloc

import numpy as np
import onnx
import pytest
from building import Model, assert_as_onnx_runtime, compiled, parsed
from onnx import TensorProto, helper
from quantizing import distance
from support import BF16, cli, normal, not_sanitized

import mkldnn_py as mk

ROWS, DEPTH = 200, 344  # neither fills its panels or its blocks


def size_of(model, tmp_path, **options):
    onnx.save(model, tmp_path / "model.onnx")
    report = mk.compile_network(tmp_path / "model.onnx", tmp_path / "model.net", **options)
    assert mk.verify(tmp_path / "model.net", tmp_path / "model.onnx")
    return report.nbytes


def kernels(network, *inputs):
    return [step.kernel for step in network.explain(*inputs)]


def packed_bits(values, bits):
    if bits == 8:
        return values
    values = np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, values.shape[-1] % 2)])
    return values[..., ::2] | values[..., 1::2] << 4


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [16, 32, 128, 256])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("level", [0, 4])
def test_products_of_n_bits(tmp_path, rng, bits, block, has_zeros, level):
    blocks = -(-DEPTH // block)
    values = rng.integers(1 << bits, size=(ROWS, blocks, block), dtype=np.uint8)
    zeros = rng.integers(1 << bits, size=(ROWS, blocks), dtype=np.uint8)
    scales, bias = normal(rng, ROWS, blocks), normal(rng, ROWS)
    model = parsed(
        f"""(float[n, {DEPTH}] x) => (float[n, {ROWS}] y) {{
        y = com.microsoft.MatMulNBits<K={DEPTH}, N={ROWS}, bits={bits}, block_size={block}, accuracy_level={level}>
            (x, w, s, {"z" if has_zeros else '""'}, "", b) }}""",
        w=packed_bits(values, bits),
        s=scales,
        b=bias,
        **({"z": packed_bits(zeros, bits)} if has_zeros else {}),
    )
    centred = values.astype(np.float32) - (zeros[..., None] if has_zeros else 1 << bits - 1)
    weight, network = (centred * scales[..., None]).reshape(ROWS, -1)[:, :DEPTH], compiled(model)
    for rows in (1, 3, 37):
        x = normal(rng, rows, DEPTH)
        assert distance(network(x), x @ weight.T + bias) < (0.02 if level else 1e-6)
    (kernel,) = kernels(network, x)
    assert kernel.startswith(f"int{bits}:blocks" if level else f"panels:product:int{bits}")
    assert size_of(model, tmp_path) < 1.1 * (values.size * bits / 8 + 8 * scales.size) + 4000
    if not level:
        assert_as_onnx_runtime(model, {"x": x})


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT8", "UINT8"])
@pytest.mark.parametrize("grain", ["tensor", "column", "block"])
def test_dequantized_weights_keep_their_values_and_their_size(tmp_path, rng, kind, grain):
    bits, shape = int(kind[-1]), {"tensor": (), "column": (ROWS,), "block": (-(-DEPTH // 32), ROWS)}[grain]
    low = 0 if kind[0] == "U" else -(1 << bits - 1)
    values, zeros = (rng.integers(low, low + (1 << bits), size=size) for size in ((DEPTH, ROWS), shape))
    attributes = "axis=0, block_size=32" if grain == "block" else "axis=1"
    model = parsed(
        f"""(float[n, {DEPTH}] x) => (float[n, {ROWS}] y) {{
        f = DequantizeLinear<{attributes}>(w, s, z) y = MatMul(x, f) }}""",
        s=(scales := np.asarray(normal(rng, *shape), np.float32)),
    )
    for name, x in (("w", values), ("z", np.asarray(zeros))):
        model.graph.initializer.append(
            helper.make_tensor(name, getattr(TensorProto, kind), x.shape, x.ravel().tolist())
        )
    scales, zeros = (np.repeat(x, 32, 0)[:DEPTH] if grain == "block" else x for x in (scales, zeros))
    network, x = compiled(model), np.eye(DEPTH, dtype=np.float32)
    np.testing.assert_array_equal(network(x), (values - zeros).astype(np.float32) * scales)
    assert kernels(network, x) == [f"panels:product:int{bits}"]
    assert size_of(model, tmp_path) < values.size * (bits / 8 + 0.4)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_quantized_tables(tmp_path, rng, bits, has_zeros):
    values, zeros = (rng.integers(1 << bits, size=(1000, length), dtype=np.uint8) for length in (128, 4))
    model = parsed(
        f"""(int64[n, m] ids) => (float[n, m, 128] y) {{
        y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(w, ids, s{", z" * has_zeros}) }}""",
        w=packed_bits(values, bits),
        s=normal(rng, 1000, 4),
        **({"z": packed_bits(zeros, bits)} if has_zeros else {}),
    )
    network = assert_as_onnx_runtime(model, {"ids": (ids := rng.integers(-1000, 1000, size=(3, 7)))}, tolerance=1e-7)
    assert "numpy" not in kernels(network, ids)
    assert size_of(model, tmp_path) < values.size * (bits / 8 + 0.4)
    with pytest.raises(IndexError, match="from -1,000 to 999"):
        network(np.array([[1000]]))


def language_model(rng, dtype=np.float32):
    """Its last layer shares its table."""
    m, table = Model(), normal(rng, 5000, 128).astype(dtype).astype(np.float32)
    x = m.Gather(table, m.input(rng.integers(5000, size=(1, 5)), ("n", "t")))
    for inputs, outputs in ((128, 512), (512, 128)):
        x = m.Tanh(m.MatMul(x, (normal(rng, inputs, outputs) / inputs**0.5).astype(dtype).astype(np.float32)))
    return m, m.MatMul(x, np.ascontiguousarray(table.T))


@pytest.mark.parametrize(
    ("dtype", "types", "error"), [("s4", ["int4", "int4", "int8"], 0.2), ("s8", ["int8"] * 3, 0.03)]
)
def test_narrowing_in_blocks(tmp_path, rng, dtype, types, error):
    m, y = language_model(rng)
    onnx.save(m.proto(y), source := tmp_path / "model.onnx")
    shown = cli("compile", source, "-o", path := tmp_path / "narrow.net", "--dtype", dtype).stdout
    assert f"layers in {types[0]}" in shown
    network = mk.Network(path)
    assert [kernel[:4] for kernel in kernels(network, *m.feed.values()) if "blocks" in kernel] == types
    assert 0.001 < distance(network(**m.feed), m.values[y]) < error
    assert path.stat().st_size < 0.16 * source.stat().st_size
    mk.compile_network(path, path)
    assert mk.verify(path, source)
    np.testing.assert_array_equal(mk.Network(path)(**m.feed), network(**m.feed))


@pytest.mark.parametrize("dtype", ["s8", "s4"])
def test_a_row_does_not_depend_on_its_batch(rng, dtype):
    m = Model()
    y = m.MatMul(
        m.Relu(m.MatMul(m.input(normal(rng, 1, DEPTH), ("n", DEPTH)), normal(rng, DEPTH, 64))), normal(rng, 64, 9)
    )
    network, x = compiled(m.proto(y), dtype=dtype), normal(rng, 70, DEPTH)
    x[1] *= 1e6
    x[2, 5] = np.nan
    together = network(x)
    np.testing.assert_array_equal(together, np.concatenate([network(row[None]) for row in x]))
    assert np.isnan(together).all(1).tolist() == [row == 2 for row in range(70)]


@pytest.mark.parametrize("dtype", ["s8", "s4", "bf16"])
@pytest.mark.filterwarnings("ignore:.*no bf16 instructions")
def test_keep_float(tmp_path, rng, dtype):
    m, y = language_model(rng)
    onnx.save(m.proto(y), source := tmp_path / "model.onnx")
    report = mk.compile_network(source, tmp_path / "net", dtype=dtype, keep_float=["matmul1"])
    assert (report.left_in_float, len(report.narrow)) == ({"matmul1": "keep_float names them"}, 2)
    assert mk.verify(tmp_path / "net", source)
    cli(
        "compile",
        source,
        "-o",
        tmp_path / "net",
        "--dtype",
        dtype,
        "--keep-float",
        "matmul*",
        "--keep-float",
        "gather0",
    )
    assert distance(mk.Network(tmp_path / "net")(**m.feed), m.values[y]) < 1e-5


@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.filterwarnings("error")
def test_weights_that_are_exact_in_16_bits_are_stored_so(tmp_path, rng, dtype, monkeypatch):
    m, y = language_model(rng, dtype)
    assert size_of(m.proto(y), tmp_path) < 2.05 * (5000 * 128 + 2 * 128 * 512)
    narrow = mk.Network(tmp_path / "model.net")
    monkeypatch.setattr("mkldnn_py.compiler.storage._LEAST", np.inf)
    wide = compiled(m.proto(y))
    for tokens in (1, 2, 50):
        ids = rng.integers(5000, size=(1, tokens))
        np.testing.assert_array_equal(narrow(ids), wide(ids))
    assert [sum(np.dtype(dtype).name in kernel for kernel in kernels(x, ids)) >= 3 for x in (narrow, wide)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@not_sanitized
def test_narrowing_holds_the_weights_only_once(tmp_path, rng, dtype):
    m = Model()
    x = m.input(normal(rng, 1, 512).astype(dtype))
    for _ in range(8):
        parts = [m.MatMul(x, (normal(rng, 512, 512) / 23).astype(dtype)) for _ in range(3)]
        x = m.Tanh(m.Sum(*parts))
    onnx.save(m.proto(x), tmp_path / "model.onnx", save_as_external_data=True, location="data")
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "float.net")
    for source in ("model.onnx", "float.net"):
        tracemalloc.start()
        report = mk.compile_network(tmp_path / source, tmp_path / "net", dtype="s4")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < report.nbytes + 1.3 * 24 * 512 * 512 * 4, source
