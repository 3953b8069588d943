"""`Finishing`: the post-ops of a narrow layer, in the parts that its kernel has for them."""

import math
from typing import NamedTuple

from mkldnn_py.onednn._panels import fusable
from mkldnn_py.values.post_op import PostOp

# Post-ops that only these layers have. Those with bytes have the scale as their alpha and the zero point as their beta.
QUANTIZE, REQUANTIZE, ADD_QUANTIZED = "quantize", "requantize", "add_quantized"
TO_BFLOAT, ADD_BFLOAT = "to_bfloat16", "add_bfloat16"
_RESIDUALS = {"add": "float32", ADD_QUANTIZED: "uint8", ADD_BFLOAT: "bfloat16"}
_UNBOUNDED = (-math.inf, math.inf)

Grid = tuple[float, float, float]  # a factor, and the bounds of the product


class Finishing(NamedTuple):
    """What happens to the sums, in this order. The operands come in the same order."""

    result_type: str
    scale: str | None = None  # the kind of that operand
    shifts: bool = False
    inner: Grid | None = None  # to round to, and come back from
    residual_type: str | None = None
    residual_scale: float = 1.0
    residual_zero: float = 0.0
    steps: tuple[PostOp, ...] = ()
    outer: Grid = (1.0, *_UNBOUNDED)
    zero: int = 0


def _bounds(step: PostOp) -> tuple[float, float] | None:
    return (step.alpha, step.beta) if step.name == "clip" else (0, math.inf) if step[:2] == ("relu", 0) else None


def _grid(quantization: PostOp, bounds: tuple[float, float]) -> Grid:
    low, high = (min(max(bound / quantization.alpha, -quantization.beta), 255 - quantization.beta) for bound in bounds)
    return 1 / quantization.alpha, low, high


def finishing_for(post_ops: tuple[PostOp, ...]) -> Finishing | None:
    """Return the finishing that does `post_ops`, if there is one."""
    steps = list(post_ops)

    def take(name: str, *kinds: str) -> PostOp | None:
        return steps.pop(0) if steps and steps[0].name == name and steps[0].operand in kinds else None

    scale, shift = take("mul", "channel", "scalar"), take("add", "channel")
    found = Finishing("float32", scale and str(scale.operand), shift is not None)
    if len(steps) > 1 and steps[1].name == REQUANTIZE and (bounds := _bounds(steps[0])):
        found, steps = found._replace(inner=_grid(steps[1], bounds)), steps[2:]
    elif steps and steps[0].name == REQUANTIZE:
        found = found._replace(inner=_grid(steps.pop(0), _UNBOUNDED))
    if steps and steps[0].name in _RESIDUALS and steps[0].operand == "full":
        name, alpha, beta, _ = steps.pop(0)
        found = found._replace(residual_type=_RESIDUALS[name], residual_scale=alpha or 1.0, residual_zero=beta)
    last = steps.pop() if steps and steps[-1].name in (QUANTIZE, TO_BFLOAT) else None
    bounds = _bounds(steps[-1]) if steps else None
    found = found._replace(steps=tuple(steps[:-1] if bounds else steps), outer=(1.0, *(bounds or _UNBOUNDED)))
    if last is not None and last.name == QUANTIZE:
        found = found._replace(result_type="uint8", outer=_grid(last, bounds or _UNBOUNDED), zero=int(last.beta))
    elif last is not None:
        found = found._replace(result_type="bfloat16")
    is_known = all(step.name not in (QUANTIZE, REQUANTIZE) for step in found.steps)
    return found if is_known and fusable(found.steps) == len(found.steps) else None
