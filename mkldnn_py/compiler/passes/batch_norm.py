"""Fold a batch norm, or any constant scale or shift of channels, into the layer before it."""

import numpy as np

from mkldnn_py.compiler.passes.exactness import exact_values
from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.norms import EPSILON
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values import batch_norm
from mkldnn_py.values.dtypes import Array

LAYERS = ("Conv", "ConvTranspose", "Linear")


def fold_all(rewriter: Rewriter) -> None:
    """Fold each but those whose last bits matter, as those of a count that is then divided and compared."""
    exact = exact_values(rewriter.nodes, rewriter.values.known)
    rewriter.rewrite(lambda rewriter, node: None if node.outputs[0] in exact else _fold(rewriter, node))


def _fold(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace the scaling node by a copy of its layer that has other weights."""
    if node.op not in ("BatchNormalization", "Add", "Sub", "Mul", "Div"):
        return None
    known = rewriter.values.known
    for source, other in either_order(node) if node.op in ("Add", "Mul") else [(node.inputs[0], node.inputs[1])]:
        layer = rewriter.private_maker(source, *LAYERS)
        if layer is None or not all(
            name in known and known[name].dtype == F32 for name in (other, *filter(None, layer.inputs[1:]))
        ):
            continue
        weight, bias = known[layer.inputs[1]], known.get(layer.input(2))
        groups, transposed = layer.attributes.get("group", 1), layer.op == "ConvTranspose"
        if weight.ndim < 2 or groups < 1 or len(weight) % groups:
            continue
        channels = weight.shape[1] * groups if transposed else len(weight)
        # A linear layer's result has at least its axis of channels, which is the last.
        rank, axis = (1, -1) if layer.op == "Linear" else (weight.ndim, 1 - weight.ndim)
        found = (
            _of_batch_norm(rewriter, node, channels, rank)
            if len(node.inputs) > 2
            else _of_arithmetic(node.op, known[other], channels, rank, axis)
        )
        if found is None or (bias is not None and bias.shape != (channels,)):
            continue
        scale, shift = found
        if (scale == 1).all():  # the weight stays, and other layers may share it
            weight_name, new_bias = layer.inputs[1], (shift + (0 if bias is None else bias)).astype(F32)
        else:
            new_weight, new_bias = batch_norm.fold(weight, bias, scale, shift, groups, transposed)
            if not np.isfinite(new_weight).all() or rewriter.readers[layer.inputs[1]] > 1:
                continue
            weight_name = rewriter.new_constant(layer.inputs[1], new_weight)
        if np.isfinite(new_bias).all():
            inputs = (layer.inputs[0], weight_name, rewriter.new_constant(f"{layer.name}.bias", new_bias))
            return [layer._replace(inputs=inputs, outputs=node.outputs)]
    return None


def _of_batch_norm(rewriter: Rewriter, node: Node, channels: int, rank: int) -> tuple[Array, Array] | None:
    statistics = [rewriter.values.known.get(name) for name in node.inputs[1:]]
    if rank < 2 or node.attributes.get("training_mode") or len(node.outputs) > 1:
        return None
    if any(values is None or values.shape != (channels,) for values in statistics):
        return None
    return batch_norm.BatchNorm._make([*statistics, node.attributes.get("epsilon", EPSILON)]).scale_and_shift()


def _of_arithmetic(op: str, operand: Array, channels: int, rank: int, axis: int) -> tuple[Array, Array] | None:
    along_channels = operand.ndim >= -axis and operand.shape[axis] == operand.size == channels
    if operand.ndim > rank or not (operand.size == 1 or along_channels):
        return None
    values = np.resize(operand, channels).astype(np.float64)
    if op in ("Add", "Sub"):
        return np.ones(channels), values if op == "Add" else -values
    with np.errstate(divide="ignore"):
        return values if op == "Mul" else 1 / values, np.zeros(channels)
