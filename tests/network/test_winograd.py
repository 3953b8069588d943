"""Winograd's convolution against a direct one in float64, and where compiling chooses it."""

from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from building import Model, assert_near, compiled
from hypothesis import given
from hypothesis import strategies as st
from support import cli, normal, scaled_examples, seeds

import mkldnn_py as mk
from mkldnn_py.compiler.passes import winograd

# What follows the layer: in the model, and in torch. `other` has the shape of the result.
STEPS = {
    "relu": (lambda m, y, other: m.Relu(y), lambda y, other: y.relu()),
    "clip": (lambda m, y, other: m.Clip(y, -0.5, 1.0), lambda y, other: y.clip(-0.5, 1)),
    "sigmoid": (lambda m, y, other: m.Sigmoid(y), lambda y, other: y.sigmoid()),
    "add": (lambda m, y, other: m.Add(y, other), torch.add),
    "mul": (lambda m, y, other: m.Mul(other, y), torch.mul),
}
channels = st.sampled_from([1, 3, 16, 17, 31, 48, 65, 130])


def forcing(side):
    def choose(blueprint, forms):
        return {node.inputs[1]: side for node in blueprint.nodes if node.op == "Conv"}

    return mock.patch.object(winograd, "choose", choose)


def direct(x, weight, bias=None, pads=(1, 1, 1, 1)):
    top, left, bottom, right = pads
    padded = torch.nn.functional.pad(torch.tensor(x).double(), (left, right, top, bottom))
    return torch.conv2d(padded, *(torch.tensor(value).double() for value in (weight, bias) if value is not None))


def kernels(network, *inputs):
    return [step.kernel for step in network.explain(*inputs) if "panels" in step.kernel]


def one_layer(rng, inputs=32, outputs=32, size=24, free=False, **attributes):
    m = Model()
    x = m.input(normal(rng, 1, inputs, size, size), ["batch", inputs, "height", "width"] if free else None)
    weight = normal(rng, outputs, inputs // attributes.get("group", 1), 3, 3)
    return m.proto(m.Conv(x, weight, pads=[1] * 4, **attributes)), m.values[x], weight


@scaled_examples(0.5)
@given(
    rng=seeds,
    side=st.sampled_from([2, 4]),
    shape=st.tuples(st.integers(1, 3), channels, st.integers(3, 35), st.integers(3, 35)),
    outputs=channels,
    pads=st.tuples(*[st.integers(0, 3)] * 4),
    has_bias=st.booleans(),
    steps=st.lists(st.sampled_from(list(STEPS)), max_size=3),
    threads=st.integers(1, 4),
)
def test_it_is_a_convolution(rng, side, shape, outputs, pads, has_bias, steps, threads):
    x, weight = normal(rng, *shape), normal(rng, outputs, shape[1], 3, 3) / (3 * shape[1] ** 0.5)
    bias = [normal(rng, outputs)] * has_bias
    expected = direct(x, weight, *bias, pads=pads)
    other, largest = normal(rng, *expected.shape), float(expected.abs().max())
    m = Model()
    y, operand = m.Conv(m.input(x), weight, *bias, pads=pads), m.input(other)
    for in_model, in_torch in map(STEPS.get, steps):
        y, expected = in_model(m, y, operand), in_torch(expected, torch.tensor(other))
    with forcing(side):
        network = compiled(m.proto(y))
    mk.set_num_threads(threads)
    scale = max(largest, 1) * max(np.abs(other).max(), 1) ** steps.count("mul")
    np.testing.assert_allclose(network(x, other), expected, rtol=0, atol=1e-5 * scale)
    [step] = [step for step in network.explain(x, other) if step.op != "Output"]
    assert f"panels:winograd{side}" in step.kernel
    assert len(step.fused) == len(steps)


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"inputs": 64, "outputs": 64, "size": 56}, "winograd4"),
        ({"inputs": 256, "outputs": 256, "size": 7}, "winograd2"),
        ({"inputs": 256, "outputs": 256, "size": 2}, "direct"),
        ({"inputs": 3}, "direct"),
        ({"strides": [2, 1]}, "direct"),
        ({"dilations": [2, 2]}, "direct"),
        ({"group": 2}, "direct"),
        ({"free": True}, "winograd4"),
    ],
)
def test_it_is_chosen_where_it_pays(rng, options, kernel):
    model, x, _ = one_layer(rng, **options)
    [ran] = kernels(compiled(model), x)
    assert f"panels:{kernel}" in ran


