"""Pack, with each call, the weight of a convolution that is no constant."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

from mkldnn_py.compiler.lowering.builder import StepBuilder
from mkldnn_py.compiler.steps import Located, PackedWeight
from mkldnn_py.engine import layouts
from mkldnn_py.engine.layouts import PANEL
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.ir.roles import role_of
from mkldnn_py.values.views import dense


def packed_now(b: StepBuilder, weight: Any, transposed: bool, geometry: Mapping[str, Any]) -> PackedWeight | None:
    """Return a weight in panels, if it is such a one and a kernel takes it."""
    if not isinstance(weight, Located) or weight.known is not None or weight.dtype != F32:
        return None
    shape, groups = tuple(map(int, weight.shape)), geometry.get("group", 1)
    try:
        role = role_of("ConvTranspose" if transposed else "Conv", geometry, shape)
    except ArgumentError:
        role = None
    if role is None:
        return None
    own = 1 if layouts.is_depthwise(shape, groups) and not transposed else groups
    x = b.reshaped(weight, (own, shape[0] // own, shape[1], math.prod(shape[2:])))
    x = b.apply("Transpose", x, perm=(0, 2, 1, 3)) if transposed else x  # now (groups, outputs, inputs, taps)
    if missing := -x.shape[1] % PANEL:
        x = b.apply("Pad", x, b.integers(0, 0, 0, 0, 0, missing, 0, 0))
    x = b.reshaped(x, (own, x.shape[1] // PANEL, PANEL, *x.shape[2:]))
    x = b.apply("Transpose", x, perm=(0, 4, 1, 3, 2) if transposed else (0, 1, 4, 3, 2))
    b.copy(x, panels := b.new(dense(x.shape)))
    return PackedWeight(panels.buffer, shape, F32, layouts.panel_layout(shape, groups, transposed), _not_known)


def _not_known() -> NoReturn:
    raise ArgumentError("its weight is known only when it runs")
