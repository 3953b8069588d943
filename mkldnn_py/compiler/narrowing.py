"""Turn the float layers of a network into narrow ones."""

from collections.abc import Collection

import numpy as np

from mkldnn_py.checkpoints import precision
from mkldnn_py.compiler.blocking import Blocking, require_finite
from mkldnn_py.compiler.passes import integer_layers, quantized, tables
from mkldnn_py.compiler.passes.rewriting import Rewriter, rewriter_for, rewritten
from mkldnn_py.compiler.recipes import Recipe, layers_for
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.ir.ops.quantized import DQ, Q
from mkldnn_py.values.dtypes import Array, DataType


def narrowed(blueprint: Blueprint, recipe: Recipe, only: Collection[str] | None = None) -> Blueprint:
    """Return the network with narrow layers: all that can be, or those whose results are in `only`."""
    layers = [node for node in layers_for(blueprint, recipe) if only is None or node.outputs[0] in only]
    rewriter = rewriter_for(blueprint)
    if recipe.has_blocks:
        rewriter.rewrite(Blocking(rewriter, recipe, {node.outputs[0] for node in layers}, only is None))
        return rewritten(blueprint, rewriter)
    for rule in (
        _Narrowing(recipe, layers).rule,
        quantized.dequantize_later,
        quantized.quantize_sooner,
        quantized.as_tables(),
    ):
        rewriter.rewrite(rule)
    return rewritten(blueprint, rewriter)


class _Narrowing:
    """A layer's input is narrowed once, where it is first read.

    A residual sum or a pooling that reads a convolution's input takes the narrow values too. Then no floats of it are
    left to store.
    """

    def __init__(self, recipe: Recipe, layers: list[Node]) -> None:
        self.recipe, self.layers = recipe, {node.outputs[0] for node in layers}
        self.maps = {node.inputs[0] for node in layers if node.op == "Conv"}
        self.sources: dict[str, tuple[str, ...]] = {}  # the narrow value, with its scale and zero point
        self.weights: dict[str, integer_layers.ByteWeight] = {}
        self.convolved: set[str] = set()  # the values that a convolution could narrow as it makes them

    def rule(self, rewriter: Rewriter, node: Node) -> list[Node] | None:
        is_layer = node.outputs[0] in self.layers
        follows = node.op in ("Activation", "Add", "MaxPool", "Concat") and not self.convolved.isdisjoint(node.inputs)
        if follows or (is_layer and node.op == "Conv"):
            self.convolved.add(node.outputs[0])
        if is_layer:
            return [*self.source(rewriter, node, node.inputs[0]), *self.layer(rewriter, node)]
        if node.op == "Gather" and self.recipe.dtype == "bf16":
            return self.table(rewriter, node)
        if node.op not in ("Add", "MaxPool"):
            return None
        nodes, inputs = [], list(node.inputs)
        for index, name in enumerate(node.inputs):
            if name in self.maps and name in self.convolved:
                nodes += self.source(rewriter, node, name)
                inputs[index] = wide = rewriter.new_name(name)
                op, attributes = ("Cast", {"to": F32.name}) if self.recipe.dtype == "bf16" else (DQ, {})
                nodes.append(Node(op, node.name, self.sources[name], (wide,), attributes))
        return [*nodes, node._replace(inputs=tuple(inputs))]

    def source(self, rewriter: Rewriter, reader: Node, name: str) -> list[Node]:
        """Return the node that narrows a value, unless there is one."""
        if name in self.sources:
            return []
        result = rewriter.new_name(name)
        if self.recipe.dtype == "bf16":
            self.sources[name] = (result,)
            return [Node("Cast", reader.name, (name,), (result,), {"to": "bfloat16"})]
        assert self.recipe.ranges is not None
        low, high = self.recipe.ranges[name]
        low, high = min(low, 0), max(high, 0)
        scale = np.array(max((high - low) / 255, 1e-17), F32)
        parameters = (
            rewriter.new_constant("scale", scale),
            rewriter.new_constant("zero", np.array(np.rint(-low / scale), np.uint8)),
        )
        self.sources[name] = (result, *parameters)
        return [Node(Q, reader.name, (name, *parameters), (result,), {})]

    def layer(self, rewriter: Rewriter, node: Node) -> list[Node]:
        source, name, bias = self.sources[node.inputs[0]], node.inputs[1], node.input(2)
        values = rewriter.values.known[name]
        if self.recipe.dtype == "bf16":
            sums = rewriter.new_name(node.outputs[0]) if bias else node.outputs[0]
            layer = Node(f"{node.op}Sums", node.name, (*source, _in_bfloat(rewriter, name)), (sums,), node.attributes)
            return [layer, *integer_layers.with_bias(rewriter, node, sums, bias, values.ndim)]
        if name not in self.weights:
            narrow, scales = _in_bytes(name, values, self.recipe.reduce_range)
            self.weights[name] = integer_layers.ByteWeight(rewriter.new_constant(name, narrow), None, scales)
        return integer_layers.scaled_layer(rewriter, node, source, self.weights[name], bias)

    def table(self, rewriter: Rewriter, node: Node) -> list[Node] | None:
        """Keep an embedding's table in bfloat16, and widen the rows that are taken."""
        table = tables.table_of(node, rewriter.values.known)
        is_narrowed = table and node.outputs[0] not in self.recipe.kept
        return [tables.as_rows(node, _in_bfloat(rewriter, table))] if table and is_narrowed else None


def _in_bytes(name: str, values: Array, reduce_range: bool) -> tuple[Array, Array]:
    """Return a weight in s8, and a scale for each output.

    The weights of two neighbouring inputs add up to no more than 128, so a CPU without VNNI needs only one pass.
    """
    require_finite(name, values)
    axes, pairs = tuple(range(1, values.ndim)), values[:, :-1:2] / 2 + values[:, 1::2] / 2
    scales = np.abs(values).max(axes, keepdims=True) / (63 if reduce_range and pairs.size else 127)
    scales = np.maximum(scales, np.abs(pairs).max(axes, keepdims=True, initial=0) / 63.5)
    scales = np.where(scales > 0, np.maximum(scales, np.finfo(F32).tiny), 1).astype(F32)
    return np.rint(values / scales).astype(np.int8), scales.reshape(-1)


def _in_bfloat(rewriter: Rewriter, name: str) -> str:
    def convert(values: Array) -> Array:
        return precision.convert(name, values, DataType.bf16, None, False)[0]

    return rewriter.derived(name, "bfloat16", convert)
