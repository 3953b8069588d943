"""`Filler`: the inputs that a stream makes for each call."""

from collections.abc import Container, Mapping

import numpy as np

from mkldnn_py.compiler.streaming.plan import StreamPlan
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Port
from mkldnn_py.network.stream_state import StreamState
from mkldnn_py.values.dtypes import Array, Shape


class Filler:
    """A `shape` is that of the call's tokens. Each token finds NumPy cold, so text without padding takes few calls."""

    def __init__(self, plan: StreamPlan, ports: Mapping[str, Port]) -> None:
        self._plan, self._ports = plan, ports
        self._ones = np.ones(0, ports[plan.mask].dtype if plan.mask else bool)

    def mask_after(self, state: StreamState, given: Array | None, shape: Shape) -> Array | None:
        """Return the mask of all positions, or None for ones. A call may give that of its own, or that of all."""
        if given is None and state.mask is None:
            return None
        name, own, whole = self._plan.mask, shape[:2], (shape[0], state.length + shape[1])
        if given is not None and given.shape not in (own, whole):
            raise ArgumentError(f"Stream: {name!r} must be {list(own)} or {list(whole)}, not {list(given.shape)}")
        usual = np.ones(whole, self._ones.dtype)
        usual[:, : state.length] = 1 if state.mask is None else state.mask
        if given is None:
            return usual
        mask = np.concatenate([usual[:, : whole[1] - given.shape[1]], given], 1)
        is_padded_on_the_right = mask[:, 0].all() and (mask[:, 1:] <= mask[:, :-1]).all()
        if self._plan.counts_mask and not (np.array_equal(mask, usual) if state.length else is_padded_on_the_right):
            raise ArgumentError(
                f"Stream: this model only counts {name!r}, so pad on the right, in the first call alone"
            )
        return None if (mask == 1).all() else mask

    def filled(self, length: int, shape: Shape, mask: Array | None, given: Container[str]) -> dict[str, Array]:
        """A token's position counts the tokens before it that the mask shows."""
        plan, ports, filled = self._plan, self._ports, {}
        if plan.mask:
            filled[plan.mask] = self._all_ones(shape[0], length + shape[1]) if mask is None else mask
        if plan.has_cache:
            port = ports[plan.has_cache]
            filled[port.name] = np.full([1] * len(port.shape or ()), length > 0, port.dtype)
        if plan.counter and plan.counter not in given:
            filled[plan.counter] = np.arange(length, length + shape[1], dtype=ports[plan.counter].dtype)
        if plan.positions and plan.positions not in given:
            dtype = ports[plan.positions].dtype
            if mask is None:
                filled[plan.positions] = np.array([range(length, length + shape[1])] * shape[0], dtype)
            else:
                filled[plan.positions] = np.maximum(np.cumsum(mask != 0, 1)[:, length:] - 1, 0).astype(dtype)
        return filled

    def _all_ones(self, batch: int, total: int) -> Array:
        if len(self._ones) < batch * total:
            self._ones = np.ones(2 * batch * total, self._ones.dtype)
        return np.ndarray((batch, total), self._ones.dtype, self._ones)
