"""Float models that are compiled to s8 or bf16, and models of 16-bit floats."""

import contextlib
import sys

import numpy as np
import onnx
import pytest
import quantizing
from building import Model, compiled
from hypothesis import given
from quantizing import distance
from support import BF16, cli, normal, scaled_examples, seeds
from test_integers import exact_convolution, kernels, random_geometry

import mkldnn_py as mk
from mkldnn_py.engine import has_instructions_for

pytestmark = pytest.mark.filterwarnings("ignore:.*no bf16 instructions")
SHAPE = (3, 12, 12)


def convolutional(rng):
    """It has every kind of step that stays in bytes."""
    m = Model(opset=17)

    def conv(x, outputs, kernel=1, group=1):
        weight = normal(rng, outputs, m.shape(x)[1] // group, kernel, kernel)
        return m.Conv(
            x, weight / np.sqrt(weight[0].size), normal(rng, outputs) / 4, pads=[kernel // 2] * 4, group=group
        )

    x = m.input(normal(rng, 1, *SHAPE), ("batch", *SHAPE), "x")
    x = m.MaxPool(m.Relu(conv(x, 64, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = m.Relu(m.Add(conv(m.Clip(conv(x, 64, 3, group=64), 0.0, 6.0), 64, 3), x))
    x = m.Concat(m.LeakyRelu(conv(x, 32)), m.Mul(y := conv(x, 32), m.Sigmoid(y)), axis=1)
    x = m.Flatten(m.GlobalAveragePool(conv(m.AveragePool(x, kernel_shape=[2, 2]), 64, 3)))
    return m.proto(m.Gemm(x, normal(rng, 100, 64) / 8, normal(rng, 100), transB=1))


@pytest.fixture
def source(tmp_path, rng):
    onnx.save(convolutional(rng), tmp_path / "model.onnx")
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "float.net", winograd=False)
    return tmp_path / "model.onnx"


def error_of(path, x):
    return distance(mk.Network(path)(x), mk.Network(path.with_name("float.net"))(x))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    "options", [{"per_channel": True}, {"activations": "QInt8"}, {"weights": "QUInt8"}], ids=lambda x: next(iter(x))
)
def test_what_onnx_runtimes_tools_write(source, rng, form, options):
    feeds = [{"x": x} for x in normal(rng, 8, 1, *SHAPE)]
    options = {**options, "reduce_range": "weights" not in options}  # or its own sums would saturate without VNNI
    quantized, x = (
        quantizing.statically(source, source.with_name("q.onnx"), feeds, form, **options),
        normal(rng, 9, *SHAPE),
    )
    report = mk.compile_network(quantized, source.with_name("q.net"))
    network = mk.Network(source.with_name("q.net"))
    assert (len(report.narrow), report.left_in_float) == (7, {})
    assert [kernel[:4] for kernel in kernels(network.explain(x))] == ["int8"] * 7
    assert distance(network(x), quantizing.plain_session(quantized).run(None, {"x": x})[0]) < 0.012
    assert mk.verify(network.path, quantized)


def test_calibration(source, rng):
    np.savez(samples := source.with_name("samples.npz"), anything=normal(rng, 16, *SHAPE).astype(np.float64))
    path, x = source.with_name("s8.net"), normal(rng, 9, *SHAPE)
    shown = cli("compile", source, "-o", path, "--dtype", "s8", "--calibration", samples).stdout
    assert all(part in shown for part in ("7 layers in int8", "differ from the float", "comes from: "))
    assert "two passes" not in shown
    assert 0.001 < error_of(path, x) < 0.03
    assert path.stat().st_size < 0.4 * source.stat().st_size
    steps = mk.Network(path).explain(x)
    assert [step.op for step in steps[:5]] == ["QuantizeLinear", "ConvSums", "MaxPool", "ConvSums", "ConvSums"]
    assert steps[4].fused == ("mul", "add", "add_quantized", "relu", "quantize")
    assert mk.verify(path, source)
    cli("inspect", path, "--check")
    mk.compile_network(path, path)
    assert mk.verify(path, source)
    with pytest.raises(ValueError, match="s8 already"):
        mk.compile_network(path, source.with_name("twice"), dtype="bf16")
    for read in (samples, source.with_name("float.net")):
        with pytest.raises(ValueError, match=read.name):
            mk.compile_network(source.with_name("float.net"), read, dtype="s8", calibration=samples)


def test_the_report_measures_the_error_and_a_harmful_layer_stays_in_float(tmp_path, rng):
    m, spoilt = Model(), normal(rng, 32, 32)
    spoilt[0] *= 200  # it multiplies a feature that is always 0, and takes up the whole range
    x = m.Mul(
        m.Tanh(m.MatMul(m.input(normal(rng, 1, 32), ("n", 32)), normal(rng, 32, 32) / 6)), np.sign(np.arange(32.0))
    )
    onnx.save(m.proto(m.MatMul(m.Tanh(m.MatMul(x, spoilt / 6)), normal(rng, 32, 8))), source := tmp_path / "model")
    mk.compile_network(source, tmp_path / "float.net")
    samples = normal(rng, 20, 32)
    report = mk.compile_network(source, tmp_path / "s8.net", dtype="s8", calibration=samples, reduce_range=True)
    assert report.error == pytest.approx(error_of(tmp_path / "s8.net", samples), rel=1e-3)
    assert (report.left_in_float, report.error < 0.05) == ({"matmul3": "each alone would do much harm"}, True)
    assert mk.verify(tmp_path / "s8.net", source)
    assert report.two_passes == 0


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.ones((3, *SHAPE), "f4"), "at least 8 samples.*has 3"),
        (np.ones((8, 12, 12, 3), "f4"), "calibration.*'x'.*12"),
        (np.ones((8, *SHAPE), "u1"), "are uint8, and it takes float32"),
        (
            np.ones((8, *SHAPE)) * (np.arange(8) == 5).reshape(8, 1, 1, 1) * 1e300,
            "NaN or infinity, the first in number 5",
        ),
        (np.full((8, *SHAPE), 3e38, "f4"), "the model's value .* holds NaN or infinity"),
        ({"x": np.ones((8, *SHAPE)), "labels": np.ones(8)}, "an array for each of \\['x'\\], and has .*labels"),
    ],
)
def test_bad_samples(source, samples, cause):
    with pytest.raises(ValueError, match=cause):
        mk.compile_network(source, source.with_name("out"), dtype="s8", calibration=samples)
    assert not source.with_name("out").exists()


