"""Each route is as accurate as torch: in the tails, over long sums, on flat rows and at infinities."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from compiling import fresh_dynamo, natively  # noqa: F401
from torch import nn

import mkldnn_py as mk
from mkldnn_py.torch import export
from mkldnn_py.values import activations

SIZES = torch.cat([torch.logspace(-30, 30, 601), torch.linspace(0, 80, 1601), torch.tensor([torch.inf, torch.nan])])
X = torch.cat([SIZES, -SIZES]).view(1, 1, 2, -1)
ACTIVATIONS = [
    (spelling.name, {"approximate": "tanh"} if name == "gelu_tanh" else {})
    for name, spelling in activations.spellings("torch")
]
each_activation = pytest.mark.parametrize(("name", "options"), ACTIVATIONS, ids=str)


def function_of(name, options):
    function = getattr(F, name, None) or getattr(torch, name)
    return lambda x: function(x, **({"min": -1.0} if name == "clamp" else options))


def passing_on(channels=1):
    conv = nn.Conv2d(channels, channels, 1, bias=False, groups=channels)
    conv.weight.fill_(1)
    return conv


def assert_as_accurate(actual, function, x):
    """The error may be a few times torch's worst nearby, or 1e-5 of the result."""
    exact, theirs = function(x.double()), function(x).double()
    worst = (theirs - exact).abs().nan_to_num(0, 0, 0).flatten()[None]
    allowed = 4 * F.max_pool1d(worst, 41, 1, 20).view(exact.shape).minimum(exact.abs()) + 1e-5 * exact.abs() + 1e-33
    is_right = ((actual - exact).abs() <= allowed) | (actual == theirs)
    is_right |= theirs.isnan() & (actual.isnan() | x.isinf())  # torch makes NaN of some limits
    is_right |= (theirs == 0) & (exact.abs() < 1e-14) & (actual.abs() < 1e-14)  # GELU cancels even in float64
    wrong = (~is_right).flatten().nonzero().flatten()[:: max(int((~is_right).sum()) // 4, 1)]
    assert [(float(actual.flatten()[k]), float(exact.flatten()[k])) for k in wrong] == []


@each_activation
def test_activations_in_the_backend(name, options):
    conv, function = passing_on(), function_of(name, options)
    fused, alone = natively(lambda x: (function(conv(x)), function(x)), X.clamp(-9, 9))(X)
    for actual in (fused, alone):
        assert_as_accurate(actual, function, X)
        assert actual[X.isnan()].isnan().all()


@each_activation
def test_activations_of_attr(name, options):
    step = activations.recognise("torch", name, **({"min": -1.0} if name == "clamp" else options))
    attr, x = mk.Attr().eltwise(step.name, *activations.parameters_of(step)), X[~X.isnan()].view(1, 1, 2, -1)
    for layer in (mk.Conv(np.ones((1, 1, 1, 1), "f4")), mk.Linear(np.ones((1, 1), "f4"))):
        given = x if isinstance(layer, mk.Conv) else x.view(-1, 1)
        assert_as_accurate(torch.from_numpy(layer(given, attr)).reshape(x.shape), function_of(name, options), x)


REDUCTIONS = {
    "mean of channels": lambda x: x.mean((0, 2, 3)),
    "mean of rows": lambda x: x.mean(-1),
    "mean of samples": lambda x: x.flatten(1).transpose(0, 1).mean(0),
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x, 1),
    "wide pooling": lambda x: F.avg_pool2d(x, 128),
    "max pooling": lambda x: F.max_pool2d(x, 3, 2, 1),
    "layer norm": lambda x: F.layer_norm(x, (256,)),
    "wide layer norm": lambda x: F.layer_norm(x, (4, 256, 256)),
    "group norm": lambda x: F.group_norm(x, 2, *AFFINE[x.dtype]),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
}
AFFINE = {
    dtype: [nn.Parameter(torch.full((4,), value, dtype=dtype), False) for value in (1, 0.5)]
    for dtype in (torch.float32, torch.float64)
}


def hard_inputs():
    noise = torch.randn(4, 4, 256, 256, generator=torch.Generator().manual_seed(0))
    yield from (
        noise,
        torch.full_like(noise, 0.1),
        torch.full_like(noise, 12345.678),
        noise + 1000,
        noise * 1e-20,
        noise * 1e15,
    )


@pytest.mark.parametrize("name", REDUCTIONS)
def test_sums_in_the_backend(name):
    conv, function = passing_on(4), REDUCTIONS[name]

    def both(x):
        return function(conv(x)), function(x)  # channels-last, and row-major

    fast = natively(both, next(hard_inputs()))
    for x in hard_inputs():
        exact = function(x.double())
        allowed = 4 * (function(x) - exact).abs().max() + 1e-5 * exact.abs().max()
        for actual in fast(x):
            assert (actual - exact).abs().max() <= allowed
    x[0, 0, 0, 0], x[1, 1, 9, 9], x[2, 2, :5, :5], x[3, 3, 7, 7] = torch.inf, -torch.inf, -torch.inf, torch.nan
    for actual in fast(x):
        assert torch.equal(actual.isfinite(), function(x).isfinite())


def test_a_network_has_the_same_kernels(tmp_path):
    model = nn.Sequential(passing_on(), nn.Softplus()).eval()
    export(model, X.nan_to_num(), tmp_path / "net")
    assert_as_accurate(torch.from_numpy(mk.Network(tmp_path / "net")(X)), F.softplus, X)
