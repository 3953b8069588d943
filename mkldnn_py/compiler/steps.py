"""What a network is made of once it is bound to an input size: buffers, the values in them, and steps."""

import math
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.engine.builder import Place
from mkldnn_py.engine.calls import Call
from mkldnn_py.ir.model import Node
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.views import CHANNELS_LAST, View, dense

NUMPY = "numpy"


class Buffer:
    """Bytes of an argument or of a constant, or bytes that are yet to be given a place in the workspace."""

    def __init__(self, nbytes: int, base: int | Array | None = None) -> None:
        self.nbytes, self.base, self.offset = nbytes, base, 0
        self.inside: Buffer | None = None  # a larger buffer of which it is the part at `offset`
        self.read_until: float = -1  # the last node that reads a value in it
        self.is_shared = False  # whether anything but those values needs its contents
        self.copies: dict[View, dict[View, Located]] = {}  # in other layouts

    @property
    def is_temporary(self) -> bool:
        """Whether it may still be put anywhere."""
        return self.inside is None and self.base is None

    @property
    def outermost(self) -> "Buffer":
        """The buffer that it lies in, or itself."""
        buffer = self
        while buffer.inside is not None:
            buffer = buffer.inside
        return buffer

    def place(self, offset: int = 0) -> Place:
        """Return where a byte of it lies, once the workspace is planned."""
        buffer = self
        while buffer.inside is not None:
            offset, buffer = offset + buffer.offset, buffer.inside
        return Place(buffer.base, buffer.offset + offset)


class Located(NamedTuple):
    """A value, and where it lies."""

    buffer: Buffer
    view: View
    dtype: np.dtype[Any]
    known: Array | None = None  # the value itself, if it does not depend on the data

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
        is_dense = view.offset == 0 and view.lies_like(view.dense_like(view.shape))
        return is_dense and self.buffer.nbytes == self.size * self.dtype.itemsize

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

    @property
    def kernel(self) -> str:
        """What `explain` calls it."""
        return self.call.label or str(self.call.operator)


class BoundStep:
    """The work for one node."""

    def __init__(self, node: Node, source: Located | None = None) -> None:
        self.node, self.source = node, source
        self.actions: list[Action] = []
        self.result: Located | None = None
        self.fused: tuple[str, ...] = ()
        self.index_range = ""  # what its indices must be
