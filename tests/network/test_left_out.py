"""Work that is left out, or done in another order: chains of layers, unread rows, and padding."""

from unittest import mock

import numpy as np
import onnx
import pytest
from building import Model, assert_near, compiled, declared
from hypothesis import given
from support import normal, scaled_examples, seeds

import mkldnn_py as mk

WIDTH, HEADS = 32, 2


def kernels(network, **feed):
    return " ".join(step.kernel for step in network.explain(**feed))


def block(rng):
    """Return one of the kinds of chain, with free sizes."""
    m, inputs, wide = Model(opset=17), int(rng.choice([16, 24])), rng.choice([40, 96])
    x = y = m.input(normal(rng, 1, inputs, 13, 13), ("n", inputs, "h", "w"), "x")
    kinds, stride = rng.choice(["pdp", "pdp", "pd", "dp", "dpp", "pp"]), rng.choice([1, 1, 2, 3])
    y = m.Relu(m.Conv(y, normal(rng, inputs, inputs, 3, 3) / 12, pads=[1] * 4))
    residual = y
    for k, kind in enumerate(kinds):
        channels, kernel, dilation = m.shape(y)[1], rng.choice([3, 3, 5, 2]), rng.choice([1, 1, 2])
        outputs = channels if kind == "d" else inputs if k == len(kinds) - 1 else wide
        if kind == "p":
            y = m.Conv(y, normal(rng, outputs, channels, 1, 1) / 6, normal(rng, outputs))
        else:
            pads = [(kernel - 1) * dilation // 2] * 4 if rng.integers(3) else rng.integers(0, 6, 4).tolist()
            options = {"group": channels, "pads": pads, "strides": [stride] * 2, "dilations": [dilation] * 2}
            y = m.Conv(y, normal(rng, channels, 1, kernel, kernel) / 3, normal(rng, channels), **options)
        y = y if k == len(kinds) - 1 else m.HardSwish(y) if rng.integers(2) else m.Clip(y, 0.0, 6.0)
    keeps_sizes = m.shape(y) == m.shape(residual) and ("d" not in kinds or stride == 1)
    return m.proto(m.Add(y, residual) if keeps_sizes else y), m.shape(x)[1]


@scaled_examples(0.075)
@given(seeds)
def test_chains_give_the_bits_of_their_layers(tmp_path_factory, rng):
    (model, channels), folder = block(rng), tmp_path_factory.mktemp("chain")
    options = {"dtype": "s8", "calibration": normal(rng, 8, channels, 13, 13)} if rng.integers(3) == 0 else {}
    onnx.save(model, folder / "onnx")
    with mock.patch("mkldnn_py.compiler.calibration._MUCH_HARM", np.inf):
        mk.compile_network(folder / "onnx", folder / "chained", **options)
        with mock.patch("mkldnn_py.compiler.chains.planned", return_value=[]):
            mk.compile_network(folder / "onnx", folder / "apart", **options)
    chained, apart = (mk.Network(folder / name, threads=int(rng.integers(1, 4))) for name in ("chained", "apart"))
    for shape in ((1, 13, 13), (2, *rng.integers(13, 60, 2)), (3, 101, 130), (1, 2000, 70)):
        x = normal(rng, shape[0], channels, *shape[1:])
        np.testing.assert_array_equal(chained(x), apart(x))
    assert ":in bands" in kernels(mk.Network(folder / "chained", threads=1), x=x) and ":in bands" not in kernels(
        apart, x=x
    )


def encoder(rng, ending, hidden=-3e38):
    m = Model()
    x = m.Gather(normal(rng, 50, WIDTH), m.input(rng.integers(50, size=(2, 5)), ("b", "t"), "input_ids"))
    shown = m.Cast(m.input(np.ones((2, 5), np.int64), ("b", "t"), "attention_mask"), to=1)
    mask = m.Mul(m.Sub(1.0, m.Unsqueeze(shown, [1, 2])), hidden)

    def linear(x, outputs=WIDTH):
        return m.Add(m.MatMul(x, normal(rng, m.shape(x)[-1], outputs) / 6), normal(rng, outputs))

    for _ in range(3):
        orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
        q, k, v = (m.Transpose(m.Reshape(linear(x), [0, 0, HEADS, -1]), perm=order) for order in orders)
        y = m.MatMul(m.Softmax(m.Add(m.Mul(m.MatMul(q, k), 0.25), mask)), v)
        y = m.Reshape(m.Transpose(y, perm=orders[0]), [0, 0, WIDTH])
        x = m.LayerNormalization(m.Add(linear(y), x), normal(rng, WIDTH))
        x = m.LayerNormalization(m.Add(linear(m.Relu(linear(x, 300))), x), normal(rng, WIDTH))
    endings = {
        "first": lambda: linear(m.Gather(x, np.int64(0), axis=1), 3),
        "pooled": lambda: m.ReduceSum(m.Mul(x, m.Unsqueeze(shown, [2])), [1]),
        "unmasked mean": lambda: m.ReduceMean(x, [1]),
        "all": lambda: x,
    }
    model = m.proto(endings[ending]())
    if ending == "all":
        model.graph.output[0].CopyFrom(declared(x, m.values[x], ("b", "t", WIDTH)))
    return model


def texts(rng):
    """It has padding on either side, holes, and empty rows."""
    batch, length = rng.integers(1, 6), rng.choice([1, 2, 7, 40, 70])
    ends, positions = rng.integers(0, length + 1, (2, batch, 1)), np.arange(length)
    mask = (positions < ends[0]) & ((positions >= ends[1]) | (rng.random((batch, 1)) < 0.7))
    mask &= rng.random(mask.shape) < rng.choice([1, 1, 0.5])
    return {"input_ids": rng.integers(50, size=mask.shape), "attention_mask": mask.astype(np.int64)}


@pytest.mark.parametrize("dtype", ["f32", "s8"])
@pytest.mark.parametrize(("ending", "layers"), [("first", 9), ("pooled", 12), ("all", 12), ("unmasked mean", 0)])
def test_padding_is_skipped_where_nothing_reads_it(rng, ending, layers, dtype):
    model = encoder(rng, ending)
    network = compiled(model, dtype=dtype, zero_padding=ending == "all")
    with (
        mock.patch("mkldnn_py.compiler.passes.padded_rows.skip"),
        mock.patch("mkldnn_py.compiler.passes.unread_rows.leave_out"),
    ):
        plain = compiled(model, dtype=dtype)
    for _ in range(60):
        expected = plain(**(feed := texts(rng))) * (feed["attention_mask"][..., None] if ending == "all" else 1)
        assert_near(network(**feed), expected.astype(np.float32), 1e-5 if dtype == "f32" else 0.02)
    feed = {name: np.ones((2, 9), np.int64) for name in feed}
    assert (kernels(network, **feed).count("no padding"), kernels(plain, **feed).count("no padding")) == (layers, 0)
    rows = [step.shape[-2] for step in network.explain(**feed) if "Linear" in step.op]
    assert rows[8:12] == ([9, 1, 1, 1] if ending == "first" else [9] * 4)


def test_a_mask_that_only_lowers_scores_hides_nothing(rng):
    import onnxruntime

    model = encoder(rng, "first", hidden=-2.0)
    network, session = compiled(model), onnxruntime.InferenceSession(model.SerializeToString())
    for feed in (texts(rng) for _ in range(20)):
        assert_near(network(**feed), session.run(None, feed)[0], 1e-4)


def test_zero_padding_verifies_and_needs_a_mask(tmp_path, rng):
    onnx.save(encoder(rng, "all"), tmp_path / "onnx")
    mk.compile_network(tmp_path / "onnx", tmp_path / "net", zero_padding=True)
    assert mk.verify(tmp_path / "net", tmp_path / "onnx")
    with pytest.raises(ValueError, match="zero_padding needs an input 'attention_mask'"):
        compiled(block(rng)[0], zero_padding=True)
