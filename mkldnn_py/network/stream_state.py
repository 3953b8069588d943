"""`StreamState`: what a stream holds between two calls."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler.streaming.plan import StreamPlan
from mkldnn_py.engine import _memory
from mkldnn_py.values.arguments import require_memory
from mkldnn_py.values.dtypes import Array

_LEAST_SPARE = 64  # positions. As each token reads all of a cache, copying it that often costs little.


class StreamState(NamedTuple):
    """A call makes a new one, and writes to the old one's caches only past their ends."""

    length: int = 0
    batch: tuple[int, ...] = ()  # the first size of the first input
    room: int = 0  # the positions that each cache has room for
    carried: Mapping[str, Array] = MappingProxyType({})  # by the names of inputs
    remembered: Mapping[str, Array] = MappingProxyType({})
    prepared: tuple[Array, ...] = ()
    mask: Array | None = None  # of all positions so far, unless it has only ones

    def with_room(self, plan: StreamPlan, total: int) -> "StreamState":
        """Return it with caches of its own that can hold so many positions, and more."""
        room = total + max(total // 8, _LEAST_SPARE)
        axes: dict[str, Any] = {each.input: each.axis for each in plan.caches if each.input in self.carried}
        olds = {name: self.carried[name] for name in axes}
        shapes = {name: (*x.shape[: axes[name]], room, *x.shape[axes[name] + 1 :]) for name, x in olds.items()}
        require_memory(sum(math.prod(shapes[name]) * x.itemsize for name, x in olds.items()), "the stream's caches")
        news = {name: _memory.empty(shapes[name], x.dtype) for name, x in olds.items()}
        for name, axis in axes.items():
            np.moveaxis(news[name], axis, 0)[: self.length] = np.moveaxis(olds[name], axis, 0)[: self.length]
        return self._replace(room=room, carried={**self.carried, **news})
