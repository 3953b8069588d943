"""Ops whose results' sizes follow from their data."""

from typing import Any

import numpy as np

from mkldnn_py.engine import calls
from mkldnn_py.engine.builder import alone
from mkldnn_py.ir.ops.operation import F32, INT64, Operation, require, widened
from mkldnn_py.values.dtypes import Array


def _compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


def _unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    _, firsts, inverse, counts = np.unique(widened(x), True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else firsts.argsort()
    found = firsts[order], order.argsort()[inverse.reshape(-1)], counts[order]
    return x.take(found[0], axis), *[indices.astype(INT64) for indices in found]


def _corners(boxes: Array, are_centred: int) -> Array:
    """Return the least and then the greatest coordinates."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if are_centred:
        return np.concatenate([first - second / 2, first + second / 2], -1)
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)


def _suppress(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Any:
    require(boxes.dtype == scores.dtype == F32, "float32")
    require(scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4), "a score for each class of each box")
    require(not np.isnan(scores).any(), "numbers to rank, but there is a NaN")
    limit = 0 if most is None else min(int(most.item()), scores.shape[2])
    share = 0.0 if overlap is None else float(overlap.item())
    require(0 <= share <= 1, "an iou_threshold from 0 to 1")
    if limit <= 0 or not scores.size:
        return np.zeros((0, 3), INT64)
    call = calls.suppress(scores.shape, limit, share, None if threshold is None else float(threshold.item()))
    kept = np.empty((*scores.shape[:2], limit), INT64)
    alone(call, 3).execute(*map(np.ascontiguousarray, (_corners(boxes, center_point_box), scores)), kept)
    found = np.argwhere(kept >= 0)
    found[:, 2] = kept[kept >= 0]
    return found


OPS: dict[str, Operation] = {
    "NonZero": Operation(lambda x: np.argwhere(np.atleast_1d(widened(x))).T, None),
    "Compress": Operation(_compress, None),
    "Unique": Operation(_unique, None),
    "NonMaxSuppression": Operation(_suppress, None),
}
