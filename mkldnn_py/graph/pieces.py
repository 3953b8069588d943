"""Cut a long graph into pieces, as the time that oneDNN takes to partition one grows with the square of its length."""

import itertools
from collections.abc import Iterator, Sequence

from mkldnn_py.graph.op import Op

_MOST_OPS = 256  # several times oneDNN's largest fusion
_STARTS_A_FUSION = ("conv", "conv_transpose", "matmul", "dequantize")


def pieces(ops: Sequence[Op]) -> Iterator[Sequence[Op]]:
    """Yield all ops in an order in which they can run, with the cuts where a fusion is least likely."""
    if len(ops) > _MOST_OPS:
        ops = _dequantizing_late(ops)
    crossing, start = _values_crossing(ops), 0
    while len(ops) - start > _MOST_OPS:
        places = range(start + _MOST_OPS, start + _MOST_OPS // 2, -1)
        end = min(places, key=lambda place: (ops[place].kind not in _STARTS_A_FUSION, crossing[place]))
        yield ops[start:end]
        start = end
    if ops:
        yield ops[start:]


def _dequantizing_late(ops: Sequence[Op]) -> list[Op]:
    """Move each dequantize up to its first reader, which is an int8 kernel only in one piece with it."""
    places = {op.output.id: index for index, op in enumerate(ops)}
    first_read: dict[int, int] = {}
    for op in reversed(ops):
        if op.kind == "dequantize":
            places[op.output.id] = first_read.get(op.output.id, places[op.output.id])
        for x in op.inputs:
            first_read[x.id] = min(first_read.get(x.id, len(ops)), places[op.output.id])
    return sorted(ops, key=lambda op: places[op.output.id])


def _values_crossing(ops: Sequence[Op]) -> list[int]:
    """Count, before each op, the earlier results that are still to be read."""
    last_read = {x.id: index for index, op in enumerate(ops) for x in op.inputs}
    changes = [0] * (len(ops) + 1)
    for index, op in enumerate(ops):
        changes[index + 1] += 1
        changes[last_read.get(op.output.id, index) + 1] -= 1
    return list(itertools.accumulate(changes))
