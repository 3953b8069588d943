"""Move elements from one layout to another, bit for bit.

Splitting each axis at its blocks turns a layout into plain strides, except that a partly filled block
is shorter than the rest. So a move is a few boxes, each of them a strided copy.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

cimport mkldnn_py.descriptor as descriptor
cimport mkldnn_py.engine._file_guard as file_guard
cimport mkldnn_py.engine._memory as memory
cimport mkldnn_py.engine._program as engine

import os
from itertools import product
from math import prod

from mkldnn_py.engine import calls
from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits
from mkldnn_py.values.cache import layouts as cache
from mkldnn_py.values.dtypes import DataType, to_data_type
from mkldnn_py.values.views import View

cnp.import_array()


cdef enum:
    SMALL = 16384  # bytes; below this, NumPy's copy is done sooner than ours is planned
    FOR_ONE_THREAD = 1 << 17  # bytes that are copied sooner than a second thread joins in
    LARGE = 1 << 18  # bytes; from here on, writing blocks past the caches is faster
    MOST_KEPT_BOXES = 64

cdef bint prefer_onednn = os.environ.get("MKLDNN_PY_REORDER") == "onednn"


cdef list unit_strides(list units, tuple levels, scale):
    """Return how many bytes apart two indices of an axis lie when they differ by each of `units`."""
    strides = []
    for unit in units:
        for size, stride in levels[:-1]:
            if unit < size:
                break
            unit //= size
        else:
            stride = levels[-1][1]
        strides.append(unit * stride * scale)
    return strides


cdef list split_axis(length, tuple src, src_scale, tuple dst, dst_scale):
    """Cover an axis with pieces ``(src offset, dst offset, axes)``. Return None if the blocks do not nest."""
    bounds = {1}
    for levels in (src, dst):
        unit = 1
        for size, _ in levels[:-1]:
            unit *= size
            bounds.add(unit)
    units = sorted(bounds)
    if any([wide % narrow for narrow, wide in zip(units, units[1:])]):
        return None
    src_strides, dst_strides = unit_strides(units, src, src_scale), unit_strides(units, dst, dst_scale)
    whole = [(units[k + 1] // units[k], src_strides[k], dst_strides[k]) for k in range(len(units) - 1)]
    pieces, src_offset, dst_offset = [], 0, 0
    for k in reversed(range(len(units))):
        count, length = divmod(length, units[k])
        if count:
            pieces.append((src_offset, dst_offset, [*whole[:k], (count, src_strides[k], dst_strides[k])]))
            src_offset += count * src_strides[k]
            dst_offset += count * dst_strides[k]
    return pieces


cdef tuple box_step(pieces, int itemsize, lowest, bint bypasses_caches):
    """Return the step that copies one piece of each axis. The program takes the source from its `lowest` byte on."""
    src_offset, dst_offset = sum([piece[0] for piece in pieces]) - lowest, sum([piece[1] for piece in pieces])
    axes = [axis for piece in pieces for axis in piece[2] if axis[0] > 1]
    shape, src_strides, dst_strides = zip(*axes) if axes else ((), (), ())
    if prefer_onednn and prod(shape) * itemsize >= SMALL:
        from mkldnn_py.onednn._primitive import reorder

        if kernel := reorder(axes, itemsize):
            return calls.Call(kernel), ((0, src_offset), (1, dst_offset))
    target, source = View(shape, dst_strides, dst_offset), View(shape, src_strides, src_offset)
    return calls.copy_in_bytes(target, source, itemsize, bypasses_caches=bypasses_caches), ((1, 0), (0, 0))


cdef list plan(src, dst, descriptor.MemoryDesc like, lowest):
    """Return the steps of a move between two sides, each a descriptor or strides. There are none if it takes two."""
    src_scale, dst_scale = [1 if isinstance(side, tuple) else like.itemsize for side in (src, dst)]
    split = [split_axis(length, src_levels, src_scale, dst_levels, dst_scale)
             for length, src_levels, dst_levels in zip(like.shape, side_levels(src), side_levels(dst))]
    if None in split:
        return []
    bypasses_caches = not isinstance(dst, tuple) and bool(dst.blocks) and dst.nbytes >= LARGE
    return [box_step(pieces, like.itemsize, lowest, bypasses_caches) for pieces in product(*split)]


cdef bint move(cnp.ndarray src, src_desc, cnp.ndarray dst, dst_desc, descriptor.MemoryDesc like) except -1:
    """Copy the elements of `src` to `dst`, and tell whether that was possible in one pass.

    Each side is bytes with a descriptor, or an array and None. `like` is one of the descriptors.
    """
    cdef char* bases[3]
    cdef Py_ssize_t lowest = 0
    cdef int axis
    for axis in range(src.ndim):
        lowest += (src.shape[axis] - 1) * min(src.strides[axis], 0)
    key = ("reorder", side_key(src, src_desc, like), side_key(dst, dst_desc, like), engine.thread_count())
    cdef engine.Program program = cache.get(key)
    if program is None:
        steps = plan(key[1], key[2], like, lowest)
        if not steps:
            return False
        program = engine.Program(2, steps)
        if len(steps) <= MOST_KEPT_BOXES:
            cache.put(key, program)
    bases[0], bases[1], bases[2] = <char*>NULL, src.data + lowest, dst.data
    program.launch(bases, None)
    return True


cdef object side_key(cnp.ndarray array, descriptor.MemoryDesc desc, descriptor.MemoryDesc like):
    """Check one side of a move, and return its descriptor or its strides in bytes."""
    if desc is not None:
        if desc.shape != like.shape or desc.itemsize != like.itemsize or cnp.PyArray_NBYTES(array) < desc.nbytes:
            raise ArgumentError(f"cannot reorder between {like} and {cnp.PyArray_NBYTES(array)} bytes of {desc}")
        return desc
    if (<object>array).shape != like.shape or cnp.PyArray_ITEMSIZE(array) != like.itemsize:
        raise ArgumentError(f"cannot reorder between {like} and an array of {(<object>array).shape} {array.dtype}")
    return (<object>array).strides


cdef tuple side_levels(side):
    return tuple([((0, stride),) for stride in side]) if isinstance(side, tuple) else side.levels()


cdef int copy_flat(const char* src, char* dst, size_t size) except -1:
    file_guard.confirm_at(src)
    memcpy(dst, src, size)
    return file_guard.confirm_at(src)


cdef inline bint is_short_and_flat(cnp.ndarray array, descriptor.MemoryDesc desc) except -1:
    is_flat = desc.row_major and cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_NBYTES(array) == desc.nbytes
    return is_flat and desc.nbytes < FOR_ONE_THREAD


cdef cnp.ndarray new_storage(descriptor.MemoryDesc desc):
    """Return bytes for `desc` whose padding and gaps are zero."""
    cdef cnp.ndarray data = memory.new_bytes(desc.nbytes)
    cdef char* start = data.data
    cdef size_t skip = 0, size = desc.nbytes
    if desc.nbytes == desc.size * desc.itemsize:
        return data
    padded = [axis for axis in range(len(desc.shape)) if desc.shape[axis] != desc.padded_shape[axis]]
    if len(padded) == 1 and desc.nbytes == prod(desc.padded_shape) * desc.itemsize:
        count, stride = desc.levels()[padded[0]][-1]
        if count * stride * desc.itemsize == desc.nbytes:  # the outermost axis: all padding is in its last block
            skip = (count - 1) * stride * desc.itemsize
    with nogil:
        memset(start + skip, 0, size - skip)
    return data


cdef cnp.ndarray pack(cnp.ndarray array, descriptor.MemoryDesc desc):
    """Return the elements of `array`, which may have any strides, as new bytes laid out by `desc`."""
    cdef cnp.ndarray data = new_storage(desc)
    if is_short_and_flat(array, desc):
        copy_flat(array.data, data.data, desc.nbytes)
    elif desc.size:
        move(array, None, data, desc, desc)
    return data


cdef int unpack(cnp.ndarray data, descriptor.MemoryDesc desc, cnp.ndarray array) except -1:
    """Write the elements that `desc` lays out in `data` to `array`."""
    if is_short_and_flat(array, desc):
        copy_flat(data.data, array.data, desc.nbytes)
    elif desc.size:
        move(data, desc, array, None, desc)
    return 0


cdef cnp.ndarray repack(cnp.ndarray data, descriptor.MemoryDesc old, descriptor.MemoryDesc new):
    """Return the elements that `old` lays out in `data` as new bytes laid out by `new`."""
    cdef cnp.ndarray result = new_storage(new)
    if new.size and not move(data, old, result, new, new):
        dense = memory.empty(old.shape, old.data_type.to_numpy())
        move(data, old, dense, None, old)
        move(dense, None, result, new, new)
    return result


def contiguous(cnp.ndarray array not None):
    """Return `array` if it is C-contiguous and aligned for its type, and else a copy that is."""
    if cnp.PyArray_ISCARRAY_RO(array):
        return array
    cdef cnp.ndarray result = memory.empty((<object>array).shape, array.descr)
    data_type = to_data_type(array.descr)
    if data_type is DataType.undef or array.ndim > limits.RANK or cnp.PyArray_NBYTES(array) < SMALL:
        result[...] = array
    else:
        desc = descriptor.row_major_desc((<object>array).shape, data_type, cnp.PyArray_ITEMSIZE(array))
        move(array, None, result, desc, desc)
    return result
