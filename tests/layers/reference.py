"""Random layers, and their results from torch in float64."""

import dataclasses

import numpy as np
import torch
import torch.nn.functional as F
from support import REAL_SIZES, normal

import mkldnn_py as mk


def f64(array):
    return torch.tensor(np.asarray(array).astype(np.float64))


@dataclasses.dataclass
class Case:
    kind: str
    weight: tuple
    input: tuple
    geometry: dict

    @property
    def outputs(self):
        return self.weight[1] * self.geometry["groups"] if self.kind == "transposed" else self.weight[0]

    @property
    def channel_axis(self):
        return len(self.input) - len(self.weight) + 1

    def pack(self, weight, tuned=False):
        if self.kind == "linear":
            return mk.reorder_linear_weight(weight, int(np.prod(self.input[:-1])) if tuned else None)
        convs = {3: mk.reorder_conv1d_weight, 4: mk.reorder_conv2d_weight, 5: mk.reorder_conv3d_weight}
        reorder = convs[len(self.weight)] if self.kind == "conv" else mk.reorder_conv_transpose_weight
        size = (1, *self.input)[-len(self.weight) :] if tuned else None
        return reorder(weight, input_size=size, **self.geometry)

    def layer(self, weight, bias=None):
        kind = {"conv": mk.Conv, "transposed": mk.ConvTranspose, "linear": mk.Linear}[self.kind]
        return kind(weight, bias, **({} if getattr(weight, "role", None) else self.geometry))

    def expected(self, x, weight, bias=None):
        x, weight = f64(x), f64(weight)
        if self.kind == "linear":
            y = F.linear(x, weight)
        else:
            rank, options = len(self.weight) - 2, dict(self.geometry)
            sides = [side for pair in options.pop("padding")[::-1] for side in pair]
            if self.kind == "conv":
                y = getattr(F, f"conv{rank}d")(F.pad(x, sides), weight, **options)
            else:
                y = F.pad(getattr(F, f"conv_transpose{rank}d")(x, weight, **options), [-side for side in sides])
        return y if bias is None else y + self.per_channel(f64(bias))

    def per_channel(self, values):
        return values.reshape(-1, *[1] * (len(self.weight) - 2))


def random_case(rng, kinds=("conv", "conv", "transposed", "linear")):
    if REAL_SIZES:
        return next(case for case in iter(lambda: real_case(rng), None) if case.kind in kinds)

    def pick(*options):
        return options[rng.integers(len(options))]

    kind = pick(*kinds)
    if kind == "linear":
        inputs, lead = pick(1, 3, 16, 70, 300), pick((), (1,), (5,), (2, 3), (130,), (2, 1, 3, 4))
        return Case(kind, (pick(1, 7, 16, 33, 100), inputs), (*lead, inputs), {})
    rank, groups = pick(1, 2, 2, 3), pick(1, 1, 1, 1, 2, 3, 20, 32)
    inputs, outputs = (
        (pick(1, 1, 4), pick(1, 1, 2, 4)) if groups >= 20 else rng.choice([1, 3, 8, 16, 21, 40, 72], 2).tolist()
    )
    kernel = [1] * rank if rng.random() < 0.25 else [pick(1, 2, 3, 3, 3 if rank == 3 else 9) for _ in range(rank)]
    stride, dilation = ([pick(1, 1, 2, 3) for _ in range(rank)] for _ in range(2))
    padding = [(0, 0)] * rank if rng.random() < 0.3 else [(pick(0, 1, 1, 2, 6), pick(0, 1, 1, 2, 6)) for _ in kernel]
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    sizes = []
    for size, step, gap, pair in zip(kernel, stride, dilation, padding, strict=True):
        span = (size - 1) * gap + 1
        least = span - sum(pair) if kind == "conv" else -(-(sum(pair) + 1 - span) // step) + 1
        sizes.append(max(least, 1) + int(rng.integers((40, 14, 4)[rank - 1])))
    shape = (*pick((), (1,), (1,), (2,), (3,)), inputs * groups, *sizes)
    if kind == "conv":
        return Case(kind, (outputs * groups, inputs, *kernel), shape, geometry)
    geometry["output_padding"] = [int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True)]
    return Case(kind, (inputs * groups, outputs, *kernel), shape, geometry)


def real_case(rng):
    """Maps and channel counts as networks have them, and their odd neighbours."""

    def pick(*options):
        return options[rng.integers(len(options))]

    widths = (1, 3, 16, 17, 24, 32, 48, 63, 64, 96, 128, 144, 255, 256, 512)
    kind, inputs, outputs = pick("conv", "conv", "conv", "transposed", "linear"), pick(*widths), pick(*widths)
    if kind == "linear":
        inputs, outputs = pick(inputs, 384, 768, 1025), pick(outputs, 384, 1000)
        return Case(kind, (outputs, inputs), (pick(1, 2, 16, 49, 64, 77, 128, 197), inputs), {})
    kernel, stride, groups = pick(1, 1, 2, 3, 3, 5, 7), pick(1, 1, 2), pick(1, 1, 1, 1, 2, 8, inputs)
    inputs, outputs = (1, 1) if groups == inputs else (-(-inputs // groups), -(-outputs // groups))
    maps = [(1, 59), (6, 6), (7, 7), (14, 14), (13, 19), (28, 28), (30, 30), (56, 56), (60, 60), (112, 112), (240, 320)]
    work = 3e7 / (groups * max(inputs, 8) * max(outputs, 8) * kernel**2)
    sizes = pick(*[size for size in maps if size[0] * size[1] <= max(work, 64)])
    padding = [(pick(0, kernel // 2) if size >= kernel else kernel // 2,) * 2 for size in sizes]
    padding = padding if kind == "conv" else [((kernel - 1) // 2,) * 2] * 2
    sizes = [max(size, kernel - sum(pair)) for size, pair in zip(sizes, padding, strict=True)]
    geometry = {"stride": [stride] * 2, "padding": padding, "dilation": [1, 1], "groups": groups}
    shape = (pick(1, 1, 2), inputs * groups, *sizes)
    if kind == "conv":
        return Case(kind, (outputs * groups, inputs, kernel, kernel), shape, geometry)
    return Case(kind, (inputs * groups, outputs, kernel, kernel), shape, {**geometry, "output_padding": [0, 0]})


def random_weight(rng, case):
    return normal(rng, *case.weight) / np.float32(np.sqrt(np.prod(case.weight) / case.outputs))


def assert_close(actual, expected, tolerance=1e-4):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * scale)
