"""`Recipe`: which layers of a network are narrowed, and how."""

import fnmatch
import reprlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler.fragile import fragile
from mkldnn_py.compiler.passes.linear import JOINED
from mkldnn_py.compiler.passes.tables import table_of
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.ir.model import Blueprint, Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.arguments import field
from mkldnn_py.values.dtypes import DataType, to_data_type

Ranges = Mapping[str, tuple[float, float]]  # of the values that layers read
_FOUR_BITS = ("s4", "int4")
_MOST_SUMMED = (2**31 - 1) // (255 * 127)  # products of bytes


class Recipe(NamedTuple):
    """How a network was narrowed. Its file holds this, so that `verify` can do the same.

    Layers and tables go by the names of their results.
    """

    dtype: str
    reduce_range: bool = False
    ranges: Ranges | None = None
    kept: Mapping[str, str] = MappingProxyType({})  # in float, each with the reason
    in_bytes: Sequence[str] = ()  # those that samples showed to need 8 bits, not 4

    @property
    def has_blocks(self) -> bool:
        """Whether its layers find a scale for each block of a row as they run."""
        return self.dtype != "bf16" and self.ranges is None

    def keeping(self, results: Any, reason: str) -> "Recipe":
        """Return it with more layers left in float."""
        return self._replace(kept=dict.fromkeys(results, reason) | dict(self.kept))

    def to_json(self) -> dict[str, Any]:
        """Return its fields."""
        return self._asdict() | {"kept": dict(self.kept)}


def make_recipe(dtype: object, reduce_range: bool, has_samples: bool, keep_float: object) -> Recipe | None:
    """Check the options of compiling. Ranges are left empty."""
    given = dtype.lower() if isinstance(dtype, str) else dtype
    name = "s4" if isinstance(given, str) and given in _FOUR_BITS else to_data_type(given or DataType.f32).name
    if name not in ("f32", "bf16", "s8", "s4"):
        raise ArgumentError(f"a network's dtype must be f32, bf16, s8 or s4, not {reprlib.repr(dtype)}")
    if reduce_range and name != "s8":
        raise ArgumentError("reduce_range needs dtype s8")
    if has_samples and name not in ("s8", "s4"):
        raise ArgumentError("calibration needs dtype s8 or s4")
    if not isinstance(keep_float, (list, tuple)) or not all(isinstance(pattern, str) for pattern in keep_float):
        raise ArgumentTypeError(f"keep_float must be a list of patterns, not {reprlib.repr(keep_float)}")
    if keep_float and name == "f32":
        raise ArgumentError("keep_float needs a dtype to narrow the other layers to")
    return None if name == "f32" else Recipe(name, bool(reduce_range), {} if has_samples and name == "s8" else None)


def recipe_from_json(data: Any) -> Recipe:
    """Rebuild a recipe from its fields. Those of release 0.1 end with the ranges."""
    ranges = None
    if field(data, "ranges", object) is not None:
        ranges = {name: (float(low), float(high)) for name, (low, high) in field(data, "ranges", dict).items()}
    kept = {name: str(reason) for name, reason in dict(data.get("kept", {})).items()}
    in_bytes = tuple(map(str, data.get("in_bytes", ())))
    return Recipe(field(data, "dtype", str), field(data, "reduce_range", bool), ranges, kept, in_bytes)


def with_exceptions(recipe: Recipe, blueprint: Blueprint, patterns: Sequence[str]) -> Recipe:
    """Keep in float what cannot bear rounding, and what has a node or a weight with a name like these."""
    names = {
        node.outputs[0]: [node.name, *node.name.split(JOINED), (table or node.inputs[1]).partition("~")[0]]
        for node in blueprint.nodes
        if (table := table_of(node, blueprint.constants)) or node.op in ("Conv", "ConvTranspose", "Linear")
    }
    for pattern in patterns:
        if not (found := [result for result, own in names.items() if pattern in own or fnmatch.filter(own, pattern)]):
            examples = reprlib.repr([own[0] for own in names.values()])
            raise ArgumentError(f"keep_float: {pattern!r} matches no layer, table or weight; layers are {examples}")
        recipe = recipe.keeping(found, "keep_float names them")
    return recipe.keeping(sorted(fragile(blueprint)), "they work on positions or angles, which cannot bear rounding")


def why_float(node: Node, constants: Mapping[str, Any], recipe: Recipe) -> str | None:
    """Say why a float layer is not narrowed, unless it is."""
    weight, groups = constants.get(node.inputs[1]), node.attributes.get("group", 1)
    if node.outputs[0] in recipe.kept:
        return recipe.kept[node.outputs[0]]
    if node.op == "ConvTranspose":
        return "transposed convolutions have no narrow kernel"
    if weight is None or (node.input(2) and node.inputs[2] not in constants):
        return "their weights are not constant"
    if weight.dtype != F32 or 0 in weight.shape or weight.ndim > 5:
        return "no narrow kernel takes their weights"
    if node.op != "Linear" and recipe.has_blocks:
        return "convolutions need s8, and samples for calibration"
    if recipe.dtype == "bf16" and groups > 1 and weight.shape[1] == 1:
        return "depthwise convolutions gain nothing from bf16"
    if recipe.ranges is not None and np.prod(weight.shape[1:]) > _MOST_SUMMED:
        return "their sums could pass 32 bits"
    return None


def layers_for(blueprint: Blueprint, recipe: Recipe) -> list[Node]:
    """Return the layers that are narrowed."""
    layers = (node for node in blueprint.nodes if node.op in ("Conv", "Linear"))
    return [node for node in layers if why_float(node, blueprint.constants, recipe) is None]
