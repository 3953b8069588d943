"""What lowering makes of a network: buffers, the values in them, and steps. Any of their sizes may be a `Size`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine.calls import Call
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import Known
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.sizes import same
from mkldnn_py.values.views import CHANNELS_LAST, View, dense


class Buffer:
    """Bytes of an argument (by position), of a constant (by name or as an array), or else temporary ones."""

    def __init__(self, nbytes: int, base: int | str | Array | None = None) -> None:
        self.nbytes, self.base, self.offset = nbytes, base, 0
        self.inside: Buffer | None = None  # a larger buffer of which it is the part at `offset`
        self.read_until: float = -1  # the last node that reads a value in it
        self.is_shared = False  # whether anything but those values needs its contents
        self.copies: dict[View, dict[View, Located]] = {}  # in other layouts
        self.filling: Call | None = None  # what must write it before it is first read

    @property
    def is_temporary(self) -> bool:
        """Whether it may still be put anywhere."""
        return self.inside is None and self.base is None

    def place(self, offset: int) -> tuple["Buffer", int]:
        """Return where a byte of it lies in the outermost buffer."""
        buffer = self
        while buffer.inside is not None:
            offset, buffer = offset + buffer.offset, buffer.inside
        return buffer, offset


class PackedWeight(NamedTuple):
    """A constant in the layout of a kernel."""

    buffer: Buffer
    shape: Shape
    dtype: np.dtype[Any]
    desc: MemoryDesc
    load: Callable[[], Tensor]


class Located(NamedTuple):
    """A value, and where it lies."""

    buffer: Buffer
    view: View
    dtype: np.dtype[Any]
    value: Known | None = None  # if it does not depend on the data

    @property
    def known(self) -> Array | None:
        """Its value, if that does not depend on sizes either."""
        return self.value if isinstance(self.value, np.ndarray) else None

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def size(self) -> int:
        return math.prod(self.view.shape)

    @property
    def fills_buffer(self) -> bool:
        """Whether its buffer holds its elements, each once, and nothing else."""
        view = self.view
        is_dense = same(view.offset, 0) and view.lies_like(view.dense_like(view.shape))
        return is_dense and same(self.buffer.nbytes, self.size * self.dtype.itemsize)

    @property
    def layout(self) -> str:
        """Its layout in words."""
        if self.view.lies_like(dense(self.shape)):
            return "row-major"
        return "channels-last" if self.view.lies_like(dense(self.shape, CHANNELS_LAST)) else "strided"

    def seen_as(self, view: View) -> "Located":
        """Return another view of its buffer."""
        return Located(self.buffer, view, self.dtype)


class Action(NamedTuple):
    """A call, with the buffer and the offset of each argument."""

    call: Call
    places: tuple[tuple[Buffer, int], ...]


class LoweredStep:
    """The work for one node."""

    def __init__(self, node: Node, source: Located | None = None) -> None:
        self.node, self.source = node, source
        self.actions: list[Action] = []
        self.result: Located | None = None
        self.fused: tuple[str, ...] = ()
        self.index_limit: Shape = ()  # the length of the axis that its indices pick from
        self.drops_nan = False  # whether it can turn NaN into a number without the engine's notice
