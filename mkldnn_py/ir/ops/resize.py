"""Resize. It works on one axis at a time, where each new position is a weighted sum of old ones."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.engine.calls import Interpolation
from mkldnn_py.ir.ops.operation import Form, Formed, Known, Operation, axes_of, integers_of, is_float, require, widened
from mkldnn_py.ir.ops.reductions import extremes
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.sizes import EXACT_IN_FLOAT32, example_of, of_reals, same

CROPPING = "tf_crop_and_resize"
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Stretch(NamedTuple):
    """What happens to one axis."""

    axis: int
    old: int
    new: int
    scale: tuple[int, int]  # a numerator and a denominator
    start: float  # of the region of interest, from 0 to 1
    end: float


class Sampling(NamedTuple):
    """The old positions and their weights, in a row for each new position of an axis."""

    axis: int
    positions: Array
    weights: Array
    outside: Array  # which new positions take the extrapolation value


def _simplest(scale: np.float32) -> Fraction:
    """Return the fraction that a scale was rounded from, such as 1/3, or else its own value."""
    simple = Fraction(float(scale)).limit_denominator(4096)
    return simple if np.float32(float(simple)) == scale else Fraction(float(scale))


def _scaled(size: int, scale: Fraction) -> Any:
    """Return a size times a scale, as float32 rounds that."""
    is_exact = scale.denominator.bit_count() == 1 and size * scale.numerator < EXACT_IN_FLOAT32
    if is_exact or size >= EXACT_IN_FLOAT32:
        return size * scale.numerator // scale.denominator
    return math.floor(of_reals("float32", size * float(np.float32(float(scale)))))


def _stretches(
    shape: Shape, roi: Known | None, scales: Known | None, sizes: Known | None, axes: Sequence[int] | None, policy: str
) -> list[Stretch]:
    chosen = axes_of(range(len(shape)) if axes is None else axes, len(shape))
    old = [shape[axis] for axis in chosen]
    region = (
        np.asarray(roi, np.float64).reshape(2, len(chosen))
        if roi is not None and roi.size
        else np.repeat([[0.0], [1.0]], len(chosen), 1)
    )
    if sizes is not None and sizes.size:
        new = integers_of(sizes)
        factors = [(after, before) if before else (1, 1) for after, before in zip(new, old, strict=True)]
        if policy != "stretch":
            is_better = {"not_larger": operator.lt, "not_smaller": operator.gt}[policy]
            best = functools.reduce(lambda a, b: b if is_better(b[0] * a[1], a[0] * b[1]) else a, factors)
            factors, new = [best] * len(old), [(2 * best[0] * size + best[1]) // (2 * best[1]) for size in old]
    else:
        given = np.asarray(() if scales is None else scales, np.float32)
        require(given.shape == (len(chosen),) and (given > 0).all(), "sizes, or a positive scale for each axis")
        fractions = list(map(_simplest, given))
        factors, new = [scale.as_integer_ratio() for scale in fractions], list(map(_scaled, old, fractions))
    require(all(before or not after for before, after in zip(old, new, strict=True)), "elements to resize")
    require(
        all(after <= limits.RESIZED or after <= before for before, after in zip(old, new, strict=True)),
        f"to stretch no axis past {limits.RESIZED:,}",
    )
    return list(map(Stretch, chosen, old, new, factors, *region.tolist()))


def _coordinates(stretch: Stretch, mode: str) -> Any:
    """Return where each new position lies among the old ones. One division comes last, so that ties are exact."""
    _, old, new, scale, start, end = stretch
    x: Any = np.arange(new, dtype=np.float64)
    last = old - 1

    def unscaled(positions: Array) -> Array:
        return positions * float(scale[1]) / float(scale[0])

    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and new > 1):
        return unscaled(x + 0.5) - 0.5
    if mode == "half_pixel_symmetric":
        return last / 2 + unscaled(x + 0.5 - new / 2)
    if mode == "asymmetric":
        return unscaled(x)
    if mode == "tf_half_pixel_for_nn":
        return unscaled(x + 0.5)
    if mode == CROPPING:
        return start * last + x * (end - start) * last / (new - 1) if new > 1 else x + (start + end) / 2 * last
    require(mode in ("align_corners", "pytorch_half_pixel"), f"a known coordinate_transformation_mode, not {mode!r}")
    return x * last / (new - 1) if new > 1 else x


def cubic(distance: Array, a: float) -> Array:
    """Return the weight of a pixel at a distance."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, np.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0))


