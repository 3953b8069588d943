"""Ops at the edges of their shapes and values."""

import itertools

import numpy as np
import onnx
import pytest
from building import Model, assert_as_onnx_runtime, compiled
from onnx import helper
from support import normal, peak_bytes

import mkldnn_py as mk


def test_reductions_over_axes_of_size_one_in_any_order(rng):
    m = Model()
    x = m.input(normal(rng, 3, 1, 1, 4, 2))
    views = [m.Transpose(x, perm=perm) for perm in list(itertools.permutations(range(5)))[::6]]
    m.check(*[m.ReduceSum(view, axes) for view in views for axes in itertools.combinations(range(5), 3)])


def without_reference(op, x, *others, **attributes):
    m = Model()
    m.nodes.append(
        helper.make_node(op, [m.input(x), *[m.constant(v) if len(v) else "" for v in others]], ["y"], **attributes)
    )
    m.values["y"] = x
    return m.proto("y")


def test_pad_may_cut_what_it_adds():
    x = np.float32([1, 2])
    assert compiled(without_reference("Pad", x, [10**12, -(10**12)]))(x).tolist() == [0, 0]
    assert compiled(without_reference("Pad", x, [-3, 4]))(x).tolist() == [0, 0, 0]


def test_the_length_of_integers_does_not_overflow():
    x = np.int32([50000, 50000])
    assert compiled(without_reference("ReduceL2", x))(x).tolist() == [70710]


def test_a_resize_past_the_limit_is_refused():
    with pytest.raises(mk.SourceError, match="stretch no axis past"):
        compiled(without_reference("Resize", np.float32([1]), [], [], [5 * 10**8], mode="cubic"))


def test_compile_writes_no_file_that_cannot_be_opened():
    with pytest.raises(mk.SourceError, match="13 axes"):
        compiled(without_reference("Neg", np.ones((1,) * 13, np.float32)))


def test_output_names_may_be_any_iterable():
    x = np.float32([1])
    network = compiled(without_reference("Neg", x))
    assert network.run(iter(["y"]), {"x0": x}) == network.run(np.array(["y"]), {"x0": x}) == [-1]
    with pytest.raises(ValueError, match="output_names"):
        network.run(5, {"x0": x})


def parsed(opset, text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> f {text}')


def test_an_attention_mask_of_integers_is_added(rng):
    x, mask = normal(rng, 1, 1, 3, 4), np.triu(np.full((3, 3), -2), 1)
    model = parsed(23, "(float[1,1,3,4] x, int64[3,3] mask) => (float[1,1,3,4] y) { y = Attention(x, x, x, mask) }")
    shares = np.exp(x @ x.mT / 2 + mask)
    np.testing.assert_allclose(compiled(model)(x, mask), shares / shares.sum(-1, keepdims=True) @ x, atol=1e-5)


@pytest.mark.parametrize("stash_type", [1, 10, 11, 16])
def test_a_norm_may_ask_for_any_type_of_statistics(stash_type):
    x = np.float32([[0, 2]])
    network = compiled(without_reference("LayerNormalization", x, [1.0, 3.0], stash_type=stash_type))
    np.testing.assert_allclose(network(x), [[-1, 3]], atol=1e-4)


def test_padding_gives_a_convolution_something_to_read():
    m = Model()
    m.check(m.Conv(m.Pad(m.input(np.zeros((1, 1, 0), np.float32), [1, 1, "n"]), [0, 0, 2] * 2), [[[1.0, 2, 3]]], [7.0]))


def test_a_scale_for_each_channel_beside_one_zero_point():
    m, x, grid = Model(), np.uint8([[[[5]]]]), (1.0, np.uint8(0))
    weight = np.ones((2, 1, 1, 1), np.int8), [2.0, 3.0], np.int8(0)
    m.check(m.known("QLinearConv", np.uint8([10, 15]).reshape(1, 2, 1, 1), m.input(x), *grid, *weight, *grid))


def test_quantizing_divides_in_the_type_that_it_names():
    model = parsed(23, "(float[3] x) => (uint8[3] y) <float s = {1}> { y = QuantizeLinear<precision = 10>(x, s) }")
    assert compiled(model)(np.float32([100.52, 2.5004, 200.56])).tolist() == [100, 2, 200]  # ties, in float16


def test_a_split_counts_its_unnamed_outputs():
    model = parsed(13, "(float[6] x) => (float[n] a) { a, b, c = Split(x) }")
    model.graph.node[0].output[1:] = ["", ""]
    assert compiled(model)(np.arange(6, dtype=np.float32)).tolist() == [0, 1]


def test_a_model_may_find_nan_by_comparing():
    m = Model()
    x = m.input(np.float32([1, np.nan]))
    m.check(m.Where(m.Equal(x, x), x, 8.0))


def test_an_onnx_file_must_be_compiled_first(tmp_path):
    onnx.save(without_reference("Neg", np.float32([1])), tmp_path / "model.onnx")
    with pytest.raises(mk.Error, match="compile"):
        mk.Network(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "values", [["a" * 10_000] + [1] * 10_000, [[[[1.0] * 1000] * 1000] * 1000] * 1000, [[1.0] * 10_000] * 10_000 + [1]]
)
def test_a_list_is_refused_before_it_is_built(values):
    m = Model()
    network = compiled(m.proto(m.Neg(m.input(np.float32([1]), ["n"]))))

    def refused():
        with pytest.raises(mk.Error):
            network(values)

    assert peak_bytes(refused) < 10 << 20


def test_folding_lets_go_of_what_it_has_read():
    chain = " ".join(f"v{index + 1} = Add(v{index}, c)" for index in range(40))
    constants = "<float a = {0}, float b = {1000000}, float c = {1}>"
    model = parsed(21, f"(float[1] x) => (float[n] y) {constants} {{ v0 = Range(a, b, c) {chain} y = Add(v40, x) }}")
    assert peak_bytes(lambda: compiled(model)) < 40 << 20
    assert compiled(model)(np.float32([1]))[5] == 46


@pytest.mark.parametrize("stride", [1, 2])
def test_small_groups_share_a_vector_and_keep_a_nan_to_themselves(rng, stride):
    m, x = Model(opset=17), normal(rng, 2, 70, 9, 30)
    options = {"group": 35, "pads": [1] * 4, "strides": [stride] * 2}
    y = m.Conv(m.input(x, ("n", 70, "h", "w"), "x"), normal(rng, 70, 2, 3, 3), normal(rng, 70), **options)
    model = m.proto(m.Sigmoid(y))
    network = assert_as_onnx_runtime(model, {"x": x})
    assert ":small groups" in str(network.explain(x))
    x[0, 5, 4, 4] = np.nan
    assert np.flatnonzero(np.isnan(network(x)).any((0, 2, 3))).tolist() == [4, 5]
