"""Random graphs over the table of ops."""

import numpy as np
from checked_graph import Checked, Scrambled
from support import REAL_SIZES, normal

UNARY = ("relu", "tanh", "sigmoid", "abs", "gelu", "mish", "elu", "hardswish", "hardsigmoid", "leaky_relu", "softplus")
BINARY = ("add", "add", "subtract", "multiply", "maximum", "minimum")


def grow(g, values):
    rng = g.rng

    def pick(*options):
        return options[rng.integers(len(options))]

    x = values[-1] if rng.random() < 0.7 else pick(*values)
    (_, channels, *sizes), choice = x.shape, rng.integers(15)
    bias = [g.weight(outputs := pick(channels, channels, 5, 16))][: rng.integers(2)]
    if choice < 3:
        return getattr(g, pick(*UNARY))(x)
    if choice < 6:
        shape = pick(x.shape, (), x.shape[-1:], (channels, *[1] * len(sizes)), [pick(1, size) for size in x.shape])
        other = (
            pick(*[v for v in values if v.shape == x.shape]) if rng.random() < 0.5 else pick(g.input, g.weight)(*shape)
        )
        return getattr(g, pick(*BINARY))(*pick((x, other), (x, other), (other, x)))
    if choice < 8:
        kernel, groups = pick(1, 3), pick(1, 1, channels) if outputs == channels else 1
        weight = g.weight(outputs, channels // groups, *[kernel] * len(sizes))
        return g.conv(x, weight, *bias, padding=kernel // 2, stride=pick(1, 1, 2), groups=groups)
    options = [
        lambda: g.conv_transpose(x, g.weight(channels, outputs, *[2] * len(sizes)), *bias, stride=pick(1, 2)),
        lambda: g.matmul(x, g.weight(outputs, sizes[-1]), *bias, transpose_b=True),
        lambda: g.matmul(x, x, transpose_b=True),
        lambda: g.batch_norm(x, *[g.positive(channels) for _ in range(4)]),
        lambda: g.batch_norm(x, *[g.positive(channels) for _ in range(4)]),
        lambda: g.layer_norm(x, g.positive(sizes[-1]), g.weight(sizes[-1])) if sizes[-1] > 4 else g.square(x),
        lambda: g.max_pool(x, kernel=3, stride=pick(1, 2), padding=1),
        lambda: (
            g.avg_pool(x, kernel=3, stride=1, padding=1, exclude_pad=pick(True, False)) if len(sizes) < 3 else g.relu(x)
        ),
        lambda: getattr(g, pick("softmax", "log_softmax"))(x, axis=pick(1, -1)),
        lambda: getattr(g, "reduce_" + pick("sum", "mean", "max", "min"))(x, axes=pick(1, -1), keep_dims=True),
        lambda: g.concat(x, pick(*[v for v in values if v.shape == x.shape]), axis=pick(0, 1, -1)),
        lambda: g.interpolate(x, sizes=[2 * size for size in sizes], mode=pick("nearest", "linear")),
        lambda: g.divide(x, g.positive(*x.shape[-1:])),
        lambda: g.clamp(x, min=-0.5, max=1.0),
    ]
    return pick(*options)()


def random_graph(rng, builder=Checked):
    g, rank = builder(rng), rng.choice([1, 2, 2, 2, 3])
    array = normal(rng, rng.integers(1, 3), rng.choice([1, 3, 8, 20]), *rng.integers(1, 8, rank))
    if REAL_SIZES:
        sizes = rng.choice([[59, 197, 500], [7, 14, 28, 30, 56], [4, 7, 14]][rank - 1], rank)
        array = normal(rng, rng.integers(1, 3), rng.choice([3, 16, 17, 48, 64, 128]), *sizes)
    values = [g.input(array=array if rng.random() < 0.5 else np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1))]
    for _ in range(rng.integers(1, 7)):
        values.append(grow(g, values))
    g.output(values[-1], *[value for value in values[1:-1] if rng.random() < 0.15])
    return g


def random_network(rng, builder=Checked):
    """Residual blocks, near enough to ResNet's stages for oneDNN's largest patterns to match or nearly match."""

    def pick(*options):
        return options[rng.integers(len(options))]

    g, rank, odd = builder(rng), pick(1, 2, 2, 2, 3), pick(0, 0.03, 0.3)
    last, biased, width, channels = pick(False, False, True), pick(True, True, False), pick(1, 4, 8), pick(1, 4, 24)
    axis, taps = -1 if last else 1, []

    def layer(x, outputs, kernel, stride=1):
        bias = [g.weight(outputs)][: biased ^ (rng.random() < odd)]
        if last and kernel == stride == 1 and rng.random() < odd:
            return g.matmul(x, g.weight(outputs, x.shape[-1]), *bias, transpose_b=True)
        groups = pick(1, 1, outputs) if outputs == x.shape[axis] else 1
        weight = g.weight(outputs, x.shape[axis] // groups, *[kernel] * rank)
        y = g.conv(x, weight, *bias, padding=kernel // 2, stride=stride, groups=groups, channels_last=last)
        return disturbed(y)

    def disturbed(x):
        if rng.random() >= odd:
            return x
        if rng.random() < 0.3:
            taps.append(x)
        other = pick((), x.shape, x.shape[-1:], (x.shape[1], *[1] * rank), [pick(1, size) for size in x.shape])
        return pick(
            lambda: x,
            lambda: getattr(g, pick(*UNARY))(x),
            lambda: getattr(g, pick(*BINARY))(x, pick(g.input, g.weight)(*other)),
            lambda: g.batch_norm(x, *[g.positive(x.shape[1]) for _ in range(4)]),
            lambda: g.conv(x, g.weight(x.shape[1], 1, *[3] * rank), padding=1, groups=x.shape[1]),
        )()

    sizes = [pick(4, rng.integers(1, 9)) for _ in range(rank)]
    if REAL_SIZES:
        sizes = rng.choice([[59, 197], [7, 14, 28, 30], [4, 7]][rank - 1], rank).tolist()
        width, channels = pick(16, 17, 64), pick(48, 64, 129, 256)
    x = g.input(pick(1, 2), *([*sizes, 4] if last else [4, *sizes]))
    x = pick(lambda: x, lambda: g.tanh(x), lambda: layer(x, 4, 3))()
    for block in range(pick(1, 2, 3, 3, 4, 6)):
        stride = 1 if block else pick(1, 2)
        y = g.relu(layer(g.relu(layer(x, width, 1)), width, 3, stride)) if pick(True, True, not odd) else x
        y = layer(y, channels, 1, stride if y is x else 1)
        skip = x if block else layer(x, channels, 1, stride)
        x = disturbed(g.relu(g.add(*pick((y, skip), (skip, y)))))
    g.output(x, *taps)
    return g


def scrambled_graph(rng):
    return (random_graph if rng.random() < 0.9 else random_network)(rng, Scrambled)
