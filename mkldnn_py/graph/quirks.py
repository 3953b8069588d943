"""Fusions and layouts that oneDNN 3.2 or 3.12 accepts and then gets wrong, as `tests/sweep.py` found them."""

from collections.abc import Iterator, Sequence

from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.ops import BINARY, POINTWISE

_CHANNEL_WISE = ("conv", "conv_transpose", "batch_norm")
_CHANNELS_LAST = "a convolution with its channels last"
_FLATTENED = "a matmul whose leading axes oneDNN joins"
# The others misread an operand in another layout.
_ANY_LAYOUT = {*_CHANNEL_WISE, _CHANNELS_LAST, "matmul", _FLATTENED, *BINARY, *POINTWISE}
_UNKNOWN_LAYOUT = "an op whose layout oneDNN chooses"


def unfusable(ops: Sequence[Op]) -> Iterator[Op]:
    """Yield the ops that must not be fused behind the ops that make their inputs."""
    heads: dict[int, set[str]] = {}  # for each value, the ops that it could be a post-op of
    normed: dict[int, set[int]] = {}  # and the values that batch norms among those read
    for op in (op for op in ops if not op.wildcard):  # nothing fuses behind a wildcard, whatever it is called
        inherited = {kind for x in op.inputs for kind in heads.get(x.id, ())}
        before_norm = {key for x in op.inputs for key in normed.get(x.id, ())}
        follows = op.kind in BINARY or op.kind in POINTWISE
        if op.kind in BINARY and (any(x.id in before_norm for x in op.inputs) or not _fuses_safely(op, inherited)):
            follows = False
            yield op
        elif op.kind in _CHANNEL_WISE and not _follows_safely(op, heads.get(op.inputs[0].id, set())):
            yield op
        known = op.kind in _ANY_LAYOUT or (not op.kind.endswith("_norm") and all(map(_is_row_major, op.inputs)))
        heads[op.output.id] = inherited if follows and inherited else {_kind(op) if known else _UNKNOWN_LAYOUT}
        normed[op.output.id] = {op.inputs[0].id} if op.kind == "batch_norm" else before_norm if follows else set()


def row_major_ports(ops: Sequence[Op]) -> set[int]:
    """Return the ids of the values that must be row-major if they enter or leave the partition of `ops`."""
    products = [op for op in ops if op.kind == "matmul"]
    outer_product = any(op.inputs[0].shape[-2 if op.lowered["transpose_a"] else -1] == 1 for op in products)
    if outer_product or any(op.kind == "layer_norm" for op in ops):  # they mix up rows or batches
        return {x.id for op in ops for x in (*op.inputs, op.output)}
    return {op.output.id for op in ops if products}  # a post-op can crash in any other layout


def _kind(op: Op) -> str:
    if op.kind == "matmul" and len(op.inputs[1].shape) < len(op.output.shape):
        return _FLATTENED
    return _CHANNELS_LAST if op.lowered.get("data_format") == "NXC" else op.kind


def _follows_safely(op: Op, heads: set[str]) -> bool:
    """Tell whether a convolution or batch norm is right as part of the op before it."""
    if op.kind == "batch_norm":
        return heads.isdisjoint((_CHANNELS_LAST, "matmul", _FLATTENED))  # their channels are not its channels
    # oneDNN makes a 3x3 depthwise convolution a post-op, and then often has no kernel for that.
    depthwise = op.kind == "conv" and op.inputs[1].shape == (op.lowered["groups"], 1, 3, 3)
    return not depthwise or heads.isdisjoint(("conv", _CHANNELS_LAST))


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
    if heads in ({_CHANNELS_LAST}, {_FLATTENED}):
        return varying == [len(shape) - 1]
    return varying == [1] and heads.issubset(_CHANNEL_WISE)
