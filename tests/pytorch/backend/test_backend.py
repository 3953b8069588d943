import random

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_same, compiled, fresh_dynamo, natively  # noqa: F401
from nets import NETS, Lambda, ready
from resnet50 import Bottleneck
from torch import nn

import mkldnn_py as mk
from mkldnn_py.torch import explain
from mkldnn_py.torch.backend import lowering

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.mark.parametrize("name", NETS)
def test_small_nets(name):
    make, shape = NETS[name]
    model, x = ready(make()), torch.randn(shape)
    assert_same(compiled(model)(x), model(x))
    found = explain(model, x)
    assert found.partitions
    assert not [node for node, _ in found.left if node.startswith("conv")]


def test_explain_gives_reasons():
    conv = nn.Conv2d(4, 4, 1)
    found = explain(lambda x: F.gelu(conv(x).relu(), approximate="tanh").erf().sigmoid(), torch.randn(1, 4, 3, 3))
    assert found.partitions == [["convolution", "relu", "gelu"]]
    assert dict(found.left) == {
        "erf": "it has no mapping",
        "sigmoid": "it would be a lone cheap op",
    }
    assert "convolution, relu" in str(found)


def test_a_stage_with_batch_norms_is_one_partition():
    model = ready(nn.Sequential(Bottleneck(8, 4, 2), Bottleneck(16, 4, 1), Bottleneck(16, 4, 1)))
    x = torch.randn(2, 8, 9, 9)
    found = explain(model, x)
    assert ([len(nodes) for nodes in found.partitions], found.left) == ([32], [])
    assert_same(compiled(model)(x), model(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (nn.Conv1d(4, 6, 3, bias=False), nn.BatchNorm1d(6, affine=False, eps=0.5)),
        lambda: (nn.Conv2d(4, 6, 1, groups=2).to(memory_format=torch.channels_last), nn.BatchNorm2d(6)),
        lambda: (nn.ConvTranspose2d(4, 6, 2, 2, groups=2), nn.BatchNorm2d(6)),
        lambda: (nn.ConvTranspose3d(4, 6, 2), nn.BatchNorm3d(6)),
    ],
)
def test_batch_norms_join_their_layer(make):
    model = ready(nn.Sequential(*make()))
    x = torch.randn(2, 4, *[5] * (model[0].weight.ndim - 2))
    assert explain(model, x).partitions == [["convolution", "native_batch_norm"]]
    assert_same(compiled(model)(x), model(x))


def test_unusual_batch_norms():
    conv, norm, x = nn.Conv2d(4, 4, 1), ready(nn.BatchNorm2d(4)), torch.randn(2, 4, 3, 3)
    broken = ready(nn.BatchNorm2d(4, eps=1))
    broken.running_var[0] = -1
    by_batch = nn.BatchNorm2d(4, track_running_stats=False).eval()
    for function in (
        lambda x: norm(y := conv(x)) + y,
        lambda x: by_batch(conv(x)),
        lambda x: F.batch_norm(conv(x), x[0, :, 0, 0], norm.running_var),
        lambda x: broken(conv(x)),
    ):
        fast = compiled(function)
        fast(torch.zeros_like(x))
        torch.testing.assert_close(fast(x), function(x), atol=1e-4, rtol=1e-4, equal_nan=True)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("leading", [(2, 3), (2, 70), (1, 9, 9), (2, 4, 4, 5)])
def test_linear_layers_take_any_leading_axes(leading, bias):
    up, down, x = nn.Linear(8, 24, bias), nn.Linear(24, 8, bias), torch.randn(*leading, 8)

    def block(x):
        return down(F.gelu(up(x))) + x

    found = explain(block, x)
    assert (len(found.partitions), found.left) == (1, [])
    assert_same(compiled(block)(x), block(x))


def test_a_residual_that_is_still_needed_is_not_overwritten():
    first, second, third = (nn.Conv2d(8, 8, 1) for _ in range(3))

    def function(x):
        kept, viewed, again, spent = first(x), second(x), third(x), first(x + 1)
        row = viewed[0]
        sums = [second(x * 2) + residual for residual in (kept, viewed, again, spent, x)]
        return kept, row, third(again), *sums

    x = torch.randn(2, 8, 5, 5).contiguous(memory_format=torch.channels_last)
    fast, before = compiled(function), x.clone()
    for _ in range(2):
        assert_same(fast(x), function(before))


def test_inverted_residuals_stay_in_partitions():
    pairs = [(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU()) for _ in range(2)]
    model, x = nn.Sequential(*pairs[0], *pairs[1], nn.AdaptiveAvgPool2d(1)), torch.randn(1, 8, 6, 6)
    assert explain(model, x).left == []
    assert_same(compiled(model)(x), model(x))


