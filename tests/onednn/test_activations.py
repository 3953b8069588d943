"""Every column of the table of activations means the same function."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mkldnn_py as mk
from mkldnn_py.graph import Graph
from mkldnn_py.values import activations

X = np.arange(-47, 49, dtype=np.float32).reshape(6, 16) / 7


@pytest.mark.isa
@pytest.mark.parametrize("name", activations.ACTIVATIONS)
def test_the_kernel_computes_the_meaning(name):
    attr = mk.Attr().eltwise(name)
    with np.errstate(all="ignore"):
        expected = activations.apply(attr.steps[0].op, X.astype(np.float64))
    np.testing.assert_allclose(mk.Linear(np.eye(16, dtype=np.float32))(X, attr), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("name", "spelling"), activations.spellings("torch"), ids=lambda value: str(value[0]))
def test_torch_computes_the_meaning(name, spelling):
    arguments = dict(zip(spelling.parameters, (0.5, 2.0), strict=False))
    arguments |= {"approximate": "tanh"} if name == "gelu_tanh" else {}
    expected = (getattr(F, spelling.name, None) or getattr(torch, spelling.name))(torch.from_numpy(X), **arguments)
    step = activations.recognise("torch", spelling.name, **arguments)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(activations.apply(step, X), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(("name", "spelling"), activations.spellings("graph"), ids=lambda value: str(value[0]))
def test_the_graph_computes_the_meaning(name, spelling):
    arguments = dict(zip(spelling.parameters, (0.5, 2.0), strict=False))
    g = Graph()
    g.output(g.op(spelling.name, g.input(X.shape), **arguments))
    with np.errstate(all="ignore"):
        expected = activations.apply(activations.recognise("graph", spelling.name, **arguments), X)
    np.testing.assert_allclose(g.compile()(X)[0], expected, 1e-5, 1e-5)


SPECIAL = np.float32([np.nan, np.inf, -np.inf, -3, 0, 2])
STEPS = [
    *[mk.Attr().eltwise(name) for name in activations.ACTIVATIONS if name != "pow"],
    mk.Attr().eltwise("relu", 0.1),
    mk.Attr().eltwise("clip", -1, 1),
    mk.Attr().prelu(np.full(16, 0.5, np.float32)),
    *[mk.Attr().binary(name, 1.0) for name in ("min", "max", "add", "mul")],
]


@pytest.mark.isa
@pytest.mark.parametrize("tuned_for", [None, (1, 16, 5, 5)])
def test_steps_keep_nan(tuned_for):
    x = np.ones((1, 16, 5, 5), np.float32)
    x[0, 3, 0, 0] = np.nan
    layer = mk.Conv(mk.reorder_conv2d_weight(np.ones((16, 16, 3, 3), np.float32), input_size=tuned_for))
    for attr in STEPS:
        is_nan = np.isnan(layer(x, attr))
        assert is_nan[..., 0, 0].all() and is_nan.sum() == 16, attr
        assert np.isnan(mk.Linear(np.ones((16, 25), np.float32))(x.reshape(16, 25), attr)[3]).all(), attr


@pytest.mark.isa
@pytest.mark.parametrize(("name", "spelling"), activations.spellings("graph"), ids=lambda value: str(value[0]))
def test_a_graph_keeps_nan_and_infinity(name, spelling):
    arguments = dict(zip(spelling.parameters, (0.5, 2.0), strict=False))
    g, x = Graph(), SPECIAL.reshape(1, 1, 2, 3)
    g.output(g.op(spelling.name, g.conv(g.input(x.shape), g.constant(np.ones((1, 1, 1, 1), np.float32))), **arguments))
    with np.errstate(all="ignore"):
        expected = activations.apply(activations.recognise("graph", spelling.name, **arguments), x)
    if spelling.name == "gelu":
        expected[x == -np.inf] = 0  # its limit, where the formula has NaN
    np.testing.assert_allclose(g.compile()(x)[0], expected, 1e-5, 1e-5)
