"""`MemoryDesc`: where each element of a tensor lies."""

cimport cython

from math import prod

import numpy as np

from mkldnn_py.values import limits, notation
from mkldnn_py.values.dtypes import require_data_type
from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.values.arguments import integer, integers, is_sequence
from mkldnn_py.values.arguments import field

cdef str OP = "MemoryDesc"


@cython.final
cdef class MemoryDesc:
    """The shape, element type and layout of a tensor. It is immutable and hashable.

    Parameters
    ----------
    shape : sequence of int
        Up to 12 axes.
    dtype
        Anything that `to_data_type` maps to a type of oneDNN.
    layout : str, optional
        A format name (``"nhwc"``, ``"OIhw16i16o"``) or oneDNN's notation (``"Acdb16a"``). The default is row-major.
    strides : sequence of int, optional
        In place of `layout`: the distance between the outer blocks of each axis, in elements.
    blocks : sequence of (axis, size), optional
        In place of `layout`: the inner blocks, outermost first.

    Attributes
    ----------
    shape, padded_shape, strides, blocks, data_type, layout
        An axis with one outer block has no stride to speak of, and gets a canonical one.
    size, itemsize, nbytes
        The number of elements, the bytes in each, and the bytes that they span with their padding.
    """

    def __init__(self, shape, dtype, layout=None, *, strides=None, blocks=()):
        shape = integers(shape, "shape", OP)
        data_type = require_data_type(dtype, OP)
        blocks = _checked_blocks(blocks, len(shape))
        order = range(len(shape))
        if layout is not None:
            if not isinstance(layout, str):
                raise ArgumentTypeError(f"layout must be a string such as 'nhwc', not {type(layout).__name__}")
            if strides is not None or blocks:
                raise ArgumentError(f"{OP}: give a layout, or strides and blocks, but not both")
            order, blocks = notation.parse(layout)
            if len(order) != len(shape):
                raise ArgumentError(f"layout {layout!r} has {len(order)} axes, but shape {shape} has {len(shape)}")
        blocks = tuple([block for block in blocks if block[1] > 1])

        widths = [1] * len(shape)
        for axis, size in blocks:
            widths[axis] *= size
        counts = [-(-size // width) for size, width in zip(shape, widths)]
        padded = tuple([count * width for count, width in zip(counts, widths)])
        inner, itemsize = prod(widths), data_type.to_numpy().itemsize
        if prod([max(count, 1) for count in counts]) * inner * itemsize > limits.TENSOR_BYTES:
            raise ArgumentError(f"{OP}: shape {shape} with blocks {blocks} is too large")
        if prod(padded) > prod(shape) * limits.PADDING_FACTOR + limits.PADDING_ALLOWANCE:
            raise ArgumentError(f"{OP}: blocks {blocks} pad shape {shape} to {padded}, which is past the limit")

        if strides is not None:
            strides = integers(strides, "strides", OP)
            if len(strides) != len(shape):
                raise ArgumentError(f"{OP}: strides {strides} do not match shape {shape}")
            order = sorted(order, key=strides.__getitem__, reverse=True)
        if 0 in shape:
            order, strides = range(len(shape)), None
        order = _canonical_order(order, counts)
        strides, extent = _place(order, counts, inner, strides)
        if extent * itemsize > limits.TENSOR_BYTES:
            raise ArgumentError(f"{OP}: strides {strides} are too large for shape {shape}")

        if self.shape is not None:  # last, as checking the arguments can run the caller's code
            raise ArgumentTypeError("a MemoryDesc is immutable")
        self.padded_shape, self.strides, self.blocks, self._order = padded, strides, blocks, order
        self.data_type, self.itemsize, self.size = data_type, itemsize, prod(shape)
        self.nbytes = extent * itemsize if self.size else 0
        self.row_major = not blocks and order == tuple(range(len(shape))) and self.nbytes == self.size * itemsize
        self.shape = shape

    @property
    def layout(self):
        """The order of the axes and the blocks in oneDNN's notation, such as ``"ABcd8b8a"``."""
        return notation.spell(self._order or range(len(self.shape)), self.blocks)

    cpdef tuple levels(self):
        """Return, for each axis, the ``(size, stride)`` of its blocks from the innermost out, then of the axis."""
        if self._levels is None:
            split = [[] for _ in self.shape]
            stride = 1
            for axis, size in reversed(self.blocks):
                split[axis].append((size, stride))
                stride *= size
            for axis, parts in enumerate(split):
                parts.append((self.padded_shape[axis] // prod([part[0] for part in parts]), self.strides[axis]))
            self._levels = tuple([tuple(parts) for parts in split])
        return self._levels

    def with_dtype(self, dtype):
        """Return the same layout for another element type."""
        return MemoryDesc(self.shape, dtype, strides=self.strides, blocks=self.blocks)

    def split_view(self, data):
        """View the bytes `data` as a strided array, with each axis split once for each of its blocks."""
        parts = [part for axis in self.levels() for part in reversed(axis)]
        strides = [stride * self.itemsize if self.size else 0 for _, stride in parts]
        return np.ndarray([size for size, _ in parts], self.data_type.to_numpy(), data, 0, strides)

    def has_zero_padding(self, data):
        """Tell whether every padding element in the bytes `data` is zero, as oneDNN's kernels assume."""
        if self.shape == self.padded_shape or not self.size:
            return True
        view = self.split_view(data).view(f"u{self.itemsize}")
        first = 0
        for size, padded, parts in zip(self.shape, self.padded_shape, self.levels()):
            if size != padded:
                width = padded // parts[-1][0]
                last_block = np.moveaxis(view, range(first, first + len(parts)), range(len(parts)))[-1]
                if last_block.reshape(width, -1)[size % width:].any():
                    return False
            first += len(parts)
        return True

    def to_json(self):
        """Return the form that artifacts and pickles hold."""
        return {
            "dtype": self.data_type.name,
            "shape": list(self.shape),
            "padded_shape": list(self.padded_shape),
            "strides": list(self.strides),
            "blocks": [list(block) for block in self.blocks],
        }

    @staticmethod
    def from_json(data):
        """Check and rebuild what `to_json` returned."""
        desc = MemoryDesc(field(data, "shape", list), field(data, "dtype", str),
                          strides=field(data, "strides", list), blocks=field(data, "blocks", list))
        if field(data, "padded_shape", list) != list(desc.padded_shape):
            raise ArgumentError(f"padded_shape must be {desc.padded_shape} for shape {desc.shape} and these blocks")
        return desc

    def __reduce__(self):
        return _restore_desc, (self.to_json(),)

    def __eq__(self, other):
        if not isinstance(other, MemoryDesc):
            return NotImplemented
        cdef MemoryDesc that = other
        return (self.data_type is that.data_type and self.shape == that.shape
                and self.strides == that.strides and self.blocks == that.blocks)

    def __hash__(self):
        if not self._hash:
            self._hash = hash((self.data_type, self.shape, self.strides, self.blocks))
        return self._hash

    def __repr__(self):
        if self.nbytes == prod(self.padded_shape) * self.itemsize:
            return f"MemoryDesc({self.shape}, {self.data_type.name!r}, {self.layout!r})"
        return f"MemoryDesc({self.shape}, {self.data_type.name!r}, strides={self.strides}, blocks={self.blocks})"


def _restore_desc(data):
    """Unpickle a MemoryDesc. Stored pickles name this function, so it must stay."""
    return MemoryDesc.from_json(data)


cdef MemoryDesc row_major_desc(tuple shape, object data_type, Py_ssize_t itemsize):
    """Describe an existing, non-empty array of at most 12 axes, without the checks that it has no need of."""
    cdef MemoryDesc desc = MemoryDesc.__new__(MemoryDesc)
    cdef Py_ssize_t axis, size = 1
    cdef list strides = [1] * len(shape)
    for axis in range(len(shape) - 1, -1, -1):
        strides[axis] = size
        size *= <Py_ssize_t>shape[axis]
    desc.shape = desc.padded_shape = shape
    desc.strides, desc.blocks, desc.data_type = tuple(strides), (), data_type
    desc.size, desc.itemsize, desc.nbytes, desc.row_major = size, itemsize, size * itemsize, True
    return desc


cdef list _checked_blocks(blocks, Py_ssize_t rank):
    if not is_sequence(blocks) or len(blocks) > limits.BLOCKS:
        raise ArgumentError(f"{OP}: blocks must be at most {limits.BLOCKS} (axis, size) pairs")
    checked = []
    for block in blocks:
        if not is_sequence(block) or len(block) != 2:
            raise ArgumentError(f"{OP}: each of blocks must be an (axis, size) pair")
        checked.append((integer(block[0], "the axis of a block", OP, 0, rank - 1),
                        integer(block[1], "the size of a block", OP, 1)))
    return checked


cdef tuple _canonical_order(order, list counts):
    """Put each axis that has one outer block, and so may stand anywhere, beside its logical neighbour."""
    cdef list placed = [axis for axis in order if counts[axis] > 1]
    if not placed:
        return tuple(range(len(counts)))
    first, last = min(placed), max(placed)
    for axis in range(last - 1, first, -1):
        if axis not in placed:
            placed.insert(placed.index(axis + 1), axis)
    for axis in range(last + 1, len(counts)):
        placed.insert(placed.index(axis - 1) + 1, axis)
    return (*range(first), *placed)


cdef tuple _place(tuple order, list counts, inner, given):
    """Return canonical strides and the elements they span. Without `given` strides, leave no gaps."""
    strides = [0] * len(order)
    extent = inner
    for axis in reversed(order):
        strides[axis] = extent if given is None or counts[axis] < 2 else given[axis]
        if strides[axis] < extent:
            raise ArgumentError(f"{OP}: strides {given} make elements overlap")
        extent += strides[axis] * max(counts[axis] - 1, 0)
    return tuple(strides), extent
