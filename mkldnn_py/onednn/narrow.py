"""The weights of our own s8 and bfloat16 layers."""

import math
import weakref
from typing import Any

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.onednn import cache
from mkldnn_py.onednn._narrow import MOST_DEPTHWISE_TAPS, WeightSurvey
from mkldnn_py.onednn.panels import PANEL
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.geometry import stored_shape

WORD = 4  # bytes of neighbouring inputs that one instruction multiplies

_surveys: "weakref.WeakKeyDictionary[Any, Array]" = weakref.WeakKeyDictionary()


def is_depthwise(weight: Array | None, groups: int) -> bool:
    """Tell whether a weight is one for the depthwise kernel, which takes it dense."""
    if weight is None or weight.dtype != np.int8 or not 3 <= weight.ndim <= 5:
        return False
    return weight.shape[:2] == (groups, 1) and groups > 1 and 0 < math.prod(weight.shape[2:]) <= MOST_DEPTHWISE_TAPS


@cache.memoized(256)
def narrow_layout(weight: Shape, groups: int, data_type: DataType) -> MemoryDesc:
    """Return the layout that the kernels read: ``AcdB16a4b`` for a 2-D convolution in s8."""
    shape = stored_shape(weight, groups, False)
    group = "a" if groups > 1 else ""
    outputs, inputs, *kernel = list("abcdef"[len(group) : len(shape)])
    blocks = f"{PANEL}{outputs}{WORD // data_type.to_numpy().itemsize}{inputs}"
    return MemoryDesc(shape, data_type, f"{group}{outputs.upper()}{''.join(kernel)}{inputs.upper()}{blocks}")


def _panel_count(weight: Any) -> int:
    return int(weight.groups * -(-weight.shape[0] // weight.groups // PANEL))


def survey(weight: Any, data: Array) -> Array:
    """Return what native/narrow.h calls the survey of an s8 Tensor, whose bytes are `data`."""
    if (found := _surveys.get(weight)) is None:
        count = _panel_count(weight)
        words = data.nbytes // (count * PANEL * WORD)
        found = np.empty(count * (4 * PANEL + words), np.uint8)
        WeightSurvey(count, words).execute(data, found)
        _surveys[weight] = found
    return found


def share_of_two_passes(weight: Any, data: Array) -> float:
    """Return the share of an s8 Tensor's words that an AVX2 CPU without VNNI multiplies in two passes."""
    return float(survey(weight, data)[4 * PANEL * _panel_count(weight) :].mean())
