"""What all layers share: checking a call, and giving its result the right form."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mkldnn_py import _memory
from mkldnn_py.attr import Attr
from mkldnn_py.casts import cast, dequantize_array
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.dtypes import FLOATS, FROM_NUMPY, Array, DataType, Shape, require_data_type, to_data_type
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.geometry import integers
from mkldnn_py.kernels import PostOp, checked_output
from mkldnn_py.layers import chain, integer
from mkldnn_py.layers.chain import Call, Link
from mkldnn_py.layers.operator import F32, Operator, can_write
from mkldnn_py.quantization import real_values
from mkldnn_py.record import GEOMETRY_FIELDS, Quantization, Role, make_role
from mkldnn_py.tensor import Tensor, lay_out, read_values
from mkldnn_py.weights import pack_weight, weight_elements

_NO_STEPS = Attr()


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
        self._call: Call | None = None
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
        return self._operator.last.request.kernel if self._operator.last else None

    @property
    def layout(self) -> str:
        """The layout that the latest call read its weights in, or the stored one before any call."""
        last = self._operator.last
        return last.desc.layout if last and last.repack else self.weight.layout

    def explain(self, input_shape: Shape, attr: Attr | None = None, dtype: object = "f32") -> Explanation:
        """Tell how an input of this shape and type would be run, without running it."""
        op = self._operator.name
        call, data_type = self._shapes(integers(input_shape, "input_shape", op)), require_data_type(dtype, op)
        links = chain.bind(op, _checked(op, attr), call)
        if 0 in call.dst or not self.weight.desc.size:
            return Explanation("none", self.weight.layout, None, tuple(link[0].name for link in links), False)
        if data_type not in FLOATS:
            data_type = DataType.u8 if self._takes_integers() else DataType.f32
        choice = self._operator.plan(call.src, data_type, self._bias is not None, links).choice
        unfused = tuple(link[0].name for link in links[choice.fused :])
        return Explanation(
            choice.request.kernel, choice.desc.layout, choice.repack, unfused, choice.padding is not None
        )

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
        operator = self._operator
        op = operator.name
        attr = _checked(op, attr)
        usual = type(x) is np.ndarray and x.dtype is F32 and self._float_weight
        x, quantization = (x, None) if usual else self._activation(x)
        call = self._call
        if call is None or call.given != x.shape:
            call = self._call = self._shapes(x.shape)
        links = chain.bind(op, attr, call)
        x = x.transpose(call.to_last)
        if usual and attr.output is None:  # the same as below, in fewer steps
            if out is None:
                result = _memory.empty(call.dst, F32)
                operator.run_float(x, call, self._float_bias, links, result)
                return result.transpose(call.from_last)
            if links and operator.accumulates(
                x, call, self._float_bias, links, _checked_out(op, out, call, DataType.f32)
            ):
                return out
        if x.dtype.kind in "iu":
            plain = not links and quantization is None and self.weight.quantization is None
            data_type = DataType.s32 if plain and (self._bias is None or self._bias.dtype != F32) else DataType.f32
        else:
            data_type = FROM_NUMPY[x.dtype]
        final = attr.output[0] if attr.output else data_type
        target = None if out is None else _checked_out(op, out, call, final)
        in_place = target is not None and can_write(target, x, links)
        result = target if target is not None and in_place else _memory.empty(call.dst, F32)

        if x.dtype.kind in "iu":
            result = self._run_integer(x, quantization, call, links, result, data_type is DataType.s32)
        else:
            operator.run_float(x, call, self._float_bias, links, result)

        result = cast(result, final, op)
        if target is not None and not in_place:
            target[...] = result
        result = result.transpose(call.from_last)
        if attr.output is not None:
            return _quantized(result, call, *attr.output)
        return result if out is None else out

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

    def _run_integer(
        self, x: Array, quantization: Quantization | None, call: Call, links: list[Link], result: Array, exact: bool
    ) -> Array:
        operator = self._operator
        x, scale, zero_point = integer.unsigned(operator.name, x, quantization)
        if exact:
            sums = operator.run_integer(x, zero_point, call, [], result)
            sums = result.astype(np.int64) if sums is None else sums
            return integer.to_s32(operator.name, sums if self._bias is None else sums + self._bias)
        first: list[Link] = [(PostOp("mul", 0, 0, "channel"), (operator.integers.scales * scale).astype(F32))]
        if self._float_bias is not None:
            first.append((PostOp("add", 0, 0, "channel"), self._float_bias))
        operator.run_integer(x, zero_point, call, first + links, result)
        return result

    def _shapes(self, given: Shape) -> Call:
        op, weight = self._operator.name, self.weight.shape
        axis = len(given) - len(weight) + 1  # of the channels
        if self._kind == "linear":
            if not given or given[-1] != weight[1]:
                raise ArgumentError(f"{op}: input {given} must end in the {weight[1]} features of weight {weight}")
        elif axis not in (0, 1):
            raise ArgumentError(f"{op}: input {given} must have {len(weight)} axes, or one less without a batch")
        src = (math.prod(given[:axis]), *given[axis:])
        result = (*given[:axis], *checked_output(op, self.role.geometry, weight, src)[1:])
        to_last = (*range(axis), *range(axis + 1, len(given)), axis)
        from_last = (*range(axis), len(given) - 1, *range(axis, len(given) - 1))
        return Call(given, result, src, tuple(result[k] for k in to_last), to_last, from_last)

    def __getstate__(self) -> dict[str, Any]:
        geometry = {name: value for name, value in self.role.to_json().items() if name in GEOMETRY_FIELDS}
        return {"weight": self.weight, "bias": self._bias, "geometry": geometry, "dense": self._operator.dense}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Layer.__init__(self, state["weight"], state["bias"], **state["geometry"])
        self._operator.dense = state["dense"]

    def __repr__(self) -> str:
        geometry = "".join(f", {name}={value!r}" for name, value in self.__getstate__()["geometry"].items())
        return f"{type(self).__name__}({self.weight!r}, bias={self._bias is not None}{geometry})"


def _checked(op: str, attr: Attr | None) -> Attr:
    if attr is not None and not isinstance(attr, Attr):
        raise ArgumentTypeError(f"{op}: attr must be an Attr, not {type(attr).__name__}")
    return _NO_STEPS if attr is None else attr


def _checked_out(op: str, out: Any, call: Call, data_type: DataType) -> Array:
    """Return `out` with its channels last."""
    if not isinstance(out, np.ndarray) or out.dtype != data_type.to_numpy():
        found = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
        raise ArgumentTypeError(f"{op}: out must be an ndarray of {data_type.to_numpy()}, not {found}")
    if out.shape != call.result or not out.flags.writeable:
        raise ArgumentError(f"{op}: out must be writable and have shape {call.result}; it has {out.shape}")
    return np.asarray(out).transpose(call.to_last)


def _quantized(values: Array, call: Call, data_type: DataType, quantization: Quantization) -> Tensor:
    strides = [math.prod(call.dst[position + 1 :]) for position in call.from_last]
    return lay_out(values, MemoryDesc(call.result, data_type, strides=strides), 1, False, None, quantization)
