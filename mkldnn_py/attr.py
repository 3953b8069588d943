"""`Attr`: the steps that follow a layer, fused into its kernel."""

import reprlib
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.quantization import real_values
from mkldnn_py.tensor import Tensor, read_values
from mkldnn_py.values.activations import ACTIVATIONS, BY_ANY_NAME
from mkldnn_py.values.arguments import number
from mkldnn_py.values.dtypes import Array, DataType, require_data_type
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.scales import Quantization, make_quantization

BINARY = ("add", "sub", "mul", "div", "min", "max", "eq", "ne", "ge", "gt", "le", "lt")


class Step(NamedTuple):
    """One step. Its operand stands for ``(operand - zero_point) * scale``, and is read when a layer runs."""

    op: PostOp
    operand: Tensor | Array | None = None
    scale: float = 1.0
    zero_point: float = 0.0
    per_channel: bool = False

    def values(self) -> Array:
        """Return the operand as float32."""
        values = self.operand
        if not isinstance(values, np.ndarray) or values.dtype != np.float32:
            values = real_values(values, "Attr", "operand")
        if self.zero_point:
            values = np.asarray(values - np.float32(self.zero_point))
        return values if self.scale == 1 else np.asarray(values * np.float32(self.scale))


class Attr:
    """An ordered chain of steps to apply to a layer's result, like ATen's oneDNN ``Attr``.

    It is immutable: each method returns a longer chain. Array operands are neither copied nor written.

    Parameters
    ----------
    q_scale : float, optional
        With it the layer returns a quantized Tensor, ``round(y / q_scale) + zero_point``, after the last step.
    zero_point : int
    dtype : {"u8", "s8", "s32"}
        The type of that Tensor.

    Examples
    --------
    >>> attr = Attr().binary("add", residual).eltwise("relu")
    """

    __slots__ = ("_output", "_steps")

    def __init__(self, q_scale: float | None = None, zero_point: int = 0, dtype: object = "u8") -> None:
        self._steps: tuple[Step, ...] = ()
        self._output: tuple[DataType, Quantization] | None = None
        if q_scale is not None:
            data_type = require_data_type(dtype, "Attr")
            self._output = data_type, make_quantization("Attr", (), data_type, q_scale, zero_point, None)
        elif zero_point != 0 or (dtype != "u8" and require_data_type(dtype, "Attr") is not DataType.u8):
            raise ArgumentError("Attr: zero_point and dtype describe a quantized result, and need q_scale")

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps, in order."""
        return self._steps

    @property
    def output(self) -> tuple[DataType, Quantization] | None:
        """The type and scale of a quantized result."""
        return self._output

    def eltwise(self, name: str, alpha: float | None = None, beta: float | None = None, scale: float = 1) -> "Attr":
        """Append ``scale * f(y)``. `alpha` and `beta` mean what they do in oneDNN; docs/layers.md lists them."""
        known = BY_ANY_NAME.get(name) if isinstance(name, str) else None
        if known is None:
            raise ArgumentError(f"Attr.eltwise: {reprlib.repr(name)} is not one of {', '.join(sorted(BY_ANY_NAME))}")
        parameters = list(ACTIVATIONS[known].defaults)
        for index, (label, value) in enumerate((("alpha", alpha), ("beta", beta))):
            if value is not None and index < len(parameters):
                parameters[index] = number(value, label, "Attr.eltwise")
            elif value is not None and value != 0:
                raise ArgumentError(f"Attr.eltwise: {name} has no {label}")
        op = PostOp(known, *parameters)  # type: ignore[arg-type]
        if (known == "clip" and op.alpha > op.beta) or (known == "soft_relu" and not op.alpha):
            raise ArgumentError(f"Attr.eltwise: {name} needs {'alpha <= beta' if known == 'clip' else 'alpha != 0'}")
        longer = self._then(Step(op))
        return longer if scale == 1 else longer._then(Step(PostOp("linear", number(scale, "scale", "Attr.eltwise"))))

    def binary(self, name: str, operand: Any, scale: float = 1) -> "Attr":
        """Append ``y <name> (scale * operand)``, with NumPy's broadcasting of the operand to the result.

        `name` is add, sub, mul, div, min, max, or one of eq, ne, ge, gt, le and lt, which give 1 or 0.
        A quantized operand is dequantized.
        """
        if not isinstance(name, str) or name not in BINARY:
            raise ArgumentError(f"Attr.binary: {reprlib.repr(name)} is not one of {', '.join(BINARY)}")
        return self._then(Step(PostOp(name), _hold(operand, "Attr.binary"), number(scale, "scale", "Attr.binary")))

    def sum(self, operand: Any, scale: float = 1, zero_point: int = 0) -> "Attr":
        """Append ``y + scale * (operand - zero_point)``. Unlike oneDNN's sum, it does not overwrite the operand."""
        parameters = number(scale, "scale", "Attr.sum"), number(zero_point, "zero_point", "Attr.sum")
        return self._then(Step(PostOp("add"), _hold(operand, "Attr.sum"), *parameters))

    def bias(self, b: Any) -> "Attr":
        """Append the addition of one value for each output channel."""
        return self._then(Step(PostOp("add"), _hold(b, "Attr.bias"), per_channel=True))

    def prelu(self, slope: Any) -> "Attr":
        """Append ``y if y > 0 else slope * y``, with one slope or one for each output channel."""
        return self._then(Step(PostOp("prelu"), _hold(slope, "Attr.prelu"), per_channel=True))

    def _then(self, step: Step) -> "Attr":
        longer = Attr.__new__(Attr)
        longer._steps, longer._output = (*self._steps, step), self._output
        return longer

    def __repr__(self) -> str:
        names = [step.op.name for step in self._steps] + ([f"to {self._output[0].name}"] if self._output else [])
        return f"<Attr: {', '.join(names) or 'no steps'}>"


def _hold(operand: Any, op: str) -> Tensor | Array:
    if isinstance(operand, Tensor):
        return operand
    values, quantization = read_values(operand, op, "operand")
    return values if quantization is None else real_values(operand, op, "operand")
