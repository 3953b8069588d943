"""Random ONNX models. Each growth takes a value that others may read too, and returns a new one."""

import numpy as np
from building import Model
from support import normal


class RandomModel(Model):
    def __init__(self, rng):
        super().__init__(int(rng.choice([18, 21])))
        self.rng = rng
        rank = self.pick(1, 2, 2, 2, 3)
        sizes = [int(rng.integers(1, (24, 13, 6)[rank - 1])) for _ in range(rank)]
        self.pool = [
            self.input(normal(rng, self.pick(1, 1, 2), self.pick(1, 3, 8, 16, 20), *sizes), ["n", "c", *"dhw"[-rank:]])
        ]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weights(self, *shape):
        return normal(self.rng, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))

    def axis(self, x):
        return int(self.rng.integers(-len(self.shape(x)), len(self.shape(x))))

    def like(self, x):
        """Another value of its shape, which may be itself."""
        return self.pick(*[other for other in self.pool if self.shape(other) == self.shape(x)], x)

    def grow(self, count):
        for _ in range(count):
            x = self.pool[-1] if self.rng.random() < 0.65 else self.pick(*self.pool)
            growths = ANY_RANK + (SPATIAL if 3 <= len(self.shape(x)) <= 5 else ())
            y = self.pick(*growths)(self, x)
            value = self.values[y]
            if 0 < value.size < 30_000 and 1 <= value.ndim <= 5 and 1e-2 < np.abs(value).max() < 100:
                self.pool.append(y)
        return list(dict.fromkeys([self.pool[-1], *[self.pick(*self.pool) for _ in range(self.rng.integers(3))]]))


