"""Seeded random torch models whose `forward` does what ordinary Python may do."""

import copy
import random

import torch
import torch.nn.functional as F
from nets import ready
from torch import nn

from mkldnn_py.torch import report, to_mkldnn


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def per_channel(values, x):
    return values.view(-1, *[1] * (x.ndim - 2))


def pooled(kind, x, *arguments):
    return getattr(F, f"{kind}_pool{x.ndim - 2}d")(x, *arguments)


def keep(model, x, y):
    model.kept = x
    return y


# Each takes the model and two values of (batch, channels, ...).
ACTIONS = [
    *[lambda m, x, y, index=index: m.layers[index](x) for index in range(4)] * 4,
    *[lambda m, x, y: m.norm(x)] * 4,
    *[
        lambda m, x, y, f=f: f(x)
        for f in (F.relu, F.gelu, F.silu, F.hardswish, F.mish, torch.sigmoid, torch.tanh, F.elu, last)
    ],
    *[lambda m, x, y, f=f: f(x, inplace=True) for f in (F.relu, F.relu6, F.silu, F.leaky_relu, F.hardsigmoid)],
    *[
        lambda m, x, y, f=f: f(x, y)
        for f in (torch.add, torch.sub, torch.mul, torch.maximum, torch.Tensor.__iadd__, torch.Tensor.mul_)
    ]
    * 2,
    lambda m, x, y: x * x.sigmoid(),
    lambda m, x, y: 2 - x / 3 + 0.5 * x,
    lambda m, x, y: x.clamp_(min=-0.5).add_(1),
    lambda m, x, y: x.add(y, alpha=2),
    lambda m, x, y: torch.add(x, y, out=torch.empty_like(x)),
    lambda m, x, y: x * per_channel(m.scale, x),
    lambda m, x, y: per_channel(m.scale, x) + x,
    lambda m, x, y: x * y.mean(tuple(range(2, y.ndim)), keepdim=True),
    lambda m, x, y: pooled("adaptive_avg", y, 1).sigmoid() * x,
    lambda m, x, y: x + y[..., :1],
    lambda m, x, y: x + y[:1],
    lambda m, x, y: x * y.sum().tanh(),
    lambda m, x, y: (x + y.double()).float(),
    lambda m, x, y: F.prelu(x, m.scale),
    lambda m, x, y: (m.scale.mul_(-0.9), x)[1],
    lambda m, x, y: (m.norm.running_mean.add_(0.25), x)[1],
    lambda m, x, y: (m.layers[0].bias.data.add_(0.25), x)[1],
    lambda m, x, y: (m.layers[1].weight.data.mul_(-1), x)[1],
    lambda m, x, y: (x[:, 0].zero_(), x)[1],
    lambda m, x, y: (x.__setitem__((..., 0), 1), x)[1],
    lambda m, x, y: x.copy_(y.clone()),
    lambda m, x, y: x.detach(),
    lambda m, x, y: x.data,
    lambda m, x, y: x.clone(),
    lambda m, x, y: x.contiguous(),
    lambda m, x, y: x.float().to("cpu"),
    lambda m, x, y: x.flatten(2).view_as(x),
    lambda m, x, y: x.transpose(2, -1),
    lambda m, x, y: torch.from_numpy(x.numpy()),
    lambda m, x, y: pooled("max", x, 3, 1, 1),
    lambda m, x, y: pooled("avg", x, 1),
    lambda m, x, y: F.interpolate(x, x.shape[2:]),
    lambda m, x, y: torch.cat([x, y], 1)[:, ::2],
    lambda m, x, y: m.join(torch.cat((x, y), dim=1)),
    lambda m, x, y: F.dropout(x, training=False),
    lambda m, x, y: F.group_norm(x, 1, eps=0.1) if x.numel() > 1 else x,
    lambda m, x, y: x if y.stride(1) == 1 else -x,
    lambda m, x, y: x if m.kept is None or m.kept.shape != x.shape else x + m.kept,
    lambda m, x, y: F.pad(x, (1, -1)),
    lambda m, x, y: x + y.mean(1).unsqueeze(1),
    lambda m, x, y: y[:, :1] * x,
    lambda m, x, y: last(y)[:1] + x,
    lambda m, x, y: x - y.transpose(2, -1),
    lambda m, x, y: m.valid(F.pad(x, (2, 0) * m.axes)),
    lambda m, x, y: m.valid(F.pad(x, (1, 1) * m.axes).relu_().add_(1)),
    lambda m, x, y: m.valid(m.layers[1](F.pad(x, (0, 2) * m.axes))),
    keep,
]


