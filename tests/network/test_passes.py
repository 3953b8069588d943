"""Each pass gives right values, does its rewrite, and leaves alone what others read."""

import math

import numpy as np
import onnx
import pytest
from building import Model
from support import normal

import mkldnn_py as mk


def started(rng, *shape, opset=21):
    m = Model(opset)
    return m, m.input(normal(rng, *shape))


def tanh_gate(m, x, cube):
    return m.Add(m.Tanh(m.Mul(m.Add(x, m.Mul(cube, 0.044715)), math.sqrt(2 / math.pi))), 1.0)


def ramp(m, x):
    return m.Clip(m.Add(x, 3.0), 0.0, 6.0)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("gelu_erf", lambda m, x: m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0)), 0.5)),
        ("gelu_erf", lambda m, x: m.Mul(x, m.Mul(0.5, m.Add(1.0, m.Erf(m.Mul(x, 0.5**0.5)))))),
        ("gelu_erf", lambda m, x: m.Mul(m.Mul(x, [0.5]), m.Add(m.Erf(m.Div(x, [2**0.5])), [1.0]))),
        ("gelu_tanh", lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 3.0)))),
        ("gelu_tanh", lambda m, x: m.Mul(0.5, m.Mul(x, tanh_gate(m, x, m.Mul(x, m.Mul(x, x)))))),
        ("swish", lambda m, x: m.Mul(m.Sigmoid(x), x)),
        ("swish", lambda m, x: m.Mul(x, m.Sigmoid(m.Mul(x, 1.702)))),
        ("hardswish", lambda m, x: m.Mul(x, m.HardSigmoid(x, alpha=1 / 6))),
        ("hardswish", lambda m, x: m.Div(m.Mul(x, ramp(m, x)), 6.0)),
        ("hardswish", lambda m, x: m.Mul(x, m.Div(ramp(m, x), 6.0))),
        ("mish", lambda m, x: m.Mul(x, m.Tanh(m.Softplus(x)))),
        ("clip", lambda m, x: m.Clip(x, "", 0.5)),
    ],
)
def test_written_out_activations_are_fused(rng, name, build):
    m, x = started(rng, 1, 16, 5, 5)
    [step, *_] = m.check(build(m, m.Conv(x, normal(rng, 16, 16, 1, 1))))[1]
    assert step.fused == (name,)


def test_near_misses_are_left_alone(rng):
    m, x = started(rng, 4, 16)
    other = m.Tanh(x)
    outputs = [
        m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 1.5)), 1.0)), 0.5),
        m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0)), 0.6),
        m.Mul(other, m.Sigmoid(x)),
        m.Mul(x, m.Sigmoid(m.Mul(x, [[[1.0]]]))),
        m.Clip(x, 1.0, -1.0),
    ]
    m.check(*outputs)


def test_a_residual_block_is_one_step_for_each_convolution(rng):
    m, x = started(rng, 2, 16, 6, 6)
    first = m.Relu(m.Conv(m.Pad(x, [0, 0, 1, 0, 0, 0, 1, 2]), normal(rng, 16, 16, 3, 3) / 9))
    normed = m.BatchNormalization(m.Conv(first, normal(rng, 16, 16, 1, 1)), *np.abs(normal(rng, 4, 16)))
    y = m.GlobalAveragePool(m.Relu(m.Add(first, m.Mul(normed, normal(rng, 16, 1, 1)))))
    steps = m.check(y)[1]
    assert [(step.op, step.fused) for step in steps] == [
        ("Conv", ("relu",)),
        ("Conv", ("add", "relu")),
        ("GlobalAveragePool", ()),
    ]
    assert steps[1].input_layout == steps[1].output_layout == "channels-last"


