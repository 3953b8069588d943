"""Ops that read a map between its pixels, and Col2Im."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkldnn_py.ir.ops import windows
from mkldnn_py.ir.ops.operation import (
    Form,
    Formed,
    Known,
    Operation,
    common_type,
    integers_of,
    per_channel,
    require,
    widened,
)
from mkldnn_py.ir.ops.resize import cubic
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array

Taps = list[tuple[Array, Array]]  # along one axis: positions, and their weights


def _reflected(x: Array, low: float, high: float) -> Any:
    return high - abs((x - low) % (2 * (high - low)) - (high - low)) if high > low else np.zeros_like(x) + low


def _taps(at: Array, size: int, mode: str = "linear", padding: str = "zeros", edge: float = 0) -> Taps:
    """`edge` is how far outside the outer pixels' centres a reflection lies."""
    if padding != "zeros" and mode != "cubic":
        at = (_reflected(at, -edge, size - 1 + edge) if padding == "reflection" else at).clip(0, size - 1)
    first = np.rint(at) if mode == "nearest" else np.floor(at)
    taps = []
    for shift in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        position, distance = first + shift, abs(first + shift - at)
        weight = cubic(distance, -0.75) + 0 * distance if mode == "cubic" else 1 - distance * (mode == "linear")
        if padding == "zeros":
            weight = np.where((position < 0) | (position >= size), 0, weight)
        elif padding == "reflection":
            position = _reflected(position, -edge, size - 1 + edge)
        taps.append((np.nan_to_num(position).clip(0, size - 1).astype(np.intp), weight))
    return taps


def _sampled(x: Array, axes: Sequence[Taps]) -> Array:
    """Return (batch, channels, ...) of a map, at positions that have a first axis for the batch."""
    pixels, shape = np.moveaxis(widened(x), 1, -1).reshape(-1, x.shape[1]), axes[0][0][0].shape
    total = np.zeros((*shape, x.shape[1]), pixels.dtype if pixels.dtype.kind == "f" else np.float64)
    for corner in itertools.product(*axes):
        index: Any = np.arange(len(x)).reshape(-1, *[1] * (len(shape) - 1))
        for size, (position, _) in zip(x.shape[2:], corner, strict=True):
            index = index * size + position
        weight: Any = math.prod(weight for _, weight in corner)
        np.add(total, pixels.take(index, 0) * weight[..., None], total, where=(weight != 0)[..., None])
    return np.moveaxis(total, -1, 1)


def _grid_sample(
    x: Array, grid: Array, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Array:
    edge, sizes = 0 if align_corners else 0.5, x.shape[2:]
    places = [(widened(grid[..., -1 - axis]) + 1) / 2 * (size - 1 + 2 * edge) - edge for axis, size in enumerate(sizes)]
    return _sampled(x, [_taps(at, size, mode, padding_mode, edge) for at, size in zip(places, sizes, strict=True)])


def _grid_sample_form(
    x: Formed, grid: Formed, *, mode: str = "linear", padding_mode: str = "zeros", **others: int
) -> Form:
    require(mode in ("nearest", "linear", "cubic") and padding_mode in ("zeros", "border", "reflection"), "known modes")
    require(
        3 <= x.ndim == grid.ndim <= 6 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.ndim - 2),
        "a grid that fits",
    )
    return Form((*x.shape[:2], *grid.shape[1:-1]), x.dtype)


def _bins(start: float, length: float, bins: int, ratio: int, size: int) -> Taps:
    """Return the taps of each sample of each bin. A sample more than a pixel outside counts as 0."""
    count = ratio or max(math.ceil(length / bins), 1)
    require(bins * count <= limits.KERNEL_SIZE, "regions of a usual size")
    at = start + (np.arange(bins * count).reshape(bins, count) + 0.5) * (length / bins / count)
    is_inside = (at >= -1) & (at <= size) & bool(ratio or length > 0)
    return [(position, weight * is_inside) for position, weight in _taps(at, size, padding="border")]


def _as_matrix(taps: Taps, dtype: np.dtype[Any]) -> tuple[slice, Array]:
    """Return the pixels that are read, and each one's share in the mean of each bin."""
    first, last = taps[0][0].min(), taps[1][0].max()
    bins, count = taps[0][0].shape
    matrix = np.zeros((bins, last + 1 - first), dtype)
    for position, weight in taps:
        np.add.at(matrix, (np.arange(bins)[:, None], position - first), weight / count)
    return slice(first, last + 1), matrix


