"""`Role`: what a weight was packed for."""

import reprlib
from typing import Any, NamedTuple

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.arguments import field, integer, integers
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.geometry import Geometry, Pairs, make_geometry

ORIGINS = ("given", "read", "guessed")
GEOMETRY_FIELDS = ("stride", "padding", "dilation", "groups", "output_padding")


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
