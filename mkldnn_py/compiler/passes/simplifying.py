"""The passes that need no shapes, in their order."""

from mkldnn_py.compiler.passes import (
    activations,
    batch_norm,
    constants,
    half_floats,
    integer_layers,
    linear,
    padding,
    quantized,
)
from mkldnn_py.compiler.passes.rewriting import Wiring, rewritten, wiring_of
from mkldnn_py.ir.model import Blueprint
from mkldnn_py.ir.ops import quantized as quantized_ops


def simplified(blueprint: Blueprint) -> Blueprint:
    """Return the network that is stored for a model."""
    blueprint = half_floats.widened(blueprint)
    wiring = wiring_of(blueprint)
    if any(node.op in quantized_ops.OPS for node in wiring.nodes):
        _keep_integers(wiring)
    for rule in (
        constants.fold,
        constants.fold,
        constants.deduplicator(),
        activations.recognise,
        padding.absorb,
        linear.recognise,
    ):
        wiring.rewrite(rule)
    batch_norm.fold_all(wiring)
    linear.join_siblings(wiring)
    return rewritten(blueprint, wiring)


def _keep_integers(wiring: Wiring) -> None:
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
    ):
        wiring.rewrite(rule)