def test_sizes_other_than_the_expected_one_are_right(rng):
    model, usual, weight = one_layer(rng, free=True)
    network = compiled(model, input_shapes=usual.shape)
    for shape in [(1, 32, 1, 1), (3, 32, 2, 61), (2, 32, 90, 5), (0, 32, 4, 4)]:
        x = normal(rng, *shape)
        assert_near(network(x), direct(x, weight).float().numpy())
    assert "winograd4" in kernels(network, normal(rng, 1, 32, 1, 1))[0]


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("value", [300, -1e4, 1e6, 3e38, np.inf, np.nan])
@pytest.mark.parametrize("spoiled", [np.s_[5], np.s_[:]])
def test_one_wild_pixel_changes_only_its_own_window(rng, side, value, spoiled):
    model, x, weight = one_layer(rng)
    with forcing(side):
        network = compiled(model)
    assert f"winograd{side}" in kernels(network, x)[0]
    for row, column in ((9, 9), (0, 0), (11, 12), (23, 16)):
        wild, is_near = x.copy(), np.zeros((24, 24), bool)
        wild[0, spoiled, row, column] = value
        is_near[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
        result, expected = network(wild), direct(wild, weight).numpy()
        assert_near(result[..., ~is_near], expected[..., ~is_near].astype(np.float32), 1e-4)
        if abs(value) < 1e30 or (spoiled == 5 and not np.isfinite(value)):
            assert_near(result[..., is_near], expected[..., is_near].astype(np.float32), 1e-4)


@pytest.mark.parametrize(
    "use",
    [
        lambda m, y: m.Div(m.Clip(y, 0.0, 1.0), m.Add(y, 1e-8)),
        lambda m, y: m.Greater(y, 0.0),
        lambda m, y: m.Cast(m.Relu(y), to=onnx.TensorProto.BOOL),
        lambda m, y: m.Sign(y),
    ],
)
def test_exact_zeros_that_decide_something_stay_exact(rng, use):
    rows, columns = np.ogrid[:26, :26]
    m = Model()
    mask = m.input(np.ones((1, 32, 1, 1), np.float32) * (np.hypot(rows - 13, columns - 11) > 7))
    m.check(use(m, m.Conv(mask, np.abs(normal(rng, 32, 32, 3, 3)))))


def test_a_layer_that_counts_gives_whole_numbers(rng):
    m = Model()
    m.check(m.Conv(m.input(np.float32(rng.random((1, 32, 26, 26)) > 0.5)), np.ones((32, 32, 3, 3))), tolerance=0)


def test_weights_that_are_not_finite_stay_as_they_are(rng):
    m, weight = Model(), normal(rng, 32, 32, 3, 3)
    weight[0, 0, 0, 0] = np.inf
    [step, *_] = m.check(m.Conv(m.input(np.abs(normal(rng, 1, 32, 24, 24))), weight))[1]
    assert "panels:direct" in step.kernel


def test_the_report_the_flag_and_compiling_again(rng, tmp_path):
    model, x, weight = one_layer(rng)
    source, fast, plain = (tmp_path / name for name in ("model.onnx", "fast.net", "plain.net"))
    onnx.save(model, source)
    report = mk.compile_network(source, fast)
    assert (report.winograd, report.winograd_bytes) == ({"conv0": 4}, 3 * weight.nbytes)
    assert "Winograd F(4x4) in 1: conv0" in str(report)
    mk.verify(fast, source)
    for given_source in (source, fast):
        assert "Winograd" not in cli("compile", given_source, "-o", plain, "--no-winograd").stdout
        assert "panels:direct" in kernels(mk.Network(plain), x)[0]
        assert_near(mk.Network(plain)(x), direct(x, weight).float().numpy())
        mk.verify(plain, source)
    assert mk.compile_network(plain, plain).winograd == {"conv0": 4}
