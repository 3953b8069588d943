import numpy as np
import pytest
from hypothesis import given, note
from random_graphs import random_graph, random_network, scrambled_graph
from support import seeds

pytestmark = pytest.mark.isa


def noted(g):
    note([f"{op.kind}{[(x.shape, x.strides) for x in op.inputs]}" for op in g.graph.ops])
    return g


def check(g):
    partitions = g.graph.partition()
    if all(partition.supported for partition in partitions):
        g.check(tolerance=1e-3)
    else:
        assert all(partition.supported or partition.ops[0].wildcard for partition in partitions)


@given(seeds)
def test_random_graphs(rng):
    check(noted(random_graph(rng)))


@given(seeds)
def test_random_networks(rng):
    check(noted(random_network(rng)))


@given(seeds)
def test_random_layouts(rng):
    check(noted(scrambled_graph(rng)))


@pytest.mark.parametrize("seed", [29, 209, 285, 323, 1120, 1213, 1287, 1993, 2482, 2723, 2925, 4979, 5555, 5853])
def test_graphs_that_onednn_gets_wrong_unaided(seed):
    check(random_graph(np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", [366, 390, 699, 2351, 2370, 2508, 5192, 5828])
def test_layouts_that_onednn_gets_wrong_unaided(seed):
    check(scrambled_graph(np.random.default_rng(seed)))
