"""The convolutions that the benchmarks use."""

from typing import NamedTuple

import numpy as np


class Layer(NamedTuple):
    weight: tuple[int, ...]
    size: int  # of the input, along each spatial axis
    stride: int = 1
    groups: int = 1

    @property
    def input_size(self) -> list[int]:
        return [1, self.weight[1] * self.groups, *[self.size] * (len(self.weight) - 2)]

    @property
    def geometry(self) -> tuple[list[int], list[int], list[int], int]:
        """Padding, stride, dilation and groups, in ATen's order."""
        kernel = self.weight[2:]
        return [size // 2 for size in kernel], [self.stride] * len(kernel), [1] * len(kernel), self.groups


def resnet50() -> list[Layer]:
    layers, inputs, size = [Layer((64, 3, 7, 7), 224, 2)], 64, 56
    for width, depth in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(depth):
            stride = 2 if block == 0 and width > 64 else 1
            layers += [Layer((width, inputs, 1, 1), size), Layer((width, width, 3, 3), size, stride)]
            if block == 0:
                layers.append(Layer((4 * width, inputs, 1, 1), size, stride))
            inputs, size = 4 * width, size // stride
            layers.append(Layer((inputs, width, 1, 1), size))
    return layers


def random(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


_VGG = [Layer((outputs, inputs, 3, 3), 28) for inputs, outputs in ((64, 128), (128, 256), (256, 384), (384, 512))]
FAMILIES = {
    "depthwise": ([Layer((width, 1, k, k), 28, 1, width) for width in (96, 240, 672, 1152) for k in (3, 5, 7)], "f32"),
    "grouped": ([Layer((width, width // 32, 3, 3), 14, 1, 32) for width in (128, 256, 512, 1024, 2048)], "f32"),
    "3-D": ([Layer((width, width, 3, 3, 3), 14) for width in (64, 128, 256)], "f32"),
    "bf16": (_VGG, "bf16"),
    "s8": (_VGG, "s8"),
}
