"""Packing and unpacking weights, beside ATen."""

from collections.abc import Callable, Iterator
from functools import partial

from harness import Row, race
from shapes import Layer, random, resnet50

import mkldnn_py as mk


def our_pack(layers: list[Layer], tuned: bool) -> Callable[[], list[mk.Tensor]]:
    calls = [(random(*layer.weight), *layer.geometry, layer.input_size if tuned else None) for layer in layers]
    reorder = mk.reorder_conv2d_weight if len(layers[0].weight) == 4 else mk.reorder_conv3d_weight
    return lambda: [reorder(*arguments) for arguments in calls]


def torch_two_steps(layers: list[Layer]) -> Callable[[], list[object]]:
    import torch

    calls = [(torch.tensor(random(*layer.weight)), layer.geometry) for layer in layers]
    reorder = torch._C._nn.mkldnn_reorder_conv2d_weight
    return lambda: [reorder(weight.to_mkldnn(), *geometry) for weight, geometry in calls]


def packing() -> Iterator[Row]:
    layers = resnet50()
    general, tuned, two_steps = race(
        [partial(our_pack, layers, False), partial(our_pack, layers, True), partial(torch_two_steps, layers)]
    )
    peer = "torch `to_mkldnn` + `mkldnn_reorder_conv2d_weight`"
    yield Row("Pack ResNet-50's 53 conv weights, general", peer, general, two_steps, 4)
    yield Row("Pack them, tuned", peer, tuned, two_steps, 4)
