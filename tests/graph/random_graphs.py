"""Random graphs over the table of ops."""

import numpy as np
from checked_graph import Checked
from support import normal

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


def random_graph(rng):
    g, rank = Checked(rng), rng.choice([1, 2, 2, 2, 3])
    array = normal(rng, rng.integers(1, 3), rng.choice([1, 3, 8, 20]), *rng.integers(1, 8, rank))
    values = [g.input(array=array if rng.random() < 0.5 else np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1))]
    for _ in range(rng.integers(1, 7)):
        values.append(grow(g, values))
    g.output(values[-1], *[value for value in values[1:-1] if rng.random() < 0.15])
    return g
