"""Find the layers and tables whose results cannot bear rounding, from what the graph does with them."""

from collections.abc import Iterator

from mkldnn_py.compiler.passes.tables import table_of
from mkldnn_py.ir.model import Blueprint, Node

_LAYERS = ("Conv", "Linear")
# A small error in the input of one of these is a large one in its result.
_SHARP = ("Sin", "Cos", "Tan", "Floor", "Ceil", "Mod", "Range")
_TURNING = ("Rotate", "RotaryEmbedding")  # the same holds for all their inputs but the first
# These keep their result at a usual size, or read only sizes.
_STEADYING = ("Activation", "Softmax", "LogSoftmax", "Attention", "Recur", "Shape", "Size", "Sin", "Cos")
_MOVING = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split", "Concat", "Identity")
_COUNTS = ("int32", "int64")


def _sharp_inputs(node: Node) -> tuple[str, ...]:
    if node.op == "Cast" and node.attributes["to"] in _COUNTS:
        return node.inputs
    return node.inputs[1:] if node.op in _TURNING else node.inputs if node.op in _SHARP else ()


def _on_their_way_to_sharp_ops(blueprint: Blueprint) -> Iterator[Node]:
    feeding: set[str] = set()
    for node in reversed(blueprint.nodes):
        feeding.update(_sharp_inputs(node))
        if not feeding.isdisjoint(node.outputs) and node.op not in _STEADYING and "Normalization" not in node.op:
            feeding.update(filter(None, node.inputs))
            yield node


def _reading_counts(blueprint: Blueprint) -> Iterator[Node]:
    """Yield the layers that read large integers as floats, where neighbours must stay apart."""
    counts = {port.name for port in blueprint.inputs if port.dtype.name in _COUNTS}
    for node in blueprint.nodes:
        if node.op == "Range" or (node.op in (*_MOVING, "Cast") and not counts.isdisjoint(node.inputs[:1])):
            counts.update(node.outputs)
        elif node.op in _LAYERS and node.inputs[0] in counts:
            yield node


def _tables_of_factors(blueprint: Blueprint) -> Iterator[Node]:
    """Yield the Gathers whose rows do nothing but multiply activations, as sines and cosines of positions do."""
    other_uses = set(blueprint.results)
    for node in reversed(blueprint.nodes):
        is_factor = other_uses.isdisjoint(node.outputs)
        is_product = node.op == "Mul" and blueprint.constants.keys().isdisjoint(node.inputs)
        if not (is_product or node.op == "Shape" or (node.op in _MOVING and is_factor)):
            other_uses.update(node.inputs)
        if node.op == "Gather" and is_factor:
            yield node


def fragile(blueprint: Blueprint) -> set[str]:
    """Return the results of those layers and tables."""
    found = (*_on_their_way_to_sharp_ops(blueprint), *_reading_counts(blueprint), *_tables_of_factors(blueprint))
    return {node.outputs[0] for node in found if node.op in _LAYERS or table_of(node, blueprint.constants)}