def _roi_align(
    x: Array,
    regions: Array,
    samples: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Array:
    require(np.isfinite(regions := widened(regions)).all(), "regions of finite numbers")
    if samples.min(initial=0) < 0:
        raise IndexError("a batch index is negative")
    x, is_centred = widened(x), coordinate_transformation_mode == "half_pixel"
    result = np.empty((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for own, corners, sample in zip(
        result, (regions * spatial_scale - 0.5 * is_centred).tolist(), samples, strict=True
    ):
        rows, columns = (
            _bins(start, end - start if is_centred else max(end - start, 1), bins, sampling_ratio, size)
            for start, end, bins, size in zip(corners[1::-1], corners[:1:-1], own.shape[1:], x.shape[2:], strict=True)
        )
        if mode == "avg":
            (high, down), (wide, across) = _as_matrix(rows, x.dtype), _as_matrix(columns, x.dtype)
            own[...] = down @ x[sample, :, high, wide] @ across.T
            continue
        terms = [
            x[sample][:, y][..., at] * np.multiply.outer(a, b) for (y, a), (at, b) in itertools.product(rows, columns)
        ]
        own[...] = np.max(terms, (0, 3, 5))
    return result


def _roi_align_form(
    x: Formed,
    regions: Formed,
    samples: Formed,
    *,
    output_height: int = 1,
    output_width: int = 1,
    mode: str = "avg",
    **others: Any,
) -> Form:
    require(
        x.ndim == 4 and samples.ndim == 1 and regions.shape == (samples.size, 4), "a map, and 4 numbers for each region"
    )
    require(mode in ("avg", "max") and others.get("sampling_ratio", 0) >= 0, "a known mode and sampling_ratio")
    return Form((samples.size, x.shape[1], output_height, output_width), common_type(x, regions))


def _deform_conv(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    offset_group: int = 1,
    **geometry: Any,
) -> Any:
    axes, groups = windows.layer_slides(x.shape, weight.shape, False, **geometry), geometry.get("group", 1)
    positions, maps = offsets.shape[2:], len(x) * offset_group
    offsets = widened(offsets).reshape(maps, -1, len(axes), *positions)
    filters = widened(weight).reshape(groups, len(weight) // groups, weight.shape[1], -1)
    result, origins = 0, np.indices(positions, offsets.dtype, sparse=True)
    for index, tap in enumerate(np.ndindex(weight.shape[2:])):
        places = [
            origins[k] * axis.stride + (tap[k] * axis.dilation - axis.before) + offsets[:, index, k]
            for k, axis in enumerate(axes)
        ]
        values = _sampled(x.reshape(maps, -1, *x.shape[2:]), list(map(_taps, places, x.shape[2:])))
        values = values if mask is None else values * mask.reshape(maps, -1, 1, *positions)[:, index]
        result = result + filters[..., index] @ values.reshape(len(x), groups, weight.shape[1], -1)
    return np.reshape(result, (len(x), -1, *positions)) + (0 if bias is None else per_channel(bias, x.ndim))


def _deform_conv_form(
    x: Formed,
    weight: Formed,
    offsets: Formed,
    bias: Formed | None = None,
    mask: Formed | None = None,
    *,
    offset_group: int = 1,
    **geometry: Any,
) -> Form:
    form = windows.OPS["Conv"].form(x, weight, bias, **geometry)  # type: ignore[misc]
    (batch, _, *positions), taps = form.shape, offset_group * math.prod(weight.shape[2:])
    require(offsets.shape == (batch, taps * len(positions), *positions), "an offset for each tap at each position")
    require(mask is None or mask.shape == (batch, taps, *positions), "a mask for each tap at each position")
    return Form(form.shape, common_type(form, offsets, mask))


def _col2im(x: Array, image: Array, block: Array, **geometry: Any) -> Array:
    result = np.zeros(_col2im_form(x, image, block, **geometry).shape, widened(x).dtype)
    axes = windows.slides(result.shape[2:], integers_of(block), **geometry)
    columns = x.reshape(*result.shape[:2], *integers_of(block), *[axis.result for axis in axes])
    for tap, pixels, positions in windows.taps(axes):
        result[pixels] += columns[(slice(None), slice(None), *tap[1:])][positions]
    return result


def _col2im_form(x: Formed, image: Known, block: Known, **geometry: Any) -> Form:
    sizes, kernel = tuple(integers_of(image)), list(map(int, integers_of(block)))
    positions, taps = math.prod(axis.result for axis in windows.slides(sizes, kernel, **geometry)), math.prod(kernel)
    require(x.ndim == 3 and x.shape[1] % taps == 0 and x.shape[2] == positions, f"{positions} columns of whole blocks")
    return Form((x.shape[0], x.shape[1] // taps, *sizes), x.dtype)


OPS: dict[str, Operation] = {
    "GridSample": Operation(_grid_sample, _grid_sample_form),
    "RoiAlign": Operation(_roi_align, _roi_align_form),
    "DeformConv": Operation(_deform_conv, _deform_conv_form, passed_on=windows.CONVOLVING),
    "Col2Im": Operation(_col2im, _col2im_form, (1, 2), passed_on=("strides", "dilations", "pads")),
}
