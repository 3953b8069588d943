import numpy as np
import pytest
from hypothesis import given, note
from random_graphs import random_graph, random_network
from support import seeds

pytestmark = pytest.mark.isa


def check(g):
    partitions = g.graph.partition()
    if all(partition.supported for partition in partitions):
        g.check(tolerance=1e-3)
    else:
        assert all(partition.supported or partition.ops[0].wildcard for partition in partitions)


@given(seeds)
def test_random_graphs(rng):
    g = random_graph(rng)
    note([f"{op.kind}{[x.shape for x in op.inputs]}" for op in g.graph.ops])
    check(g)


@given(seeds)
def test_random_networks(rng):
    g = random_network(rng)
    note([f"{op.kind}{[x.shape for x in op.inputs]}" for op in g.graph.ops])
    check(g)


@pytest.mark.parametrize("seed", [29, 209, 285, 323, 1120, 1213, 1287, 1993, 2482, 2723, 2925, 4979, 5555, 5853])
def test_graphs_that_onednn_gets_wrong_unaided(seed):
    check(random_graph(np.random.default_rng(seed)))
