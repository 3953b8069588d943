"""What a Tensor knows beside its bytes, and the JSON form that files and pickles share."""

import reprlib
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from mkldnn_py.dtypes import FLOATS, Array, DataType, Shape
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, ArtifactError
from mkldnn_py.geometry import Geometry, Pairs, integer, integers, make_geometry, stored_shape

FORMAT = 1
ORIGINS = ("given", "read", "guessed")
GEOMETRY_FIELDS = ("stride", "padding", "dilation", "groups", "output_padding")

_T = TypeVar("_T")


class Role(NamedTuple):
    """What a weight was packed for.

    Attributes
    ----------
    kind : {"conv", "conv_transpose", "linear"}
    stride, padding, dilation, groups, output_padding
        One value for each spatial axis; padding is ``(before, after)`` pairs.
    input_size : tuple or None
        The input that the layout is tuned for, or None for the general layout.
    origin : {"given", "read", "guessed"}
        Where the geometry came from. A layer refuses a guess.
    """

    kind: str
    stride: Shape = ()
    padding: Pairs | str = ()
    dilation: Shape = ()
    groups: int = 1
    output_padding: Shape = ()
    input_size: Shape | None = None
    origin: str = "given"

    @property
    def geometry(self) -> Geometry:
        """The geometry alone."""
        transposed = self.kind == "conv_transpose"
        return Geometry(self.stride, self.padding, self.dilation, self.groups, self.output_padding, transposed)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that apply to this kind."""
        unused = {"linear": GEOMETRY_FIELDS, "conv": ("output_padding",)}.get(self.kind, ())
        return {name: value for name, value in self._asdict().items() if name not in unused}


def make_role(op: str, kind: Any, weight: Shape, input_size: Any = None, origin: Any = "given", **given: Any) -> Role:
    """Check a kind, a geometry and an input size against the shape of a weight."""
    if kind not in ("conv", "conv_transpose", "linear"):
        raise ArgumentError(f"{op}: kind must be conv, conv_transpose or linear, not {reprlib.repr(kind)}")
    if origin not in ORIGINS:
        raise ArgumentError(f"{op}: origin must be given, read or guessed, not {reprlib.repr(origin)}")
    if kind == "linear" and len(weight) != 2:
        raise ArgumentError(f"{op}: weight must have 2 axes (out, in), not shape {weight}")
    geometry = Geometry() if kind == "linear" else make_geometry(op, weight, transposed=kind != "conv", **given)
    if input_size is not None:
        input_size = integers(input_size, "input_size", op)
        integer(input_size[0] if input_size else 1, "the batch of input_size", op, 1)
        geometry.output_shape(weight, input_size, op, "input_size")
    return Role(kind, *geometry[:5], input_size, origin)


def role_from_json(data: object, weight: Shape) -> Role:
    """Rebuild the role of a weight. A missing field is an error, never a default."""
    kind = field(data, "kind", str)
    names = [name for name in Role(kind).to_json() if name != "kind"]
    return make_role("role", kind, weight, **{name: field(data, name, object) for name in names})


class Quantization(NamedTuple):
    """How integers stand for real numbers: ``real = (integer - zero_point) * scale``.

    Attributes
    ----------
    scale, zero_point
        Numbers if `axis` is None, else tuples with one value for each index of that axis.
    axis : int or None
        An axis of ``Tensor.shape``.
    """

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None

    def broadcast(self, ndim: int) -> tuple[Array, Array]:
        """Return the scales (float64) and zero points (int64), shaped to broadcast against `ndim` axes."""
        shape = [-1 if axis == self.axis else 1 for axis in range(ndim)]
        return np.array(self.scale, np.float64).reshape(shape), np.array(self.zero_point, np.int64).reshape(shape)

    def to_json(self) -> dict[str, Any]:
        """Return the fields, with zero points that are all 0 written once."""
        return {**self._asdict(), "zero_point": self.zero_point if np.any(self.zero_point) else 0}


def make_quantization(op: str, shape: Shape, dtype: DataType, scale: Any, zero_point: Any, axis: Any) -> Quantization:
    """Check scales and zero points against the tensor that they belong to."""
    if dtype in FLOATS:
        raise ArgumentTypeError(f"{op}: a quantized dtype is s8, u8 or s32, not {dtype.name}")
    if axis is not None:
        axis = integer(axis, "axis", op, -len(shape), len(shape) - 1) % len(shape)
    scales = _per_channel(scale, "scale", "iuf", op, shape, axis).astype(np.float64)
    zero_points = _per_channel(zero_point, "zero_point", "iu", op, shape, axis)
    if not np.all((scales >= np.finfo(np.float32).tiny) & (scales <= np.finfo(np.float32).max)):
        raise ArgumentError(f"{op}: scale must be positive and within float32's range, not {reprlib.repr(scale)}")
    bounds = np.iinfo(dtype.to_numpy())
    if not np.all((zero_points >= bounds.min) & (zero_points <= bounds.max)):
        raise ArgumentError(f"{op}: zero_point must fit {dtype.name}, not {reprlib.repr(zero_point)}")
    if axis is None:
        return Quantization(scales.item(), zero_points.item())
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)


def _per_channel(value: Any, name: str, kinds: str, op: str, shape: Shape, axis: int | None) -> Array:
    try:
        values = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        values = np.asarray(None)
    if values.size and values.dtype.kind not in kinds:
        raise ArgumentTypeError(
            f"{op}: {name} takes {'numbers' if 'f' in kinds else 'integers'}, not {reprlib.repr(value)}"
        )
    count = 1 if axis is None else shape[axis]
    if values.ndim > 1 or values.size not in (1, count):
        wanted = "one value, as there is no axis" if axis is None else f"1 or {count} values for axis {axis}"
        raise ArgumentError(f"{op}: {name} needs {wanted}, not shape {values.shape}")
    if 0 in shape and count > max(values.size, 1 << 20):
        raise ArgumentError(f"{op}: an empty tensor cannot have {count} channels of {name}")
    return np.broadcast_to(values, (count,))


class Record(NamedTuple):
    """The attributes of a Tensor, without its bytes."""

    shape: Shape
    desc: Any  # a MemoryDesc, which this module lies below
    groups: int = 1
    transposed: bool = False
    role: Role | None = None
    quantization: Quantization | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the form that artifacts and pickles hold."""
        return {name: value.to_json() if hasattr(value, "to_json") else value for name, value in self._asdict().items()}


