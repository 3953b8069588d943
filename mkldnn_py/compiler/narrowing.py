"""Turn the float layers of a network into ones on s8 or on bfloat16."""

import reprlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.checkpoints import precision
from mkldnn_py.compiler.passes import integer_layers, quantized, winograd
from mkldnn_py.compiler.passes.rewriting import Rewriter, rewriter_for, rewritten
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.ir.ops.quantized import DQ, Q
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.arguments import field
from mkldnn_py.values.dtypes import Array, DataType, to_data_type

Ranges = Mapping[str, tuple[float, float]]  # of the values that layers read
_LARGE_TABLE = 1 << 16  # elements


class Recipe(NamedTuple):
    """How a network was narrowed. Its file holds this, so that `verify` can do the same."""

    dtype: str
    reduce_range: bool = False
    ranges: Ranges | None = None

    @property
    def is_dynamic(self) -> bool:
        """Whether its layers find the range of each input as they run."""
        return self.dtype == "s8" and self.ranges is None


def make_recipe(dtype: object, reduce_range: bool, has_samples: bool) -> Recipe | None:
    """Check the options of compiling. The ranges are left empty."""
    wanted = DataType.f32 if dtype is None else to_data_type(dtype.lower() if isinstance(dtype, str) else dtype)
    if wanted not in (DataType.f32, DataType.bf16, DataType.s8):
        raise ArgumentError(f"a network's dtype must be f32, bf16 or s8, not {reprlib.repr(dtype)}")
    if (reduce_range or has_samples) and wanted is not DataType.s8:
        raise ArgumentError(f"{'calibration' if has_samples else 'reduce_range'} needs dtype s8")
    return None if wanted is DataType.f32 else Recipe(wanted.name, bool(reduce_range), {} if has_samples else None)


def recipe_from_json(data: object) -> Recipe:
    """Rebuild a recipe from its fields."""
    ranges = None
    if field(data, "ranges", object) is not None:
        ranges = {name: (float(low), float(high)) for name, (low, high) in field(data, "ranges", dict).items()}
    return Recipe(field(data, "dtype", str), field(data, "reduce_range", bool), ranges)


def with_dense_weights(blueprint: Blueprint) -> Blueprint:
    """Return a network that was read from a compiled file as it was before its weights were packed."""
    blueprint = winograd.with_sides(blueprint, {})
    dense = {name: value.to_dense() for name, value in blueprint.constants.items() if isinstance(value, Tensor)}
    return blueprint._replace(constants=blueprint.constants | dense)


def why_float(node: Node, constants: Mapping[str, Any], recipe: Recipe) -> str | None:
    """Say why a float layer cannot be narrowed, unless it can."""
    weight, groups = constants.get(node.inputs[1]), node.attributes.get("group", 1)
    if node.op == "ConvTranspose":
        return "transposed convolutions have no narrow kernel"
    if weight is None or (node.input(2) and node.inputs[2] not in constants):
        return "their weights are not constant"
    if weight.dtype != F32 or 0 in weight.shape or weight.ndim > 5:
        return "no narrow kernel takes their weights"
    if node.op != "Linear" and recipe.is_dynamic:
        return "convolutions need samples for calibration"
    if recipe.dtype == "bf16" and groups > 1 and weight.shape[1] == 1:
        return "depthwise convolutions gain nothing from bf16"
    return None


def layers_for(blueprint: Blueprint, recipe: Recipe) -> list[Node]:
    """Return the layers that can be narrowed."""
    layers = (node for node in blueprint.nodes if node.op in ("Conv", "Linear"))
    return [node for node in layers if why_float(node, blueprint.constants, recipe) is None]


def narrowed(blueprint: Blueprint, recipe: Recipe, only: Collection[str] | None = None) -> Blueprint:
    """Return the network with narrow layers: all that can be, or those whose results are in `only`."""
    layers = [node for node in layers_for(blueprint, recipe) if only is None or node.outputs[0] in only]
    rewriter = rewriter_for(blueprint)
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
        if self.recipe.ranges is None:
            self.sources[name] = (result, rewriter.new_name(name), rewriter.new_name(name))
            return [Node("DynamicQuantizeLinear", reader.name, (name,), self.sources[name], {})]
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
            is_depthwise = values.ndim > 2 and values.shape[1] == 1  # its kernel takes one pass at any range
            narrow, scales, _ = precision.convert(
                name, values, DataType.s8, 0, self.recipe.reduce_range and not is_depthwise
            )
            assert scales is not None
            self.weights[name] = integer_layers.ByteWeight(
                rewriter.new_constant(name, narrow), None, np.array(scales.scale, F32)
            )
        return integer_layers.scaled_layer(rewriter, node, source, self.weights[name], bias)

    def table(self, rewriter: Rewriter, node: Node) -> list[Node] | None:
        """Keep an embedding's table in bfloat16, and widen the rows that are taken."""
        values = rewriter.values.known.get(node.inputs[0])
        if values is None or values.dtype != F32 or values.size < _LARGE_TABLE:
            return None
        rows = rewriter.new_name(node.outputs[0])
        return [
            quantized.with_first(node, _in_bfloat(rewriter, node.inputs[0]), rows),
            Node("Cast", node.name, (rows,), node.outputs, {"to": F32.name}),
        ]


def _in_bfloat(rewriter: Rewriter, name: str) -> str:
    def convert(values: Array) -> Array:
        return precision.convert(name, values, DataType.bf16, None, False)[0]

    return rewriter.derived(name, "bfloat16", convert)
