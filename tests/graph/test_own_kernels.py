"""Partitions that oneDNN would get wrong, or leak for, run on our own kernels."""

import families
import numpy as np
import pytest
from checked_graph import Checked
from random_graphs import random_graph, scrambled_graph
from support import normal

from mkldnn_py.graph import Graph, trust

pytestmark = pytest.mark.isa


@pytest.fixture
def never_onednn(monkeypatch):
    monkeypatch.setattr(trust, "is_ever_right", lambda partition: False)


def check_without_onednn(g):
    if all(partition.supported for partition in g.graph.partition()):
        assert all(part._kernel is None for part in g.check(tolerance=1e-3).compiled)


@pytest.mark.parametrize("name", families.FAMILIES)
def test_they_run_every_family(never_onednn, name):
    check_without_onednn(families.build(name))


@pytest.mark.parametrize("make", [random_graph, scrambled_graph])
def test_they_run_random_graphs(never_onednn, make):
    for seed in range(100):
        check_without_onednn(make(np.random.default_rng(seed)))


@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 255), (np.int8, -128)])
def test_int8_sums_are_exact(rng, dtype, value):
    g = Checked(rng)
    x = g.dequantize(g.input(array=np.full((1, 64, 4, 4), value, dtype)), scale=1.0)
    weights = [g.dequantize(g.constant(np.full(shape, 127, np.int8)), scale=1.0) for shape in ((8, 64, 1, 1), (4, 8))]
    g.output(g.conv(x, weights[0]), g.matmul(x, weights[1]))
    g.check(tolerance=0)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.max_pool(x, kernel=2),
        lambda g, x: g.reduce_max(x, axes=[2, 3]),
        lambda g, x: g.minimum(x, g.constant(np.float32([0]))),
        lambda g, x: g.softmax(x, axis=1),
    ],
)
def test_ops_that_compare_keep_nan(rng, build):
    g, x = Checked(rng), normal(rng, 1, 8, 4, 4)
    x[0, 1, 1, 0], x[0, 2, :2, :2] = np.nan, -np.inf
    g.output(y := build(g, g.input(array=x)))
    np.testing.assert_allclose(g.graph.compile()(x)[0], g.values[y.id], atol=1e-5)


def test_a_nan_that_arises_inside_shows():
    g, x = Graph(), np.float32([[0, 1]])
    value = g.input(x.shape)
    g.output(g.relu(g.divide(value, value)))
    np.testing.assert_array_equal(g.compile()(x)[0], [[np.nan, 1]])


def test_ordinary_values_still_run_in_onednn(rng):
    g = Checked(rng)
    g.output(g.relu(g.matmul(g.input(5, 24), g.weight(24, 7))))
    [part] = g.check().compiled
    assert part._kernel is not None and "_on_own_kernels" not in vars(part)
