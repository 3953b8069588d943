"""Ops at the edges of their shapes and values."""

import itertools

import numpy as np
import pytest
from building import Model, compiled
from onnx import helper
from support import normal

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
