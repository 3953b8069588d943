"""Fusions that oneDNN 3.2 or 3.12 makes and then gets wrong, as `tests/sweep.py` found them."""

from collections.abc import Iterator, Sequence

from mkldnn_py.graph.op import Op
from mkldnn_py.graph.ops import BINARY, POINTWISE

_CHANNEL_WISE = ("conv", "conv_transpose", "batch_norm")


def unfusable(ops: Sequence[Op]) -> Iterator[Op]:
    """Yield the ops that must not be fused behind the ops that make their inputs."""
    heads: dict[int, set[str]] = {}  # for each value, the ops that it could be a post-op of
    for op in ops:
        inherited = {kind for x in op.inputs for kind in heads.get(x.id, ())}
        heads[op.output.id] = inherited if inherited and op.kind in (*BINARY, *POINTWISE) else {op.kind}
        if op.kind in BINARY and not _fuses_safely(op, inherited):
            heads[op.output.id] = {op.kind}
            yield op


def _fuses_safely(op: Op, heads: set[str]) -> bool:
    """Tell whether a binary op is right as a post-op. Unusual broadcasts give wrong values, crash or hang."""
    first, second = op.inputs
    shape = op.output.shape
    if first.id == second.id or first.shape != shape:
        return False
    other = (1,) * (len(shape) - len(second.shape)) + second.shape
    varying = [axis for axis, size in enumerate(other) if size > 1]
    if other == shape or not varying:
        return True
    if heads == {"matmul"}:
        return other[-1] > 1 and (len(varying) == 1 or (len(shape) == 4 and 1 not in varying))  # a bias or a mask
    return varying == [1] and heads.issubset(_CHANNEL_WISE)
