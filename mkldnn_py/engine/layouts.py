"""How our kernels want their weights: in panels of 16 outputs, whatever the CPU, the input size and the threads."""

import math
import weakref
from typing import Any

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine.builder import alone
from mkldnn_py.engine.calls import Call
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.geometry import stored_shape

PANEL = 16
WORD = 4  # bytes of neighbouring narrow inputs that one instruction multiplies
EXACT_DEPTH = 2**24 // 255**2  # so many products of centred bytes add up exactly in float32

_summaries: "weakref.WeakKeyDictionary[Any, Array]" = weakref.WeakKeyDictionary()


def is_depthwise(weight: Shape, groups: int) -> bool:
    """Tell whether a convolution has groups, each with one input and one output channel."""
    return groups > 1 and weight[:2] == (groups, 1)


@cache.memoized(256)
def panel_layout(
    weight: Shape, groups: int, transposed: bool, data_type: DataType = DataType.f32, in_words: bool = True
) -> MemoryDesc:
    """Return ``Ab16a`` for a matrix, ``Acdb16a`` for a 2-D convolution, and ``AcdB16a4b`` for one in s8.

    Weights that are only stored in 16 bits, and multiplied as floats, lie as floats do: not `in_words`.
    """
    shape = stored_shape(weight, groups, transposed)
    axes, in_word = "abcdef"[: len(shape)], WORD // data_type.to_numpy().itemsize if in_words else 1
    if is_depthwise(weight, groups) and not transposed and in_word == 1:
        return MemoryDesc(shape, data_type, f"A{axes[1:]}{PANEL}a")
    group = "a" if groups > 1 else ""
    outputs, inputs, *kernel = list(axes.removeprefix(group))
    outer = [*kernel, outputs.upper()] if transposed else [outputs.upper(), *kernel]
    inner = f"{inputs}{PANEL}{outputs}" if in_word == 1 else f"{inputs.upper()}{PANEL}{outputs}{in_word}{inputs}"
    return MemoryDesc(shape, data_type, f"{group}{''.join(outer)}{inner}")


def winograd_layout(weight: Shape) -> MemoryDesc:
    """Return the layout of transformed weights: a matrix in panels for each point of the transform."""
    return MemoryDesc(weight, DataType.f32, f"cdAb{PANEL}a")


def is_depthwise_of_bytes(weight: Array | None, groups: int) -> bool:
    """Tell whether a weight is one for that kernel. Such a weight is stored dense."""
    if weight is None or weight.dtype != np.int8 or not 3 <= weight.ndim <= 5:
        return False
    return is_depthwise(weight.shape, groups) and 0 < math.prod(weight.shape[2:]) <= EXACT_DEPTH


def depthwise_panels(weight: Array, zeros: Array) -> Array:
    """Return such a weight less its zero points, as panels of floats."""
    centred = weight.reshape(len(weight), -1).astype(np.float32) - zeros[:, None]
    padded = np.pad(centred, ((0, -len(weight) % PANEL), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, PANEL, centred.shape[1]).swapaxes(1, 2))


def _panel_count(weight: Any) -> int:
    return int(weight.groups * -(-weight.shape[0] // weight.groups // PANEL))


def summary(weight: Any, data: Array) -> Array:
    """Return the sum of each output of an s8 Tensor whose bytes are `data`, and then which words could saturate."""
    if (found := _summaries.get(weight)) is None:
        count = _panel_count(weight)
        words = data.nbytes // (count * PANEL * WORD)
        found = np.empty(count * (4 * PANEL + words), np.uint8)
        alone(Call("summary", (), (count, words)), 2).execute(data, found)
        _summaries[weight] = found
    return found


def share_of_two_passes(weight: Any, data: Array) -> float:
    """Return the share of an s8 Tensor's words that an AVX2 CPU without VNNI multiplies in two passes."""
    return float(summary(weight, data)[4 * PANEL * _panel_count(weight) :].mean())
