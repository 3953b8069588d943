"""`NetworkReport`: what compiling did."""

import collections
import math
import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mkldnn_py.artifact import Artifact
from mkldnn_py.compiler import storage
from mkldnn_py.compiler.calibration import Calibrated
from mkldnn_py.compiler.passes.tables import table_of
from mkldnn_py.compiler.passes.winograd import sides_in
from mkldnn_py.compiler.recipes import Recipe, why_float
from mkldnn_py.engine import layouts
from mkldnn_py.ir import stored
from mkldnn_py.ir.model import Blueprint, Port, count_ops, summary
from mkldnn_py.ir.ops import FLOAT_LAYERS, NARROW
from mkldnn_py.tensor import Tensor, stored_bytes
from mkldnn_py.values.text import printable

_NOTABLE_SHARE = 0.02


def _listed(heading: str, names: Iterable[str]) -> str:
    return textwrap.shorten(f"{heading}: {', '.join(names)}", 300, placeholder=" ...")


class NetworkReport(NamedTuple):
    """What `compile_network` wrote. It prints as a few lines.

    Attributes
    ----------
    inputs, outputs : tuple of Port
    ops : dict of str to int
        How many nodes of each op the file holds.
    packed : list of str
        The names of the packed weights.
    nbytes : int
        The size of the file.
    winograd : dict of str to int
        The nodes that run by Winograd's method, each with the side of its squares: 2 or 4.
    winograd_bytes : int
        What that adds to the file.
    narrow : dict of str to str
        The layers on int4, int8 or bfloat16, each with its type.
    left_in_float : dict of str to str
        The other layers, products and tables of such a network, each with the reason.
    two_passes : float
        The share of its int8 weights that a CPU without VNNI multiplies in two passes, to keep the sums exact.
    errors : dict of str to float
        For each output, on the samples of a calibration: the root mean square of its error over that of its values,
        or for integers the share that differ. Positions that an attention mask hides do not count.
    error : float or None
        The worst of those.
    worst_layers : dict of str to float
        The layers that cause most of it, each with the error if it alone is quantized.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    ops: dict[str, int]
    packed: list[str]
    nbytes: int
    winograd: dict[str, int]
    winograd_bytes: int
    narrow: dict[str, str]
    left_in_float: dict[str, str]
    two_passes: float
    error: float | None
    worst_layers: dict[str, float]
    errors: dict[str, float]

    def __str__(self) -> str:
        lines = summary(self.inputs, self.outputs, self.ops)
        lines.append(f"{len(self.packed)} packed weights, {self.nbytes / 1e6:.1f} MB")
        for side in sorted(set(self.winograd.values()), reverse=True):
            names = [name for name, own in self.winograd.items() if own == side]
            lines.append(_listed(f"Winograd F({side}x{side}) in {len(names)}", names))
        if self.winograd:
            lines.append(f"Winograd's weights add {self.winograd_bytes / 1e6:.1f} MB")
        return "\n".join(map(printable, [*lines, *self._on_precision()]))

    def _on_precision(self) -> Iterator[str]:
        yield from (f"{count} layers in {dtype}" for dtype, count in collections.Counter(self.narrow.values()).items())
        for reason in dict.fromkeys(self.left_in_float.values()):
            names = [name for name, own in self.left_in_float.items() if own == reason]
            yield _listed(f"{len(names)} left in float, as {reason}", names)
        if self.two_passes > _NOTABLE_SHARE:
            yield (
                f"Without VNNI, about {self.two_passes:.0%} of the int8 weights take two passes, to keep the sums "
                "exact. Weights of 7 bits take one: quantize with reduce_range."
            )
        if self.error is not None:
            worst_first = sorted(self.errors.items(), key=lambda pair: -pair[1])
            listed = (f"{error:.2%} in {name}" for name, error in worst_first)
            yield _listed("On the samples, the outputs differ from the float model's by", listed).replace(":", "", 1)
        if self.worst_layers:
            yield _listed(
                "Most of that comes from", (f"{name} ({error:.2%})" for name, error in self.worst_layers.items())
            )


def report_on(path: str, recipe: Recipe | None, calibrated: Calibrated | None) -> NetworkReport:
    """Describe the file that was just written."""
    blueprint = stored.read(Artifact(path, verify=False))
    constants, sides = blueprint.constants, sides_in(blueprint)
    narrow_layers = {node.name: constants[node.inputs[1]].dtype.name for node in blueprint.nodes if node.op in NARROW}
    blocked = [node for node in blueprint.nodes if node.op == "BlockedLinear"]
    narrow_layers |= {node.name: f"int{node.attributes['bits']}" for node in blocked}
    packed = [name for name, value in constants.items() if isinstance(value, Tensor)]
    return NetworkReport(
        blueprint.inputs,
        blueprint.outputs,
        count_ops(blueprint),
        list(dict.fromkeys(packed + [node.inputs[1] for node in blocked])),
        os.path.getsize(path),
        {node.name: sides[node.inputs[1]] for node in blueprint.nodes if node.op == "WinogradConv"},
        sum(4 * math.prod(constants[name].shape[:2]) * ((side + 2) ** 2 - 9) for name, side in sides.items()),
        narrow_layers,
        _left_in_float(storage.expanded(blueprint), recipe or Recipe("s8", ranges={}))
        if recipe or narrow_layers
        else {},
        _share_of_two_passes(blueprint),
        max(calibrated.errors.values()) if calibrated else None,
        calibrated.worst_layers if calibrated else {},
        calibrated.errors if calibrated else {},
    )


def _left_in_float(blueprint: Blueprint, recipe: Recipe) -> dict[str, str]:
    reasons = {}
    for node in blueprint.nodes:
        table = blueprint.constants.get(node.inputs[0]) if node.op == "Gather" else None
        is_in_bfloat = recipe.dtype == "bf16" and table_of(node, blueprint.constants)
        if node.op in FLOAT_LAYERS:
            reasons[node.name] = (
                why_float(node, blueprint.constants, recipe)
                or "the model does not give them 8-bit inputs with a scale for each output"
            )
        elif node.op in ("MatMul", "Gemm", "Einsum", "Attention"):
            reasons[node.name] = "they multiply activations"
        elif table is not None and node.outputs[0] in recipe.kept:
            reasons[node.name] = recipe.kept[node.outputs[0]]
        elif table is not None and table.dtype.name == "float32" and table.ndim > 1 and not is_in_bfloat:
            reasons[node.name] = "they are tables"
    return reasons


def _share_of_two_passes(blueprint: Blueprint) -> float:
    weights = [x for x in blueprint.constants.values() if isinstance(x, Tensor) and x.dtype.name == "int8"]
    twice = sum(x.nbytes * layouts.share_of_two_passes(x, stored_bytes(x)) for x in weights)
    return float(twice / sum(x.nbytes for x in weights)) if weights else 0.0
