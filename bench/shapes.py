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
