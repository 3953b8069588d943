"""The passes that need no shapes, in their order."""

from mkldnn_py.compiler.passes import (
    activations,
    batch_norm,
    blocked_layers,
    constants,
    half_floats,
    integer_layers,
    linear,
    multipliers,
    padding,
    quantized,
    tables,
)
from mkldnn_py.compiler.passes.rewriting import Rewriter, rewriter_for, rewritten
from mkldnn_py.ir.model import Blueprint
from mkldnn_py.ir.ops import quantized as quantized_ops


def simplified(blueprint: Blueprint) -> Blueprint:
    """Return the network that is stored for a model. It takes the constants away, to free each that it replaces."""
    blueprint = half_floats.widened(blueprint)
    rewriter = rewriter_for(blueprint)
    blueprint.constants.clear()
    if any(node.op in quantized_ops.OPS for node in rewriter.nodes):
        _keep_integers(rewriter)
    for rule in (
        constants.fold,
        constants.fold,
        constants.deduplicator(),
        activations.recognise,
        padding.absorb,
        multipliers.repeat_channels,
        linear.recognise,
        blocked_layers.recognise,
    ):
        rewriter.rewrite(rule)
    batch_norm.fold_all(rewriter)
    tables.tie(rewriter)
    linear.join_siblings(rewriter)
    return rewritten(blueprint, rewriter)


def _keep_integers(rewriter: Rewriter) -> None:
    for rule in (
        integer_layers.fold_but_weights,
        integer_layers.fold_but_weights,
        quantized.expand,
        constants.deduplicator(),
        quantized.without_signs(),
        quantized.dequantize_later,
        integer_layers.fold_but_weights,
        quantized.quantize_sooner,
        quantized.as_tables(),
        integer_layers.recognise,
        blocked_layers.recognise,
    ):
        rewriter.rewrite(rule)
