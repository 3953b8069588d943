"""What narrowing must leave alone, and what it must own up to."""

import numpy as np
import onnx
import pytest
from building import Model, compiled, parsed
from quantizing import distance
from support import normal

import mkldnn_py as mk

pytestmark = pytest.mark.filterwarnings("ignore:.*no bf16 instructions")


def calibrated(tmp_path, model, samples, **options):
    onnx.save(model, tmp_path / "model.onnx")
    report = mk.compile_network(tmp_path / "model.onnx", tmp_path / "net", dtype="s8", calibration=samples, **options)
    return report, mk.Network(tmp_path / "net")


@pytest.mark.parametrize("dtype", ["bf16", "s8", "s4"])
def test_positions_reach_their_sine_unrounded(rng, dtype):
    m = Model()
    positions = m.Cast(m.input(np.arange(3000, 3064).reshape(64, 1)), to=1)
    y = m.MatMul(m.Sin(m.MatMul(positions, np.geomspace(1, 1e-3, 64)[None])), normal(rng, 64, 64))
    network = compiled(m.proto(y), dtype=dtype)
    first, *_, last = (step.kernel for step in network.explain(**m.feed) if step.op != "Cast")
    assert "panels" in first and last.startswith(("int", "bf16"))
    assert distance(network(**m.feed), m.values[y]) < (0.12 if dtype == "s4" else 0.02)


def test_a_layer_whose_samples_are_constant_stays_in_float(tmp_path, rng):
    m = Model()
    x, state = (m.input(normal(rng, 1, 32), ("n", 32)) for _ in range(2))
    y = m.Add(m.MatMul(x, normal(rng, 32, 32)), m.MatMul(state, normal(rng, 32, 32)))
    report, network = calibrated(tmp_path, m.proto(y), {x: normal(rng, 32, 32), state: np.zeros((32, 32))})
    assert (list(report.narrow), list(report.left_in_float)) == (["matmul0"], ["matmul1"])
    assert distance(network(**m.feed), m.values[y]) < 0.03


def test_each_output_has_its_error_and_a_large_one_warns(tmp_path, rng):
    m, weight = Model(), normal(rng, 32, 32)
    x = m.input(normal(rng, 1, 32), ("n", 32))
    for _ in range(12):  # each layer does little harm, and chaos multiplies it
        x = m.Tanh(m.MatMul(x, normal(rng, 32, 32) / 2.2))
    large = m.Mul(m.MatMul("x0", weight), 1e6)
    samples = normal(rng, 16, 32)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(RuntimeWarning, match=f"output '{x}' differs"):
        patch.setattr("mkldnn_py.compiler.calibration._MUCH_HARM", np.inf)
        report, network = calibrated(tmp_path, m.proto(large, x), samples)
    measured = map(distance, network(samples), compiled(m.proto(large, x))(samples))
    assert report.errors == pytest.approx(dict(zip((large, x), measured, strict=True)), rel=1e-3)
    assert report.error == report.errors[x] > 10 * report.errors[large]


def test_masked_positions_are_left_out_of_the_error(tmp_path, rng):
    m, mask = Model(), np.tile(np.arange(6) < 3, (8, 1)).astype(np.int64)
    x = m.input(normal(rng, 1, 6, 32), ("n", 6, 32))
    hidden = m.Cast(m.Equal(m.Unsqueeze(m.input(mask[:1], ("n", 6), "attention_mask"), [2]), 0), to=1)
    model = m.proto(m.Add(m.MatMul(x, normal(rng, 32, 32)), m.Mul(hidden, 1e4)))
    samples = {x: normal(rng, 8, 6, 32), "attention_mask": mask}
    report, network = calibrated(tmp_path, model, samples)
    assert report.error == pytest.approx(
        distance(network(**samples)[:, :3], compiled(model)(**samples)[:, :3]), rel=1e-3
    )


def test_a_nan_that_arises_before_quantizing_raises(tmp_path, rng):
    m = Model()
    y = m.MatMul(m.Log(m.input(np.ones((1, 32), np.float32), ("n", 32))), normal(rng, 32, 32))
    report, network = calibrated(tmp_path, m.proto(y), np.exp(normal(rng, 16, 32)))
    assert report.narrow
    with pytest.raises(ValueError, match="NaN"):
        network(-np.ones((1, 32), np.float32))


def test_long_sums_of_bytes_do_not_wrap(tmp_path):
    length = 70_000
    model = parsed(
        f"(float[n, {length}] x) => (float[n, 4] y) {{ y = MatMul(x, w) }}", w=np.ones((length, 4), np.float32)
    )
    samples = np.ones((8, length), np.float32) * np.linspace(0.5, 1, 8, dtype=np.float32)[:, None]
    for network in (calibrated(tmp_path, model, samples)[1], compiled(model, dtype="s8")):
        np.testing.assert_allclose(network(samples[-1:]), length, rtol=0.01)


def test_a_table_of_factors_is_kept_and_one_that_is_normalised_is_not(tmp_path, rng):
    m = Model()
    x, cosines = (m.Gather(normal(rng, 1024, 64), m.input(np.arange(5))) for _ in range(2))
    x = m.Mul(x, m.Reciprocal(m.Sqrt(m.ReduceMean(m.Pow(x, 2.0), [-1]))))
    onnx.save(m.proto(m.MatMul(m.Mul(x, cosines), normal(rng, 64, 8))), source := tmp_path / "model.onnx")
    assert list(mk.compile_network(source, tmp_path / "net", dtype="s4").left_in_float) == ["gather1"]
