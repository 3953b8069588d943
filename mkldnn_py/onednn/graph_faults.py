"""The ways around `faults.GRAPH_FAULTS`: fusions and layouts that oneDNN Graph accepts and then gets wrong."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

from mkldnn_py.onednn import faults
from mkldnn_py.values.activations import spellings
from mkldnn_py.values.views import CHANNELS_LAST, dense

# These are classes of `mkldnn_py.graph`, which lies above.
Op: TypeAlias = Any
LogicalTensor: TypeAlias = Any

BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
POINTWISE = ("reorder", *(op.name for _, op in spellings("graph")))
_CHANNEL_WISE = ("conv", "conv_transpose", "batch_norm")
_CHANNELS_LAST = "a convolution with its channels last"
_FLATTENED = "a matmul whose leading axes oneDNN joins"
# The others misread an operand in another layout.
_ANY_LAYOUT = {*_CHANNEL_WISE, _CHANNELS_LAST, "matmul", _FLATTENED, *BINARY, *POINTWISE}
_UNKNOWN_LAYOUT = "an op whose layout oneDNN chooses"
_NO_SUM = "a convolution that cannot add to its output"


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
        if _NO_SUM in inherited if op.kind == "batch_norm" else _cannot_sum(op):
            heads[op.output.id].add(_NO_SUM)
        normed[op.output.id] = {op.inputs[0].id} if op.kind == "batch_norm" else before_norm if follows else set()


def safe_layouts(ops: Sequence[Op], ports: Collection[LogicalTensor]) -> dict[int, LogicalTensor]:
    """Return, by id, those `ports` that the partition of `ops` gets right in one layout only, in that layout."""
    kinds, made = {op.kind for op in ops}, {op.output.id for op in ops}
    if "layer_norm" in kinds:  # it writes rows in its source's order
        return {x.id: x.with_layout() for x in ports}
    if "matmul" in kinds:  # it mixes up batches that are out of order, and a post-op can crash on another output
        return {x.id: x.with_layout() for x in ports if x.id in made or not _has_batches_in_order(x)}
    if kinds & {"max_pool", "avg_pool"} and kinds.intersection(BINARY) and faults.POOLING_WITH_OPERAND.present:
        rank = len(ops[-1].output.shape)
        return {x.id: _channels_last(x) for x in ports if len(x.shape) == rank}
    return {}


def _channels_last(x: LogicalTensor) -> LogicalTensor:
    return x.with_layout(strides=dense(x.shape, CHANNELS_LAST).strides)


def _has_batches_in_order(x: LogicalTensor) -> bool:
    strides = [stride for size, stride in zip(x.shape[:-2], x.strides or (), strict=False) if size > 1]
    return strides == sorted(strides, reverse=True)


def _kind(op: Op) -> str:
    if op.kind == "matmul" and len(op.inputs[1].shape) < len(op.output.shape):
        return _FLATTENED
    return _CHANNELS_LAST if op.lowered.get("data_format") == "NXC" else str(op.kind)


def _follows_safely(op: Op, heads: set[str]) -> bool:
    """Tell whether a convolution or batch norm is right as part of the op before it."""
    if op.kind == "batch_norm":
        return heads.isdisjoint((_CHANNELS_LAST, "matmul", _FLATTENED))  # their channels are not its channels
    # oneDNN makes a 3x3 depthwise convolution a post-op, and then often has no kernel for that.
    depthwise = op.kind == "conv" and op.inputs[1].shape == (op.lowered["groups"], 1, 3, 3)
    return not depthwise or heads.isdisjoint(("conv", _CHANNELS_LAST))


def _cannot_sum(op: Op) -> bool:
    """Our outputs are aligned, but a depthwise kernel takes any number of channels, so its positions are not."""
    depthwise = op.kind in ("conv", "conv_transpose") and op.lowered["groups"] == op.inputs[1].shape[0] > 1
    return depthwise and faults.UNALIGNED_SUM.present


def _is_row_major(x: LogicalTensor) -> bool:
    return bool(x.same_layout(x.with_layout()))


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
        known = heads.isdisjoint((_UNKNOWN_LAYOUT, _NO_SUM))
        return heads <= _ANY_LAYOUT or (known and any(map(_is_row_major, op.inputs)))
    if heads == {"matmul"}:
        return other[-1] > 1 and (len(varying) == 1 or (len(shape) == 4 and 1 not in varying))  # a bias or a mask
    if heads in ({_CHANNELS_LAST}, {_FLATTENED}):
        return varying == [len(shape) - 1]
    return varying == [1] and heads.issubset(_CHANNEL_WISE)