def test_a_wrong_partition_is_caught(monkeypatch):
    monkeypatch.setitem(lowering.RULES, F.relu, lowering.RULES["tanh"])
    model, x = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.ReLU()), torch.randn(1, 4, 3, 3)
    assert_same(compiled(model)(x), model(x))
    assert "differed" in dict(explain(model, x).left)["relu"]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.linear(m.queries).sin() * x,
        lambda m, x: m.linear(x) + x[0, 0],
        lambda m, x: m.linear(x) * x[:, :1, :1],
        lambda m, x: m.norm(m.linear(x).transpose(1, 2)),
        lambda m, x: (v := x[0, 0].flip(0)) + m.linear(v.sin()) + x[0, 0],
        lambda m, x: (v := x.flip(0)) + m.linear(v.sin()) + x,
    ],
)
def test_unusual_broadcasts_and_layouts(function):
    queries, x = nn.Parameter(torch.randn(1, 5, 8)), torch.randn(2, 3, 5, 8)
    model = Lambda(function, linear=nn.Linear(8, 8), norm=nn.LayerNorm(8), queries=queries)
    found, fast = explain(model, x), compiled(model)
    assert found.partitions
    assert not [node for node, why in found.left if "differed" in why]
    for _ in range(2):
        assert_same(fast(x), model(x))


def test_an_input_can_still_be_resized():
    x = torch.randn(2, 4, 8, 8)
    compiled(nn.Conv2d(4, 4, 1))(x)
    assert x.resize_(4, 4, 8, 8).shape == (4, 4, 8, 8)


def fused_step(parameter):
    parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD([parameter], lr=1, fused=True).step()


def test_changes_to_weights_and_shapes_are_noticed():
    model, x = ready(nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))), torch.randn(2, 4, 3, 3)
    fast = compiled(model)
    for change in (
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[0], "weight", nn.Parameter(torch.randn(4, 4, 1, 1))),
        lambda: setattr(model[0].bias, "data", torch.randn(4)),
        lambda: setattr(model[0].weight, "data", model[0].weight.data.transpose(0, 1)),
        lambda: model[1].running_var.numpy().fill(3),
        lambda: model.share_memory()[1].running_mean.numpy().fill(2),
        lambda: fused_step(model[0].weight),
        lambda: (model.train()(x + 5), model.eval()),
    ):
        change()
        for _ in range(2):  # torch runs the first
            assert_same(fast(x), model(x))
    mk.set_cache_capacity(2)
    for size in (4, 5, 6, 4):
        assert_same(fast(other := torch.randn(2, 4, size, size)), model(other))
    assert mk.stats()["cache_entries"] <= 2


def test_gradients_run_in_torch():
    conv, x = nn.Conv2d(4, 4, 1), torch.randn(1, 4, 3, 3)
    with torch.enable_grad():
        grads = [torch.autograd.grad(runner(x).square().sum(), conv.weight) for runner in (compiled(conv), conv)]
    assert_same(*grads)


def test_mutation_and_aliasing():
    conv = nn.Conv2d(4, 4, 1)

    def inside(x):
        y = conv(x)
        part = y[:, :2]
        y.relu_()
        part.mul_(3)
        return y, y.view(-1), x[0]

    def outside(x):
        x += conv(x)
        return x

    x = torch.randn(1, 4, 3, 3)
    y, flat, row = results = compiled(inside)(x)
    assert_same(results, inside(x))
    assert (flat.data_ptr(), row.data_ptr()) == (y.data_ptr(), x.data_ptr())
    assert explain(inside, x).partitions
    expected = outside(x.clone())
    assert compiled(outside)(x) is x
    assert_same(x, expected)