def test_bad_options(source, monkeypatch):
    for options, cause in [
        ({"dtype": "f16"}, "f32, bf16, s8 or s4"),
        ({"keep_float": ["conv*"]}, "keep_float needs a dtype"),
        ({"dtype": "s4", "keep_float": ["dense"]}, "'dense' matches no layer"),
        ({"calibration": source}, "calibration needs dtype s8"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mk.compile_network(source, source.with_name("out"), **options)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="'quantize' extra"):
        mk.compile_network(source, source.with_name("out"), dtype="s8", calibration=np.ones((8, *SHAPE)))


def test_without_samples_only_products_are_quantized(source, rng):
    report, x = mk.compile_network(source, path := source.with_name("s8.net"), dtype="s8"), normal(rng, 4, *SHAPE)
    assert "6 left in float, as convolutions need s8, and samples for calibration: conv0" in str(report)
    assert kernels(mk.Network(path).explain(x))[-1].startswith("int8:blocks")
    assert 0.0001 < error_of(path, x) < 0.02


def test_bf16(source, rng):
    mk.compile_network(source.with_name("float.net"), path := source.with_name("bf16.net"), dtype="bf16")
    x, is_native = normal(rng, 4, *SHAPE), has_instructions_for("bfloat16")
    with contextlib.nullcontext([None]) if is_native else pytest.warns(RuntimeWarning, match="slower") as caught:
        steps = mk.Network(path).explain(x)
    assert len(caught) == 1
    assert sum(kernel.startswith("bf16") for kernel in kernels(steps)) == 6
    assert 0.0001 < error_of(path, x) < 0.01
    assert path.stat().st_size < 0.57 * source.stat().st_size
    assert mk.verify(path, source)


@scaled_examples(0.3)
@given(seeds)
def test_bf16_convolutions_are_those_of_the_rounded_numbers(rng):
    shape, weight_shape, attributes = random_geometry(rng)
    if weight_shape[1] == 1:
        shape, attributes["group"] = (shape[0], 1, *shape[2:]), 1
    x, weight = normal(rng, *shape), normal(rng, *weight_shape)
    m, expected = Model(), exact_convolution(x.astype(BF16), weight.astype(BF16), **attributes).astype(np.float32)
    y = m.known("Conv", expected, m.input(x), weight, **attributes)
    assert [kernel[:5] for kernel in kernels(m.check(y, dtype="bf16")[1])] == ["bf16:"]


def test_bf16_keeps_residuals_and_tables_narrow_and_nan_visible(rng):
    m, ids = Model(), rng.integers(4096, size=(1, 16, 4))
    shift = m.input(normal(rng, 1))
    x = m.Conv(m.Add(m.Gather(normal(rng, 4096, 16), m.input(ids)), shift), normal(rng, 16, 16, 1, 1) / 4)
    y = m.Conv(m.Relu(m.Add(m.Conv(x, normal(rng, 16, 16, 1, 1) / 4), x)), normal(rng, 4, 16, 1, 1))
    network, steps = m.check(y, tolerance=2e-2, dtype="bf16")
    assert [step.fused for step in steps if step.fused] == [("to_bfloat16",), ("add_bfloat16", "relu", "to_bfloat16")]
    assert "cast" in steps[0].kernel
    assert np.isnan(network(np.full(1, np.nan, np.float32), ids)).all()


def test_a_float16_model_runs_natively_and_keeps_its_types(source, rng):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    network, x = compiled(convert_float_to_float16(onnx.load(source))), normal(rng, 4, *SHAPE).astype(np.float16)
    assert len(kernels(network.explain(x))) == 7
    assert network(x).dtype == np.float16
    assert distance(network(x), mk.Network(source.with_name("float.net"))(x.astype(np.float32))) < 2e-3
