"""Move elements from one layout to another, bit for bit.

Splitting each axis at its blocks turns a layout into plain strides, except that a partly filled block
is shorter than the rest. So a move is a few boxes, each of them a strided copy. Our vectorised transposes
copy a box where the CPU has them, and else oneDNN's JIT reorder. Its other reorders pass values through float,
so a plain loop takes what is left.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memset

cimport mkldnn_py.descriptor as descriptor
cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._file_guard as file_guard
cimport mkldnn_py.onednn._memory as memory
cimport mkldnn_py.onednn._primitive as primitive
cimport mkldnn_py.onednn._runtime as runtime
cimport mkldnn_py.onednn._strided as strided

import os
from itertools import product
from math import prod

from mkldnn_py.onednn.cache import layouts as cache
from mkldnn_py.values.dtypes import DataType, to_data_type
from mkldnn_py.errors import ArgumentError, UnsupportedError

cnp.import_array()


cdef enum:
    SMALL = 16384  # bytes; below this, releasing the GIL or generating code costs more than the copy
    LARGE = 1 << 18  # bytes; from here on, writing blocks past the caches is faster

cdef bint prefer_onednn = os.environ.get("MKLDNN_PY_REORDER") == "onednn"


@cython.final
@cython.internal
cdef class BoxCopy:
    """One box of a move."""

    cdef strided.Box box
    cdef int64_t src_offset, dst_offset
    cdef primitive.Primitive jit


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


cdef primitive.Primitive jit_reorder(strided.Box& box):
    """Return oneDNN's JIT reorder for `box`, or None if it has no exact one."""
    cdef int k
    if box.itemsize == 2 or not 1 < box.rank <= c.DNNL_MAX_NDIMS:
        return None
    axes = [(box.axes[k].size, box.axes[k].src, box.axes[k].dst) for k in reversed(range(box.rank))]
    span, total = box.itemsize, box.itemsize
    for stride, size in sorted([(src, size) for size, src, _ in axes]):
        if stride < span or stride % box.itemsize:  # oneDNN refuses or misreads these
            return None
        span, total = stride * size, total * size
    if total < SMALL or max(span, axes[0][0] * axes[0][2]) >= 1 << 31:
        return None
    shape, src_strides, dst_strides = zip(*[(n, src // box.itemsize, dst // box.itemsize) for n, src, dst in axes])
    data_type = DataType.f32 if box.itemsize == 4 else DataType.u8
    cdef primitive.Request request = primitive.Request()
    try:
        src_md = request.describe(c.DNNL_ARG_SRC, shape, data_type, src_strides)
        dst_md = request.describe(c.DNNL_ARG_DST, shape, data_type, dst_strides)
    except ArgumentError:
        return None
    saved = runtime.enter_team(request.threads)
    try:
        status = c.dnnl_reorder_primitive_desc_create(
            &request.pd, src_md, runtime.engine(), dst_md, runtime.engine(), request.attr)
    finally:
        runtime.leave_team(saved)
    try:
        return request.compile() if request.settle(status) and request.kernel.startswith("jit") else None
    except UnsupportedError:  # the system forbids generated code
        return None


cdef list plan(tuple shape, tuple src, src_scale, tuple dst, dst_scale, int itemsize):
    cdef BoxCopy step
    split = [split_axis(shape[k], src[k], src_scale, dst[k], dst_scale) for k in range(len(shape))]
    if None in split:
        return []
    steps = []
    for pieces in product(*split):
        step = BoxCopy.__new__(BoxCopy)
        step.box.itemsize = itemsize
        for src_offset, dst_offset, axes in pieces:
            step.src_offset += src_offset
            step.dst_offset += dst_offset
            for size, src_stride, dst_stride in axes:
                if size > 1:
                    step.box.axes[step.box.rank] = strided.Axis(size, src_stride, dst_stride)
                    step.box.rank += 1
        strided.simplify(step.box)
        if prefer_onednn or not strided.is_vectorised(itemsize):
            step.jit = jit_reorder(step.box)
        steps.append(step)
    return steps


cdef bint move(cnp.ndarray src, src_desc, cnp.ndarray dst, dst_desc, descriptor.MemoryDesc like) except -1:
    """Copy the elements of `src` to `dst`, and tell whether that was possible in one pass.

    Each side is bytes with a descriptor, or an array and None. `like` is one of the descriptors.
    """
    cdef BoxCopy step
    cdef void* pointers[2]
    cdef int threads = runtime.thread_count()
    cdef char* source = src.data
    cdef char* target = dst.data
    key = ("reorder", side_key(src, src_desc, like), side_key(dst, dst_desc, like), threads)
    steps = cache.get(key)
    if steps is None:
        steps = plan(like.shape, side_levels(key[1]), 1 if src_desc is None else like.itemsize,
                     side_levels(key[2]), 1 if dst_desc is None else like.itemsize, like.itemsize)
        for step in steps:
            step.box.bypasses_caches = dst_desc is not None and bool(dst_desc.blocks) and dst_desc.nbytes >= LARGE
        if len(steps) <= 64:
            cache.put(key, steps)
    file_guard.confirm_at(source)
    for step in steps:
        if step.jit is not None:
            pointers[0], pointers[1] = source + step.src_offset, target + step.dst_offset
            step.jit.launch(pointers)
        else:
            runtime.require_room_for_team(threads)
            with nogil:
                strided.copy(step.box, source + step.src_offset, target + step.dst_offset, threads)
    file_guard.confirm_at(source)
    return len(steps) > 0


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


cdef int copy_flat(const char* src, char* dst, int64_t size) except -1:
    file_guard.confirm_at(src)
    if size < SMALL:
        strided.copy_bytes(src, dst, size, 1)
    else:
        runtime.require_room_for_team(runtime.thread_count())
        with nogil:
            strided.copy_bytes(src, dst, size, runtime.thread_count())
    return file_guard.confirm_at(src)


cdef inline bint is_flat(cnp.ndarray array, descriptor.MemoryDesc desc) except -1:
    return desc.row_major and cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_NBYTES(array) == desc.nbytes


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
    if is_flat(array, desc):
        copy_flat(array.data, data.data, desc.nbytes)
    elif desc.size:
        move(array, None, data, desc, desc)
    return data


cdef int unpack(cnp.ndarray data, descriptor.MemoryDesc desc, cnp.ndarray array) except -1:
    """Write the elements that `desc` lays out in `data` to `array`."""
    if is_flat(array, desc):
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
    if data_type is DataType.undef or array.ndim > c.DNNL_MAX_NDIMS or cnp.PyArray_NBYTES(array) < SMALL:
        result[...] = array
    else:
        desc = descriptor.row_major_desc((<object>array).shape, data_type, cnp.PyArray_ITEMSIZE(array))
        move(array, None, result, desc, desc)
    return result