def random_function(seed):
    rng = random.Random(seed)
    pick = rng.choice

    def layer(make):
        module = ready(make())
        return lambda x, other: module(x)

    def unary(function, *args, **kwargs):
        return lambda x, other: function(x, *args, **kwargs)

    makers = [
        *[lambda: layer(lambda: nn.Conv2d(8, 8, 3, padding=(k := pick([1, 2])), dilation=k, groups=pick([1, 2, 8])))]
        * 4,
        lambda: layer(lambda: nn.ConvTranspose2d(8, 8, 3, padding=1, groups=pick([1, 2]))),
        lambda: layer(lambda: nn.Sequential(nn.Conv2d(8, 8, 1, bias=pick([True, False])), nn.BatchNorm2d(8))),
        lambda: layer(lambda: nn.Sequential(*[Bottleneck(8, 2, 1) for _ in range(pick([1, 2]))])),
        lambda: layer(lambda: nn.Sequential(nn.Flatten(1, 2), nn.Linear(6, 6), nn.Unflatten(1, (8, 6)))),
        lambda: layer(lambda: nn.BatchNorm2d(8, affine=pick([True, False]))),
        lambda: layer(lambda: pick([nn.LayerNorm(6), nn.LayerNorm((6, 6)), nn.GroupNorm(2, 8), nn.Linear(6, 6)])),
        lambda: layer(
            lambda: pick([nn.ReLU(inplace=True), nn.SiLU(), nn.ReLU6(), nn.Mish(), nn.SELU(), nn.Hardswish()])
        ),
        lambda: unary(F.gelu, approximate=pick(["none", "tanh"])),
        lambda: unary(F.softplus, beta=pick([1, 2]), threshold=pick([20, 0.5])),
        lambda: unary(F.leaky_relu, pick([0.01, 0.5])),
        lambda: unary(F.max_pool2d, 3, 1, 1, ceil_mode=pick([True, False])),
        lambda: unary(F.avg_pool2d, 3, 1, 1, False, pick([True, False]), pick([None, None, 2])),
        lambda: unary(pick([torch.softmax, torch.log_softmax, torch.cumsum]), pick([1, -1])),
        lambda: unary(torch.transpose, 2, 3),
        lambda: unary(pick([torch.mul, torch.sub, torch.div]), pick([2, 0.3])),
        lambda: lambda x, other, alpha=pick([1, 1, 2]): torch.add(x, other, alpha=alpha),
        lambda: lambda x, other, function=pick([torch.sub, torch.maximum, torch.mul]): function(other, x),
        lambda: lambda x, other: x - x.mean((2, 3), keepdim=True) + torch.rand_like(x),
        lambda: lambda x, other: torch.cat([x, other], 1)[:, ::2] @ other,
        lambda: (
            lambda x, other, mode=pick(["nearest", "bilinear"]), k=pick([2, 1.5]): F.adaptive_avg_pool2d(
                F.interpolate(x, scale_factor=k, mode=mode), 6
            )
        ),
        lambda: lambda x, other: x.clone().add_(other) if seed % 2 else (x * 2).add_(other).relu_(),
        lambda: lambda x, other: x.permute(0, 2, 3, 1).contiguous().flatten(1).view(2, 8, 6, 6),
        lambda: lambda x, other: F.dropout(x, 0.5, False).mul_(0.5),
        lambda: lambda x, other, mode=pick(["constant", "reflect"]): F.max_pool2d(F.pad(x, (1, 0, 0, 1), mode), 2, 1),
        lambda: lambda x, other: x.contiguous(memory_format=torch.channels_last),
        lambda: lambda x, other: (x.double() + other).float().clamp(min=-1),
    ]
    steps = [(pick(makers)(), rng.randrange(index + 1)) for index in range(rng.randrange(3, 8))]

    def function(x):
        values = [x * 1]
        for step, other in steps:
            values.append(step(values[-1], values[other]))
        return values[-1], values[len(values) // 2]

    return function


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_match_eager(seed):
    function = random_function(seed)
    fast = compiled(function)
    # The backend leaves a partition that it finds wrong to torch, which would hide a wrong mapping from this test.
    assert not [
        node for node, why in explain(function, torch.zeros(2, 8, 6, 6)).left if "differed" in why or "take" in why
    ]
    for x in (torch.zeros(2, 8, 6, 6), torch.randn(2, 8, 6, 6), 3 * torch.randn(2, 8, 6, 6)):
        results = []
        for runner in (fast, function):
            torch.manual_seed(1)
            results.append(runner(x))
        torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3, check_stride=True)


@pytest.mark.parametrize("seed", range(30))
def test_random_windows(seed):
    rng = random.Random(seed)
    axes, kernel, stride, dilation = (rng.randint(1, 3) for _ in range(4))
    padding, flags = rng.randint(0, kernel // 2), [rng.random() < 0.5 for _ in range(2)]
    first = getattr(nn, f"Conv{axes}d")(3, 4, rng.randint(1, 4), padding=rng.choice(["same", "valid", 2]))
    others = [
        getattr(nn, f"MaxPool{axes}d")(kernel, stride, padding, dilation, ceil_mode=flags[0]),
        getattr(nn, f"AvgPool{axes}d")(kernel, stride, padding, *flags),
        getattr(nn, f"ConvTranspose{axes}d")(4, 2, kernel, stride, padding, stride - 1, 2, dilation=dilation),
        getattr(nn, f"AdaptiveAvgPool{axes}d")(1),
        nn.Upsample(scale_factor=2, mode="bilinear" if axes == 2 and flags[0] else "nearest"),
    ]

    def function(x):
        y = first(x)
        return [other(y) for other in others]

    x = torch.randn(2, 3, *[rng.randint(10, 13) for _ in range(axes)])
    assert_same(natively(function, x)(x), function(x))
