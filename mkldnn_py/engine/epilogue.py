"""`Epilogue`: the post-ops of a layer, in the parts that our kernels have for them. One serves every type."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from mkldnn_py.engine._program import has_loop
from mkldnn_py.values.post_op import SUM, PostOp

# Post-ops that only narrow layers have. Those on bytes have the scale as their alpha and the zero point as their beta.
QUANTIZE, REQUANTIZE, ADD_QUANTIZED = "quantize", "requantize", "add_quantized"
TO_BFLOAT, ADD_BFLOAT = "to_bfloat16", "add_bfloat16"
_RESIDUALS = {"add": "float32", ADD_QUANTIZED: "uint8", ADD_BFLOAT: "bfloat16"}
_UNBOUNDED = (-math.inf, math.inf)

Grid = tuple[float, float, float]  # a factor, and the bounds of the product


class Epilogue(NamedTuple):
    """What happens to the sums, in this order. The operands come in the same order, and each is given by its kind."""

    scale: str = ""
    shift: str = ""
    requantizes: bool = False
    inner: Grid = (1.0, *_UNBOUNDED)  # to round to, and come back from
    residual: str = ""  # "result" adds what that holds beforehand
    residual_type: str = ""
    residual_scale: float = 1.0
    residual_zero: float = 0.0
    steps: tuple[PostOp, ...] = ()
    outer: Grid = (1.0, *_UNBOUNDED)
    result_type: str = "float32"
    result_zero: int = 0

    def settings(self) -> Iterator[str | float]:
        """Yield it as operators/layer.cpp reads it."""
        yield from (self.scale, self.shift, self.requantizes, *self.inner)
        yield from (self.residual, self.residual_type, self.residual_scale, self.residual_zero)
        yield from (*self.outer, self.result_type, self.result_zero)
        for step in self.steps:
            yield from (step.name, step.alpha, step.beta, str(step.operand or ""))


def _bounds(step: PostOp) -> tuple[float, float] | None:
    return (step.alpha, step.beta) if step.name == "clip" else (0, math.inf) if step[:2] == ("relu", 0) else None


def _grid(quantization: PostOp, bounds: tuple[float, float]) -> Grid:
    low, high = (min(max(bound / quantization.alpha, -quantization.beta), 255 - quantization.beta) for bound in bounds)
    return 1 / quantization.alpha, low, high


def loop_of(step: PostOp) -> str:
    """Return the signature of a step's loop on floats."""
    return f"{step.name} f4 f4" if step.operand is None else f"{step.name} f4 f4 f4"


def epilogue_for(post_ops: tuple[PostOp, ...]) -> Epilogue | None:
    """Return the epilogue that does `post_ops`, if there is one."""
    found, steps = _before_steps(list(post_ops))
    last = steps.pop() if steps and steps[-1].name in (QUANTIZE, TO_BFLOAT) else None
    # Kernels of floats clamp in their registers, before any step.
    bounds = _bounds(steps[-1]) if steps and (last is not None or len(steps) == 1) else None
    found = found._replace(steps=tuple(steps[:-1] if bounds else steps), outer=(1.0, *(bounds or _UNBOUNDED)))
    if last is not None and last.name == QUANTIZE:
        found = found._replace(result_type="uint8", outer=_grid(last, bounds or _UNBOUNDED), result_zero=int(last.beta))
    elif last is not None:
        found = found._replace(result_type="bfloat16")
    has_loops = all(step.is_fusable and has_loop(loop_of(step)) for step in found.steps)
    return found if has_loops and not (found.requantizes and found.residual_type == "bfloat16") else None


def _before_steps(steps: list[PostOp]) -> tuple[Epilogue, list[PostOp]]:
    def take(name: str, *kinds: str) -> str:
        return str(steps.pop(0).operand) if steps and steps[0].name == name and steps[0].operand in kinds else ""

    found = Epilogue(take("mul", "channel", "scalar"), take("add", "channel"))
    if len(steps) > 1 and steps[1].name == REQUANTIZE and (bounds := _bounds(steps[0])):
        found, steps = found._replace(requantizes=True, inner=_grid(steps[1], bounds)), steps[2:]
    elif steps and steps[0].name == REQUANTIZE:
        found = found._replace(requantizes=True, inner=_grid(steps.pop(0), _UNBOUNDED))
    if steps[:1] == [SUM]:
        return found._replace(residual="result", residual_type="float32"), steps[1:]
    if steps and steps[0].name in _RESIDUALS and steps[0].operand == "full":
        name, scale, zero, _ = steps.pop(0)
        found = found._replace(
            residual="full", residual_type=_RESIDUALS[name], residual_scale=scale or 1.0, residual_zero=zero
        )
    return found, steps
