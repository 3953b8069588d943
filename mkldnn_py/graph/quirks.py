"""Fusions that oneDNN 3.2 or 3.12 makes and then gets wrong, as `tests/sweep.py` found them."""

from collections.abc import Iterator, Sequence

from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.ops import BINARY, POINTWISE

_CHANNEL_WISE = ("conv", "conv_transpose", "batch_norm")
_CHANNELS_LAST = "a convolution with its channels last"
# The others misread an operand in another layout.
_ANY_LAYOUT = {*_CHANNEL_WISE, _CHANNELS_LAST, "matmul", *BINARY, *POINTWISE}
_UNKNOWN_LAYOUT = "an op whose layout oneDNN chooses"


def unfusable(ops: Sequence[Op]) -> Iterator[Op]:
    """Yield the ops that must not be fused behind the ops that make their inputs."""
    heads: dict[int, set[str]] = {}  # for each value, the ops that it could be a post-op of
    normed: dict[int, set[int]] = {}  # and the values that batch norms among those read
    makers: dict[int, Op] = {}
    for op in ops:
        inherited = {kind for x in op.inputs for kind in heads.get(x.id, ())}
        before_norm = {key for x in op.inputs for key in normed.get(x.id, ())}
        follows = op.kind in BINARY or op.kind in POINTWISE
        if op.kind in BINARY and (any(x.id in before_norm for x in op.inputs) or not _fuses_safely(op, inherited)):
            follows = False
            yield op
        elif op.kind in _CHANNEL_WISE and not _follows_safely(op, makers.get(op.inputs[0].id)):
            yield op
        makers[op.output.id] = op
        known = op.kind in _ANY_LAYOUT or (not op.kind.endswith("_norm") and all(map(_is_row_major, op.inputs)))
        heads[op.output.id] = inherited if follows and inherited else {_kind(op) if known else _UNKNOWN_LAYOUT}
        normed[op.output.id] = {op.inputs[0].id} if op.kind == "batch_norm" else before_norm if follows else set()


def _kind(op: Op) -> str:
    return _CHANNELS_LAST if op.lowered.get("data_format") == "NXC" else op.kind


def _follows_safely(op: Op, maker: Op | None) -> bool:
    """Tell whether a convolution or batch norm is right inside the convolution that makes its input."""
    if maker is None or maker.kind != "conv":
        return True
    one_channel = op.kind == "conv" and op.inputs[1].shape[:2] == (1, 1)  # mistaken for depthwise
    return _CHANNELS_LAST not in (_kind(op), _kind(maker)) and not one_channel


def _is_row_major(x: LogicalTensor) -> bool:
    return x.same_layout(x.with_layout())


def _fuses_safely(op: Op, heads: set[str]) -> bool:
    """Tell whether a binary op is right as a post-op. Unusual broadcasts give wrong values, crash or hang."""
    first, second = op.inputs
    shape = op.output.shape
    if first.id == second.id or first.shape != shape:
        return False
    other = (1,) * (len(shape) - len(second.shape)) + second.shape
    varying = [axis for axis, size in enumerate(other) if size > 1]
    if not varying:
        return True
    if other == shape:
        return heads <= _ANY_LAYOUT or (_UNKNOWN_LAYOUT not in heads and any(map(_is_row_major, op.inputs)))
    if heads == {"matmul"}:
        return other[-1] > 1 and (len(varying) == 1 or (len(shape) == 4 and 1 not in varying))  # a bias or a mask
    return varying == [1] and heads.issubset(_CHANNEL_WISE)
