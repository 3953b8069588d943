"""Single layers: packed once, beside packing on every call and beside torch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import Row, race
from shapes import random

import mkldnn_py as mk


class Case(NamedTuple):
    layer: str
    function: str  # of torch.nn.functional
    reorder: str
    weight: tuple[int, ...]
    input: tuple[int, ...]
    geometry: dict[str, Any]

    def activation(self) -> np.ndarray:
        return np.moveaxis(random(self.input[0], *self.input[2:], self.input[1]), -1, 1)


CONV = Case("Conv", "conv2d", "conv2d", (256, 256, 3, 3), (1, 256, 14, 14), {"padding": 1})
CASES = {
    "Conv 3x3, 256 channels, 14x14": CONV,
    "Conv 1x1, 2048 to 512, 7x7": CONV._replace(weight=(512, 2048, 1, 1), input=(1, 2048, 7, 7), geometry={}),
    "ConvTranspose 2x2, 512 to 256, 14x14": Case(
        "ConvTranspose", "conv_transpose2d", "conv_transpose", (512, 256, 2, 2), (1, 512, 14, 14), {"stride": 2}
    ),
    "Linear 768 to 3072, 16 rows": Case("Linear", "linear", "linear", (3072, 768), (16, 768), {}),
}


def ours(case: Case, every_call: bool) -> Callable[[], object]:
    weight, x = random(*case.weight), case.activation()
    size = {"batch_size": case.input[0]} if case.layer == "Linear" else {"input_size": case.input}
    reorder = partial(getattr(mk, f"reorder_{case.reorder}_weight"), weight, **case.geometry, **size)
    kind = getattr(mk, case.layer)
    return (lambda: kind(reorder())(x)) if every_call else partial(kind(reorder()), x)


def eager(case: Case) -> Callable[[], object]:
    import torch

    function = getattr(torch.nn.functional, case.function)
    weight = torch.tensor(random(*case.weight))
    weight = weight.contiguous(memory_format=torch.channels_last) if weight.ndim == 4 else weight
    return partial(function, torch.from_numpy(case.activation()), weight, **case.geometry)


def int8(case: Case) -> Callable[[], object]:
    weight = mk.quantize(random(*case.weight), axis=0, reduce_range=True)
    conv = mk.Conv(mk.reorder_conv2d_weight(weight, **case.geometry, input_size=case.input))
    return partial(conv, mk.quantize(case.activation(), dtype="u8").to_layout("nhwc"))


def layers() -> Iterator[Row]:
    for name, case in CASES.items():
        packed, repacking, theirs = race([partial(ours, case, False), partial(ours, case, True), partial(eager, case)])
        yield Row(name, "ours, packing on every call", packed, repacking)
        yield Row(name, "torch eager, channels-last", packed, theirs)
    yield Row("int8 3x3 conv, reduced range", "our f32", *race([partial(int8, CONV), partial(ours, CONV, False)]), 1.5)
