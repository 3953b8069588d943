"""What all layers share: checking a call, and giving its result the right form."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mkldnn_py.attr import Attr
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.layers import integer
from mkldnn_py.layers.chain import bind
from mkldnn_py.layers.operator import Operator
from mkldnn_py.layers.shapes import CallShapes, call_shapes
from mkldnn_py.quantization import real_values
from mkldnn_py.tensor import Tensor, lay_out, read_values
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.casts import cast, dequantize_array
from mkldnn_py.values.dtypes import (
    FLOATS,
    FROM_NUMPY,
    TO_NUMPY,
    Array,
    DataType,
    Shape,
    require_data_type,
    to_data_type,
)
from mkldnn_py.values.post_op import NO_STEPS, Chain
from mkldnn_py.values.role import GEOMETRY_FIELDS, Role, make_role
from mkldnn_py.values.scales import Quantization
from mkldnn_py.values.views import address_of
from mkldnn_py.weights import pack_weight, weight_elements

_F32 = np.dtype(np.float32)


class Explanation(NamedTuple):
    """How a layer would run a call.

    Attributes
    ----------
    kernel : str
        oneDNN's name for it.
    layout : str
        The layout of the weights that it reads.
    repack : str or None
        Why that is not the stored one.
    unfused : tuple of str
        The steps that run after the kernel.
    pads_input : bool
        Whether the input is copied to pad it.
    """

    kernel: str
    layout: str
    repack: str | None
    unfused: tuple[str, ...]
    pads_input: bool


class Layer:
    """The base of `Conv`, `ConvTranspose` and `Linear`. Any number of threads may call one layer."""

    _kind: ClassVar[str]

    def __init__(self, weight: Any, bias: Any = None, **geometry: Any) -> None:
        op = type(self).__name__
        source, quantization = weight_elements(op, weight, None)
        given = {name: value for name, value in geometry.items() if value is not None}
        if isinstance(weight, Tensor) and weight.role is not None:
            given = self._with_defaults(weight.role, given)
        role = make_role(op, self._kind, source.shape, **given)
        dense = not isinstance(weight, Tensor) or (weight.role is None and not weight.desc.blocks)
        self._operator = Operator(op, pack_weight(op, source, role, quantization) if dense else weight, role, dense)
        self._shapes: CallShapes | None = None  # of the latest call
        self._float_weight = self.weight.data_type in FLOATS
        self._bias = self._float_bias = None
        if bias is not None:
            values, scales = read_values(bias, op, "bias")
            if values.shape != (outputs := role.geometry.channels(source.shape)[1],):
                raise ArgumentError(f"{op}: bias must have shape ({outputs},), not {values.shape}")
            self._float_bias = np.array(real_values(bias, op, "bias"))
            self._bias = np.array(values) if values.dtype.kind in "iu" and scales is None else self._float_bias
            self._bias.flags.writeable = False

    def _with_defaults(self, role: Role, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in the geometry that the weight was packed with, unless that is only a guess."""
        if self._kind == "linear":
            return given
        if role.origin == "guessed":
            if missing := [name for name in ("stride", "padding", "groups") if name not in given]:
                raise ArgumentError(
                    f"{type(self).__name__}: this weight's geometry was guessed when it was packed, as its "
                    f"checkpoint holds none; pass {', '.join(missing)}"
                )
            return given
        return (
            {**{name: getattr(role, name) for name in GEOMETRY_FIELDS}, **given} if role.kind == self._kind else given
        )

    @property
    def weight(self) -> Tensor:
        """The packed weight."""
        return self._operator.weight

    @property
    def bias(self) -> Array | None:
        """The bias, read-only."""
        return self._bias

    @property
    def role(self) -> Role:
        """The geometry that this layer runs with."""
        return self._operator.role

    @property
    def kernel(self) -> str | None:
        """oneDNN's name for the kernel of the latest call."""
        return self._operator.last.kernel if self._operator.last else None

    @property
    def layout(self) -> str:
        """The layout that the latest call read its weights in, or the stored one before any call."""
        last = self._operator.last
        return last.desc.layout if last and last.repack else self.weight.layout

    def explain(self, input_shape: Shape, attr: Attr | None = None, dtype: object = "f32") -> Explanation:
        """Tell how an input of this shape and type would be run, without running it."""
        op = self._operator.name
        shapes = call_shapes(op, self.role, self.weight.shape, integers(input_shape, "input_shape", op))
        data_type = require_data_type(dtype, op)
        if data_type not in FLOATS:
            data_type = DataType.u8 if self._takes_integers() else DataType.f32
        post_ops = () if attr is None else bind(op, attr, shapes).post_ops
        choice = self._operator.prepare(shapes.src, data_type, self._bias is not None, post_ops).choice
        names = tuple(step.name for step in post_ops)
        if choice is None:
            return Explanation("none", self.weight.layout, None, names, False)
        pads_input = choice.padding is not None
        return Explanation(choice.kernel, choice.desc.layout, choice.repack, names[choice.fused :], pads_input)

    def __call__(self, x: Any, attr: Attr | None = None, *, out: Array | None = None) -> Any:
        """Run the layer.

        Parameters
        ----------
        x
            Floats with any strides, or u8 or s8 for an s8 weight. Channels-last memory is read without a copy.
        attr : Attr, optional
            Steps to apply to the result.
        out : ndarray, optional
            Where to put the result. It may overlap any input.

        Returns
        -------
        ndarray or Tensor
            An array with channels-last memory, of the type of a float input. Integer input gives float32, or the
            exact int32 sums if there are no scales, steps or float bias. If `attr` has a ``q_scale``, a Tensor.
        """
        operator, bias = self._operator, self._float_bias
        x, quantization, shapes, chain, data_type = self._check(x, attr)
        if out is None:
            result = shapes.result_form.empty(_F32)
        else:
            result, chain = self._destination(out, x, shapes, chain, data_type)
        if x.dtype.kind in "iu":
            result = self._run_integer(x, quantization, shapes, chain, result)
        else:
            prepared = operator.prepare(shapes.src, FROM_NUMPY[x.dtype], bias is not None, chain.post_ops)
            operator.run(prepared, x, bias, result, chain.operands)
        return _delivered(operator.name, result, shapes, data_type, attr, out)

    def _check(self, x: Any, attr: Attr | None) -> tuple[Array, Quantization | None, CallShapes, Chain, DataType]:
        """Return the input with channels-last memory, its scales, the shapes, the steps and the result's type."""
        quantization, shapes = None, self._shapes
        if type(x) is not np.ndarray or x.dtype is not _F32 or not self._float_weight:
            x, quantization = self._activation(x)
        if shapes is None or shapes.given != x.shape:
            shapes = self._shapes = call_shapes(self._operator.name, self.role, self.weight.shape, x.shape)
        chain = NO_STEPS if attr is None else bind(self._operator.name, attr, shapes)
        data_type = FROM_NUMPY[x.dtype]
        if attr is not None and attr.output is not None:
            data_type = attr.output[0]
        elif data_type not in FLOATS:
            data_type = DataType.s32 if self._gives_sums(quantization, chain) else DataType.f32
        return shapes.channels_last(x), quantization, shapes, chain, data_type

    def _destination(
        self, out: Any, x: Array, shapes: CallShapes, chain: Chain, data_type: DataType
    ) -> tuple[Array, Chain]:
        """Check `out`. Return it if the kernel may write straight to it, and else a new array; and the steps to run."""
        op = self._operator.name
        if not isinstance(out, np.ndarray) or out.dtype != data_type.to_numpy():
            found = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
            raise ArgumentTypeError(f"{op}: out must be an ndarray of {data_type.to_numpy()}, not {found}")
        if out.shape != shapes.result or not out.flags.writeable:
            raise ArgumentError(f"{op}: out must be writable and have shape {shapes.result}; it has {out.shape}")
        if data_type is DataType.f32 and shapes.result_form.holds(out):
            sums = (
                x.dtype.kind not in "iu"
                and chain.residual is not None
                and address_of(chain.residual) == address_of(out)
            )
            steps = chain.summing_in_place() if sums else chain
            if not any(np.may_share_memory(out, read) for read in (x, *steps.operands)):
                return out, steps
        return shapes.result_form.empty(_F32), chain

    def _gives_sums(self, quantization: Quantization | None, chain: Chain) -> bool:
        """Tell whether integer input gives the exact int32 sums, as it does if nothing in the call is a float."""
        has_float_bias = self._bias is not None and self._bias.dtype == _F32
        return not (chain.post_ops or quantization or self.weight.quantization or has_float_bias)

    def _takes_integers(self) -> bool:
        return self.weight.data_type not in FLOATS and self._kind != "conv_transpose"

    def _activation(self, value: Any) -> tuple[Array, Quantization | None]:
        """Return the input as native floats, or as int8 if this layer computes in integers."""
        op, weight = self._operator.name, self._operator.weight
        x, quantization = read_values(value, op, "input")
        data_type = FROM_NUMPY.get(x.dtype) or to_data_type(x.dtype)
        if data_type in (DataType.u8, DataType.s8) and self._takes_integers():
            return x, quantization
        if quantization is not None:
            x = dequantize_array(x, quantization)
        elif data_type in FLOATS:
            x = cast(x, data_type, op)
        else:
            advice = (
                "cast it to float32"
                if x.dtype.kind == "f"
                else "cast it to float32, or give it a scale with quantize()"
            )
            raise ArgumentTypeError(
                f"{op}: {x.dtype} input cannot be run with this {weight.data_type.name} weight; {advice}"
            )
        if weight.data_type not in FLOATS and weight.quantization is None:
            raise ArgumentTypeError(
                f"{op}: real input needs scales on its {weight.data_type.name} weight; use quantize()"
            )
        return x, None

    @functools.cached_property
    def _integer_weight(self) -> integer.IntegerWeight:
        return integer.IntegerWeight(self._operator.name, self.weight)

    def _run_integer(
        self, x: Array, quantization: Quantization | None, shapes: CallShapes, chain: Chain, result: Array
    ) -> Array:
        operator = self._operator
        x, scale, zero_point = integer.unsigned(operator.name, x, quantization)
        x, weight = shapes.channels_last(x), self._integer_weight
        if self._gives_sums(quantization, chain):
            sums = integer.run(operator, weight, x, zero_point, shapes, NO_STEPS, result)
            sums = result.astype(np.int64) if sums is None else sums
            return integer.to_s32(operator.name, sums if self._bias is None else sums + shapes.per_channel(self._bias))
        to_real = NO_STEPS.then_with("mul", (weight.scales * scale).astype(_F32), "channel")
        if self._float_bias is not None:
            to_real = to_real.then_with("add", self._float_bias, "channel")
        integer.run(operator, weight, x, zero_point, shapes, to_real.followed_by(chain), result)
        return result

    def __getstate__(self) -> dict[str, Any]:
        geometry = {name: value for name, value in self.role.to_json().items() if name in GEOMETRY_FIELDS}
        return {"weight": self.weight, "bias": self._bias, "geometry": geometry, "dense": self._operator.dense}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Layer.__init__(self, state["weight"], state["bias"], **state["geometry"])
        self._operator.dense = state["dense"]

    def __repr__(self) -> str:
        geometry = "".join(f", {name}={value!r}" for name, value in self.__getstate__()["geometry"].items())
        return f"{type(self).__name__}({self.weight!r}, bias={self._bias is not None}{geometry})"


def _delivered(op: str, result: Array, shapes: CallShapes, data_type: DataType, attr: Attr | None, out: Any) -> Any:
    """Give a computed result its type, and put it where the caller asked for it."""
    if result.dtype is not TO_NUMPY[data_type]:
        result = cast(result.transpose(shapes.to_last), data_type, op).transpose(shapes.from_last)
    if out is not None and result is not out:
        np.asarray(out)[...] = result
    if attr is None or attr.output is None:
        return result if out is None else out
    sizes = [shapes.result[axis] for axis in shapes.to_last]
    desc = MemoryDesc(shapes.result, data_type, strides=[math.prod(sizes[place + 1 :]) for place in shapes.from_last])
    return lay_out(result, desc, 1, False, None, attr.output[1])