def conv(m, x):
    _, channels, *sizes = m.shape(x)
    groups = m.pick(1, 1, 1, channels, 2 if channels % 2 == 0 else 1)
    outputs = m.pick(channels, channels, groups * m.pick(1, 2) if groups > 2 else m.pick(2, 16, 34, 70))
    kernel = [m.pick(1, 3, 3, 5 if len(sizes) < 3 else 2)] * len(sizes)
    options = {"pads": [kernel[0] // 2] * 2 * len(sizes)}
    if m.rng.random() < 0.3:
        dilation = m.pick(1, 1, 2)
        pads = [dilation * (kernel[0] - 1)] * len(sizes) + [m.pick(0, 1, 3) for _ in sizes]
        options = {"strides": [m.pick(1, 2, 3) for _ in sizes], "dilations": [dilation] * len(sizes), "pads": pads}
    bias = [normal(m.rng, outputs)] if m.rng.random() < 0.7 else []
    return m.Conv(x, m.weights(outputs, channels // groups, *kernel), *bias, group=groups, **options)


def residual(m, x):
    _, channels, *sizes = m.shape(x)
    y = m.Conv(m.like(x), m.weights(channels, channels, *[1] * len(sizes)))
    return m.Relu(m.Add(*m.pick((x, y), (y, x))))


def conv_transpose(m, x):
    _, channels, *sizes = m.shape(x)
    kernel, outputs = m.pick(1, 2, 3), m.pick(1, 8, 16)
    options = {"strides": [m.pick(1, 2)] * len(sizes), "pads": [kernel // 3] * 2 * len(sizes)}
    return m.ConvTranspose(x, m.weights(channels, outputs, *[kernel] * len(sizes)), normal(m.rng, outputs), **options)


def pool(m, x):
    kernel = [min(size, m.pick(2, 3)) for size in m.shape(x)[2:]]
    if m.rng.random() < 0.5:
        return m.MaxPool(x, kernel_shape=kernel, strides=[2] * len(kernel))
    pads = [m.pick(0, size // 2) for size in kernel] * 2
    return m.AveragePool(x, kernel_shape=kernel, pads=pads, count_include_pad=m.pick(0, 1))


def batch_norm(m, x):
    scale, bias, mean, variance = normal(m.rng, 4, m.shape(x)[1])
    return m.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 0.5)


def group_norm(m, x):
    return m.InstanceNormalization(x, *normal(m.rng, 2, m.shape(x)[1]), epsilon=0.1)


def excite(m, x):
    channels, ones = m.shape(x)[1], [1] * (len(m.shape(x)) - 2)
    return m.Mul(x, m.Sigmoid(m.Conv(m.GlobalAveragePool(x), m.weights(channels, channels, *ones))))


def resize(m, x):
    scales = [1, 1, *[m.pick(1.0, 2.0, 2.0, 3.0) for _ in m.shape(x)[2:]]]
    return m.Resize(x, "", scales, mode=m.pick("nearest", "linear")) if m.values[x].size < 500 else x


def activation(m, x):
    if m.rng.random() < 0.2:
        return m.Clip(x, -0.5, 2.0)
    return m.node(
        m.pick("Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "Elu", "LeakyRelu", "Abs", "Softplus", "Neg"), x
    )


def written_out(m, x):
    if m.rng.random() < 0.5:
        m.pool.append(gate := m.Sigmoid(x))
        return m.Mul(x, gate)
    return m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0)), 0.5)


def binary(m, x):
    shape = [size if m.rng.random() < 0.4 else 1 for size in m.shape(x)][m.rng.integers(3) :]
    other = m.pick(m.like(x), m.like(x), normal(m.rng, *shape), m.ReduceMean(x, [m.axis(x)]))
    return m.node(m.pick("Add", "Add", "Mul", "Sub", "Max"), *m.pick((x, other), (other, x)))


def select(m, x):
    return m.Where(m.rng.random(m.shape(x)[-1]) < 0.5, x, m.like(x))


def concat(m, x):
    return m.Concat(x, *[m.like(x) for _ in range(m.pick(1, 1, 2))], axis=m.pick(1 % len(m.shape(x)), m.axis(x)))


def part(m, x):
    axis = m.axis(x)
    size = m.shape(x)[axis]
    if size > 1 and m.rng.random() < 0.5:
        first, second = m.Split(x, [size // 2, size - size // 2], axis=axis, outputs=2)
        m.pool.append(first)
        return second
    return m.Slice(x, *m.pick(([size // 3], [99], [axis], [m.pick(1, 2)]), ([-1], [-99], [axis], [-1])))


def rearrange(m, x):
    shape = m.shape(x)
    if m.rng.random() < 0.5:
        return m.Transpose(x, perm=m.rng.permutation(len(shape)).tolist())
    return m.Reshape(x, m.pick([shape[0], -1], [shape[0], -1, shape[-1] if len(shape) > 1 else 1], [1, 1, *shape][-5:]))


def pad(m, x):
    pads = [m.pick(0, 0, min(size - 1, 2)) for size in m.shape(x) * 2]
    return m.Pad(x, pads, mode=m.pick("constant", "constant", "reflect", "edge"))


def gather(m, x):
    axis = m.axis(x)
    return m.Gather(x, m.rng.integers(-m.shape(x)[axis], m.shape(x)[axis], m.pick((), (3,))), axis=axis)


def reduce(m, x):
    axes = sorted({m.axis(x) % len(m.shape(x)) for _ in range(2)})
    return m.node(
        m.pick("ReduceMean", "ReduceMax", "ReduceSum", "ReduceL2", "ReduceLogSumExp"), x, axes, keepdims=m.pick(0, 1, 1)
    )


def softmax(m, x):
    return m.node(m.pick("Softmax", "LogSoftmax"), x, axis=m.axis(x))


def layer_norm(m, x):
    m.pool.append(centred := m.Sub(x, m.ReduceMean(x, [-1])))
    normed = m.Div(centred, m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), [-1]), 0.1)))
    m.pool += [normed] * m.pick(0, 0, 1)
    return m.Add(m.Mul(normed, normal(m.rng, m.shape(x)[-1])), normal(m.rng, m.shape(x)[-1]))


def linear(m, x):
    inputs = m.shape(x)[-1]
    outputs = m.pick(inputs, inputs, 5, 40) if inputs < 200 else 5
    return m.Add(m.MatMul(x, m.weights(outputs, inputs).T), normal(m.rng, outputs))


def attention(m, x):
    rank = len(m.shape(x))
    if rank < 2 or m.values[x].size * m.shape(x)[-2] > 1e6:
        return x
    keys = m.Transpose(m.Tanh(m.like(x)), perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = m.Mul(m.MatMul(m.Tanh(x), keys), m.shape(x)[-1] ** -0.5)
    scores = m.Add(scores, normal(m.rng, m.shape(x)[-2])) if m.rng.random() < 0.5 else scores
    probabilities = m.Softmax(scores, axis=-1)
    m.pool += [m.pick(scores, probabilities)] * m.pick(0, 0, 1)
    return m.MatMul(probabilities, m.like(x))


SPATIAL = (*[conv] * 7, residual, residual, conv_transpose, pool, batch_norm, batch_norm, group_norm, excite, resize)
ANY_RANK = (
    *[activation, binary] * 3,
    written_out,
    select,
    concat,
    concat,
    part,
    rearrange,
    pad,
    gather,
    reduce,
    softmax,
    layer_norm,
    linear,
    attention,
)
