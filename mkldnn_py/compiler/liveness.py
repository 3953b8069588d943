"""Give each temporary buffer a place in the workspace. Buffers whose times do not overlap share their bytes."""

import bisect
from collections.abc import Sequence

from mkldnn_py.compiler.steps import Action, Buffer
from mkldnn_py.engine.builder import aligned


def plan_workspace(actions: Sequence[Action]) -> int:
    """Set the offset of every temporary buffer that `actions` use, and return the size of the workspace."""
    used = [[root for buffer, _ in action.places if (root := buffer.outermost).is_temporary] for action in actions]
    last_use = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
    live: list[Buffer] = []  # in the order of their offsets
    size = 0
    for time, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in live:
                buffer.offset = _tightest_gap(live, aligned(buffer.nbytes))
                bisect.insort(live, buffer, key=lambda each: each.offset)
                size = max(size, buffer.offset + buffer.nbytes)
        live = [buffer for buffer in live if last_use[buffer] > time]
    return size


def _tightest_gap(live: list[Buffer], nbytes: int) -> int:
    end, gaps = 0, []
    for buffer in live:
        if buffer.offset - end >= nbytes:
            gaps.append((buffer.offset - end, end))
        end = max(end, buffer.offset + aligned(buffer.nbytes))
    return min(gaps)[1] if gaps else end
