"""Every column of the table of activations means the same function."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mkldnn_py as mk
from mkldnn_py.graph import Graph
from mkldnn_py.onednn import activations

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