class RandomModule(nn.Module):
    def __init__(self, seed):
        super().__init__()
        choices = random.Random(seed)
        self.axes, self.channels = axes, channels = choices.choice((1, 2, 2, 2, 3)), choices.choice((1, 3, 16, 20))
        conv, transposed = getattr(nn, f"Conv{axes}d"), getattr(nn, f"ConvTranspose{axes}d")
        mode = choices.choice(("zeros", "zeros", "replicate", "circular"))
        self.layers = nn.ModuleList(
            [
                conv(channels, channels, 1),
                conv(channels, channels, 3, padding=1, bias=False, padding_mode=mode),
                conv(channels, channels, 3, padding="same", groups=channels),
                transposed(channels, channels, 3, padding=1),
            ]
        )
        self.join, self.norm = conv(2 * channels, channels, 1), getattr(nn, f"BatchNorm{axes}d")(channels)
        self.valid = conv(channels, channels, 3)
        self.register_buffer("scale", torch.randn(channels))
        self.steps = [
            (choices.choice(ACTIONS), choices.choice((1, 1, 1, 2, 3)), choices.randint(1, 4))
            for _ in range(choices.randint(2, 14))
        ]
        self.kept, self.seen, self.returned = None, [], choices.sample(range(1, 6), 2)
        if choices.random() < 0.3:
            choices.choice([*self.layers, self.norm]).register_forward_hook(self.note)
        if axes == 2 and choices.random() < 0.2:
            self.to(memory_format=torch.channels_last)

    def note(self, module, args, output):
        self.seen.append(output)

    def forward(self, x):
        values = [x, x, x, self.layers[0](x)]
        for index, (action, first, second) in enumerate(self.steps):
            values.append(action(self, values[-first], values[-second]))
            if index % 4 and len(values) > 5:  # a value that nothing holds can be fused away
                del values[-2]
            del values[:-5]
        return [values[-1], *(values[-index] for index in self.returned)]


def assert_same(actual, expected):
    """Strides are compared as far as they matter: not along an axis of size 1."""
    assert [type(x) for x in actual] == [type(x) for x in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4 * max(1, float(theirs.abs().max())))
        assert all(size == 1 or a == b for size, a, b in zip(ours.shape, ours.stride(), theirs.stride(), strict=True))


def check(seed):
    """Return how many layers fused something."""
    torch.manual_seed(seed)
    model, choices = ready(RandomModule(seed)).requires_grad_(False), random.Random(-seed)
    fast = to_mkldnn(copy.deepcopy(model), inplace=seed % 2 == 0)
    for _ in range(3):
        x = torch.randn(choices.choice((1, 2)), model.channels, *[choices.choice((1, 4, 5, 5))] * model.axes)
        x = last(x) if choices.random() < 0.3 else x
        results = []
        with choices.choice((torch.no_grad, torch.enable_grad))():
            for runner in (model, fast):
                try:
                    outputs = runner(given := x.clone())
                except RuntimeError as error:
                    if runner is model and "single memory location" in str(error):
                        return 0
                    raise
                results.append(
                    [
                        *outputs,
                        given,
                        *runner.seen,
                        *[runner.kept] * (runner.kept is not None),
                        *runner.state_dict().values(),
                    ]
                )
                outputs[0].add_(1)  # which shows in whatever shares its memory
        assert_same(results[1], results[0])
    return sum(line.action == "fused" for line in report(fast))
