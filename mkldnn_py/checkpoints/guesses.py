"""Guess what a tensor is, where its checkpoint does not say. A wrong guess costs a repack, never a wrong value."""

import bisect
import functools
import math
from collections.abc import Collection, Mapping

from mkldnn_py.checkpoints.checkpoint import Member
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.role import make_role

_MOST_TAPS = 64 * 64
_MOST_TAPS_OF_ONE_FILTER = 7 * 7  # masks and tables of positions have a first axis of 1
_GROWTH = 0.09  # of a file; the manifest's lines for dense tensors fill up the tenth
_GROWTH_ALLOWANCE = 64 << 10
_HEADER_BYTES = 1024  # at most, for one packed weight


def as_conv(dense: Weight) -> Weight:
    """Take a tensor for a convolution weight, unless it plainly is none. One input channel means a depthwise one."""
    shape = dense.source_shape
    if 0 in shape or math.prod(shape[2:]) > (_MOST_TAPS if shape[0] > 1 else _MOST_TAPS_OF_ONE_FILTER):
        return dense
    groups = shape[0] if shape[1] == 1 else 1
    return dense._replace(role=make_role("pack", "conv", shape, origin="guessed", groups=groups))


def as_linear(names: Collection[str], weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Take matrices for linear weights. GPT-2 and its like hold them as (in, out), which their biases show.

    A square one with a bias is taken to lie like the neighbour whose name is most like its own.
    """
    biases: dict[str, Shape] = {
        name: weights[bias].source_shape for name in names if (bias := f"{name.removesuffix('weight')}bias") in weights
    }
    shapes = {name: weights[name].source_shape for name in names}
    told = {name: bias == shapes[name][1:] for name, bias in biases.items() if len(set(shapes[name])) == 2}
    in_order, swapped = sorted(told), dict(told)
    for name in biases.keys() - told.keys() if told else ():
        place = bisect.bisect(in_order, name)
        neighbours = in_order[max(place - 1, 0) : place + 1]
        swapped[name] = told[max(neighbours, key=functools.partial(_shared_length, name))]
    marked = {name: weights[name]._replace(swapped=swapped.get(name, False)) for name in names}
    return {
        name: each._replace(role=make_role("pack", "linear", each.shape, origin="guessed"))
        for name, each in marked.items()
    }


def _shared_length(first: str, second: str) -> int:
    """Return how many characters two names have in common at their start."""
    return next((place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))


def too_costly(guessed: Mapping[str, Weight], members: Mapping[str, Member], total_bytes: int) -> set[str]:
    """Return the guesses, worst first, that must stay dense for padding to grow a file by no more than a tenth."""

    def growth(name: str) -> int:
        desc, member = guessed[name].desc, members[name]
        assert desc is not None
        return desc.nbytes - max(member.nbytes, desc.size * desc.itemsize) + _HEADER_BYTES

    excess, dropped = sum(map(growth, guessed)) - max(_GROWTH * total_bytes, _GROWTH_ALLOWANCE), set()
    for name in sorted(guessed, key=lambda name: -growth(name) / members[name].nbytes):
        if excess > 0:
            dropped.add(name)
            excess -= growth(name)
    return dropped