@pytest.mark.parametrize("kept", range(4))
def test_a_value_that_is_also_an_output_keeps_its_own_values(rng, kept):
    m, x = started(rng, 1, 16, 4, 4)
    skip = m.Conv(x, normal(rng, 16, 16, 1, 1))
    conv = m.Conv(x, normal(rng, 16, 16, 1, 1))
    normed = m.BatchNormalization(conv, *np.abs(normal(rng, 4, 16)))
    total = m.Add(normed, skip)
    m.check(m.Relu(total), (skip, conv, normed, total)[kept])


def test_a_sum_is_not_made_in_a_buffer_that_a_view_or_a_concat_still_needs(rng):
    m, x = started(rng, 1, 16, 4, 4)
    skips = [m.Conv(x, normal(rng, 16, 16, 1, 1)) for _ in range(2)]
    view, joined = m.Transpose(skips[0], perm=[0, 2, 3, 1]), m.Concat(skips[1], skips[0], axis=0)
    sums = [m.Add(m.Conv(x, normal(rng, 16, 16, 1, 1)), skip) for skip in (*skips, x)]
    m.check(m.Add(m.Concat(*sums[:2], axis=0), joined), sums[2], m.Neg(view))


def test_a_shared_weight_is_not_changed_by_a_fold(rng):
    m, x = started(rng, 1, 16, 4, 4)
    weight = m.constant(normal(rng, 16, 16, 1, 1))
    m.check(
        m.Mul(m.Conv(x, weight), 3.0),
        m.Conv(x, weight, strides=[2, 2]),
        m.ConvTranspose(x, weight),
        m.Mul(weight, m.ReduceMax(x)),
    )


@pytest.mark.parametrize("centres", [True, False])
def test_written_out_norms(rng, centres):
    m, x = started(rng, 2, 5, 24)
    d = m.Sub(x, m.ReduceMean(x, [2])) if centres else m.Cast(x, to=1)
    root = m.Sqrt(m.Add(m.ReduceMean(m.Pow(d, 2.0), [-1]), 1e-5))
    y = m.Mul(normal(rng, 24), m.Div(d, root) if centres else m.Mul(d, m.Div(1.0, root)))
    [step] = m.check(m.Add(y, normal(rng, 24)) if centres else y)[1]
    assert step.kernel == ("layer norm" if centres else "RMS norm")