def record_from_json(data: object, desc: Any) -> Record:
    """Check the JSON form of a record against its descriptor."""
    shape = integers(field(data, "shape", object), "shape", "record")
    groups, transposed = integer(field(data, "groups", int), "groups", "record", 1), field(data, "transposed", bool)
    splits = (groups == 1 and not transposed) or (len(shape) >= 2 and shape[0] % groups == 0)
    if not splits or stored_shape(shape, groups, transposed) != desc.shape:
        raise ArgumentError(f"shape {shape} with groups={groups} and transposed={transposed} is not {desc.shape}")
    role, scales = field(data, "role", object), field(data, "quantization", object)
    quantization = None
    if scales is not None:
        parameters = [field(scales, name, object) for name in Quantization._fields]
        quantization = make_quantization("record", shape, desc.data_type, *parameters)
    return Record(shape, desc, groups, transposed, None if role is None else role_from_json(role, shape), quantization)


def field(data: object, name: str, kind: type[_T]) -> _T:
    """Return the entry `name` of a JSON object, which must be a `kind`."""
    if not isinstance(data, dict) or name not in data:
        raise ArgumentError(f"the field {name!r} is missing")
    if not isinstance(value := data[name], kind):
        raise ArgumentTypeError(f"the field {name!r} must be a {kind.__name__}, not {reprlib.repr(value)}")
    return value


def check_format(data: object) -> None:
    """Refuse a record or header that this release cannot fully understand."""
    version = integer(field(data, "format", int), "format", "record", 1)
    requires = field(data, "requires", list)
    if version > FORMAT or requires:
        needs = f"format {version}" if version > FORMAT else f"the features {reprlib.repr(requires)}"
        raise ArtifactError(f"it needs {needs}, and this release reads format {FORMAT}; upgrade mkldnn_py")


def checksum(data: Any) -> str:
    """Return the XXH3-64 of a buffer as 16 hex digits."""
    return xxhash.xxh3_64_hexdigest(data)
