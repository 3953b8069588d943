"""Random ONNX models of an input [n, 4, h, w] that are valid at most sizes, as they work out their own shapes."""

import numpy as np
from building import Model
from support import normal

CHANNELS, FREE_AXES = 4, (0, 2, 3)


class FreeModel(Model):
    """Every value of its pool has 4 axes, and 4 channels. The second input's height may be the first's, or 1."""

    def __init__(self, rng):
        super().__init__(21)
        self.rng = rng
        x = self.input(normal(rng, 2, CHANNELS, 7, 6), ["n", CHANNELS, "h", "w"])
        self.pool = [x, self.Add(x, self.input(normal(rng, 7, 1), ["rows", 1]))]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, x, axis):
        if self.rng.random() < 0.5:
            return self.Shape(x, start=axis, end=axis + 1)
        return self.Unsqueeze(self.Gather(self.Shape(x), axis), [0])

    def sizes(self, *parts):
        return self.Concat(*[part if isinstance(part, str) else [part] for part in parts], axis=0)

    def grow(self, count):
        for _ in range(count):
            y = self.pick(*GROWTHS)(self, self.pool[-1] if self.rng.random() < 0.7 else self.pick(*self.pool))
            if 0 < self.values[y].size < 3000 and np.abs(self.values[y]).max() < 100:
                self.pool.append(y)
        return list(dict.fromkeys([self.pool[-1], self.pick(*self.pool)]))


def conv(m, x):
    groups, kernel = m.pick(1, 1, CHANNELS), m.pick(1, 3)
    weight = normal(m.rng, CHANNELS, CHANNELS // groups, kernel, kernel) / kernel / 2
    y = m.Conv(x, weight, normal(m.rng, CHANNELS), group=groups, pads=[kernel // 2] * 4, strides=[m.pick(1, 1, 2)] * 2)
    return m.Relu(m.Add(y, cropped(m, x, y))) if m.rng.random() < 0.5 else y


def cropped(m, x, like):
    return m.Slice(x, [0, 0], m.Shape(like, start=2), [2, 3])


def up_and_down(m, x):
    small = m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    if m.rng.random() < 0.5:
        large = m.Resize(
            small, "", "", m.Shape(x), mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
        )
    else:
        large = cropped(m, m.ConvTranspose(small, normal(m.rng, CHANNELS, CHANNELS, 2, 2) / 2, strides=[2, 2]), x)
    return m.Conv(
        m.Concat(m.Conv(x, normal(m.rng, 3, CHANNELS, 1, 1) / 2), large, axis=1), normal(m.rng, CHANNELS, 7, 1, 1) / 3
    )


def scaled(m, x):
    new = m.Cast(m.Ceil(m.Mul(m.Cast(m.size(x, 3), to=1), m.pick(0.3, 0.5, 1.0))), to=7)
    return m.Slice(x, [0], new, [3])


def part(m, x):
    bounds = m.pick((1, 2**63 - 1, 1), (0, -1, 1), (-3, 99, 1), (0, 4, 1), (0, 99, 2), (-1, -(2**63), -1))
    return m.Slice(x, [bounds[0]], [bounds[1]], [m.pick(*FREE_AXES)], [bounds[2]])


def halves(m, x):
    axis = m.pick(*FREE_AXES)
    half = m.Div(whole := m.size(x, axis), [2])
    first, second = m.Split(x, m.sizes(half, m.Sub(whole, half)), axis=axis, outputs=2)
    return m.Concat(m.Tanh(second), first, axis=axis)


def joined(m, x):
    return m.Concat(m.Sigmoid(x), x, axis=m.pick(*FREE_AXES))


def padded_to_windows(m, x):
    lacking = m.Mod(m.Sub([4], m.Mod(m.size(x, 2), [4])), [4])
    padded = m.Pad(x, m.sizes(0, 0, 0, 0, 0, 0, lacking, 0))
    windows = m.Reshape(
        padded, m.sizes(m.size(x, 0), CHANNELS, m.Div(m.size(padded, 2), [4]), 4, m.size(x, 3)), allowzero=1
    )
    return cropped(m, m.Reshape(m.Softmax(windows, axis=3), m.Shape(padded), allowzero=1), x)


def turned(m, x):
    return m.Transpose(x, perm=m.pick([0, 1, 3, 2], [2, 1, 0, 3], [3, 1, 0, 2]))


def flattened(m, x):
    return m.Reshape(x, m.pick([0, CHANNELS, -1, 1], [1, CHANNELS, 1, -1]))


def positions(m, x):
    axis = m.pick(2, 3)
    counted = m.Cast(m.Range(m.pick(0, 2), m.Add(m.Squeeze(m.size(x, axis)), 2), 1), to=1)
    counted = m.Slice(counted, [0], m.size(x, axis))
    return m.Add(x, m.Sin(m.Unsqueeze(counted, [1]) if axis == 2 else counted))


def by_its_size(m, x):
    return m.Div(x, m.Sqrt(m.Cast(m.Add(m.size(x, m.pick(*FREE_AXES)), [1]), to=1)))


def centred(m, x):
    mean = m.ReduceMean(x, sorted({m.pick(*FREE_AXES), m.pick(*FREE_AXES)}))
    return m.Sub(x, m.Expand(mean, m.Shape(x)) if m.rng.random() < 0.5 else mean)


def reversed_by_indices(m, x):
    axis = m.pick(*FREE_AXES)
    return m.Gather(x, m.Range(m.Sub(m.Squeeze(m.size(x, axis)), 1), -1, -1), axis=axis)


def attention(m, x):
    tokens = m.Reshape(
        m.Transpose(x, perm=[0, 2, 3, 1]), m.sizes(m.size(x, 0), m.Mul(m.size(x, 2), m.size(x, 3)), CHANNELS)
    )
    queries = m.Tanh(
        m.MatMul(m.LayerNormalization(tokens, normal(m.rng, CHANNELS), epsilon=0.1), normal(m.rng, CHANNELS, CHANNELS))
    )
    scores = m.MatMul(queries, m.Transpose(m.Tanh(tokens), perm=[0, 2, 1]))
    if m.rng.random() < 0.5:
        scores = m.Add(scores, m.Trilu(m.Expand(-1e9, m.Shape(scores, start=1)), 1))
    mixed = m.Transpose(m.MatMul(m.Softmax(scores, axis=-1), tokens), perm=[0, 2, 1])
    return m.Reshape(mixed, m.Shape(x), allowzero=1)


GROWTHS = (
    *(conv, conv, up_and_down, scaled, part, part, halves, joined, padded_to_windows, turned, turned, flattened),
    *(positions, by_its_size, centred, reversed_by_indices, attention),
)