@pytest.mark.parametrize("masking", ["none", "added", "filled", "guarded"])
@pytest.mark.parametrize("length", [1, 7, 70])
def test_attention_is_one_product_and_one_kernel(rng, masking, length):
    m, x = started(rng, 2, length, 48)
    seen = m.input((np.arange(length) <= length // 2) & np.array([True, masking != "guarded"]).reshape(2, 1, 1, 1))
    q, k, v = (m.Reshape(m.Add(m.MatMul(x, normal(rng, 48, 48) / 7), normal(rng, 48)), [0, 0, 4, 12]) for _ in range(3))
    q, k, v = m.Transpose(q, perm=[0, 2, 1, 3]), m.Transpose(k, perm=[0, 2, 3, 1]), m.Transpose(v, perm=[0, 2, 1, 3])
    scores = m.MatMul(m.Mul(q, 0.5), m.Mul(k, 0.5)) if masking == "guarded" else m.Div(m.MatMul(q, k), 4.0)
    if masking == "filled":
        scores = m.Where(seen, scores, -3e38)
    elif masking != "none":
        scores = m.Add(scores, m.Where(seen, 0.0, -np.inf))
    weights = m.Softmax(scores, axis=3)
    weights = m.Where(m.IsNaN(weights), 0.0, weights) if masking == "guarded" else weights
    steps = m.check(m.Reshape(m.Transpose(m.MatMul(weights, v), perm=[0, 2, 1, 3]), [0, 0, 48]))[1]
    assert [step.kernel.removesuffix(":in place") for step in steps if step.op != "Where"] == [
        "panels:product",
        "attention",
    ]


def test_each_op_means_what_its_opset_says(rng):
    m, x = started(rng, 2, 3, 4, opset=11)
    m.values[y := m.Softmax(x, axis=1)] = (e := np.exp(m.values[x])) / e.sum((1, 2), keepdims=True)
    m.check(y, m.ReduceSum(x, axes=[1]), m.Unsqueeze(x, axes=[0]), *m.Split(x, axis=2, split=[1, 3], outputs=2))


@pytest.mark.parametrize("fault", ["hidden by the mask", "zeroed by the guard"])
def test_attention_drops_the_nan_that_its_graph_drops(rng, fault):
    m, query = started(rng, 3, 4)
    keys = m.input(normal(rng, 4, 5) * (np.arange(5) < 4))
    scores = m.MatMul(query, m.Div(keys, m.ReduceL2(keys, [0])))
    weights = m.Softmax(m.Where(np.arange(5) < 4, scores, -1e4) if fault == "hidden by the mask" else scores)
    weights = m.Where(m.IsNaN(weights), 0.0, weights) if fault == "zeroed by the guard" else weights
    y = m.MatMul(weights, m.input(normal(rng, 5, 2)))
    assert np.isfinite(m.values[y]).all()
    assert m.check(y)[1][-1].kernel == "attention"


def test_a_matrix_that_many_products_share_is_stored_once(rng, tmp_path):
    m, x = started(rng, 2, 3, 64)
    matrix = m.constant(normal(rng, 64, 64) / 8)
    for _ in range(6):
        x = m.Tanh(m.Mul(m.MatMul(x, matrix), 0.9))
    m.check(x)
    onnx.save(m.proto(x), tmp_path / "model.onnx")
    assert len(mk.compile_network(tmp_path / "model.onnx", tmp_path / "model.net").packed) == 1


def test_a_residual_may_have_fewer_axes(rng):
    m, x = started(rng, 1, 4, 5)
    m.check(m.Add(m.Conv(x, normal(rng, 1, 4, 1)), m.Relu(m.input(normal(rng, 1, 5)))))


def copies(steps):
    return [step.name for step in steps if "copy" in step.kernel and step.op != "Output"]


def test_joining_channels_takes_no_copy(rng):
    m, x = started(rng, 2, 16, 9, 9)
    parts = [m.Conv(x, normal(rng, 20, 16, 1, 1) / 4)]
    for _ in range(3):  # as in a DenseNet, each layer reads all that came before
        joined = m.Concat(*parts, axis=1)
        parts.append(m.Relu(m.Conv(joined, normal(rng, 13, m.shape(joined)[1], 3, 3) / 16, pads=[1] * 4)))
    steps = m.check(m.Concat(*parts, axis=1))[1]
    assert set(copies(steps)) <= {"conv0"}  # which turns the input channels-last


def test_a_part_of_two_concatenations_is_in_both(rng):
    m, x = started(rng, 1, 16, 6, 6)
    a, b, c = (m.Conv(x, normal(rng, width, 16, 1, 1)) for width in (16, 5, 40))
    m.check(m.Concat(a, b, axis=1), m.Concat(c, a, x, axis=1), m.Concat(b, b, axis=1), m.Add(a, x))


def test_a_batch_norm_before_a_layer_is_one_pass_with_its_activation(rng):
    m, x = started(rng, 2, 19, 5, 5)
    [step, *_] = m.check(m.Relu(m.BatchNormalization(x, *np.abs(normal(rng, 4, 19)) + 0.1)))[1]
    assert (step.op, step.fused[-1]) == ("Scale", "relu")


def test_an_activation_is_fused_across_a_change_of_view(rng):
    m, x = started(rng, 2, 6, 24)
    heads = m.Relu(m.Reshape(m.MatMul(x, normal(rng, 24, 32)), [2, 6, 4, 8]))
    turned = m.Add(m.Transpose(m.MatMul(m.Neg(x), normal(rng, 24, 32)), perm=[0, 2, 1]), m.input(normal(rng, 2, 32, 6)))
    assert [step.fused for step in m.check(heads, turned)[1] if step.op == "Linear"] == [("relu",), ("add",)]