def resizing(
    shape: Shape,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Known | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> tuple[Interpolation, list[Stretch]]:
    """Return how to interpolate, and the axes that change, those that shrink most first."""
    require(mode in ("nearest", "linear", "cubic"), f"a known mode, not {mode!r}")
    coordinates, way = coordinate_transformation_mode, nearest_mode if mode == "nearest" else mode
    stretches = _stretches(
        shape, roi if coordinates == CROPPING else None, scales, sizes, axes, keep_aspect_ratio_policy
    )
    changed = [
        each for each in stretches if not (same(each.old, each.new) and same(*each.scale) and each[4:] == (0, 1))
    ]
    interpolation = Interpolation(way, coordinates, cubic_coeff_a, bool(exclude_outside), bool(antialias))
    return interpolation, sorted(
        changed, key=lambda stretch: (Fraction(*map(example_of, stretch.scale)), -stretch.axis)
    )


def along(stretch: Stretch, interpolation: Interpolation) -> Interpolation:
    """Return how to interpolate one axis. Before opset 11, the nearest pixel depends on whether it shrinks."""
    if interpolation.mode != "simple":
        return interpolation
    return interpolation._replace(mode="ceil" if stretch.scale[0] < stretch.scale[1] else "floor")


def _sampling(stretch: Stretch, interpolation: Interpolation) -> Sampling:
    mode, coordinates, cubic_a, excludes_outside, antialiases = along(stretch, interpolation)
    centres = _coordinates(stretch, coordinates)[:, None]
    if mode in ("linear", "cubic"):
        narrowing = min(stretch.scale[0] / stretch.scale[1], 1) if antialiases else 1
        reach = math.ceil((1 if mode == "linear" else 2) / narrowing)
        positions = np.floor(centres) + np.arange(1 - reach, reach + 1)
        distance = abs(positions - centres) * narrowing
        weights = np.maximum(1 - distance, 0) if mode == "linear" else cubic(distance, cubic_a)
        if excludes_outside:
            weights *= (positions >= 0) & (positions < stretch.old)
        if excludes_outside or antialiases:
            totals = weights.sum(1, keepdims=True)
            weights /= np.where(totals == 0, 1, totals)
    else:
        positions, weights = _ROUNDINGS[mode](centres), np.ones_like(centres)
    outside = ((centres < 0) | (centres > stretch.old - 1))[:, 0] & (coordinates == CROPPING)
    return Sampling(stretch.axis, np.nan_to_num(positions).clip(0, stretch.old - 1).astype(np.int64), weights, outside)


def _resize(
    x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None, **attributes: Any
) -> Array:
    interpolation, stretches = resizing(x.shape, roi, scales, sizes, **attributes)
    result, steps = x, [_sampling(stretch, interpolation) for stretch in stretches]
    for axis, positions, weights, _ in steps:
        moved: Any = np.moveaxis(result, axis, -1)
        if positions.shape[1] == 1:
            moved = moved[..., positions[:, 0]]
        else:
            moved = sum(widened(moved[..., tap]) * weight for tap, weight in zip(positions.T, weights.T, strict=True))
        result = np.moveaxis(moved, -1, axis)
    for step in steps:
        np.moveaxis(result, step.axis, -1)[..., step.outside] = attributes.get("extrapolation_value", 0.0)
    if is_float(result.dtype) and not is_float(x.dtype):
        return np.rint(result).clip(*extremes(x.dtype))
    return result


def _resize_form(x: Formed, *sizes: Known | None, **attributes: Any) -> Form:
    new = {stretch.axis: stretch.new for stretch in resizing(x.shape, *sizes, **attributes)[1]}
    return Form([new.get(axis, size) for axis, size in enumerate(x.shape)], x.dtype)


OPS = {"Resize": Operation(_resize, _resize_form, (1, 2, 3), passed_on=tuple(resizing.__kwdefaults__ or ()))}
