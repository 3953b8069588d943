"""NumPy arrays on our aligned memory."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF

import numpy as np

from mkldnn_py.errors import AllocationError, ArgumentError

cnp.import_array()


cdef extern from "arena.h" nogil:
    void* arena_allocate "arena::allocate"(size_t size)
    void arena_release "arena::release"(void* block, size_t size)
    void arena_trim "arena::trim"()
    size_t arena_live_bytes "arena::live_bytes"()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject* kind, cnp.dtype dtype, int rank, cnp.npy_intp* shape,
                                cnp.npy_intp* strides, void* data, int flags, void* prototype)

cdef cnp.dtype BYTE = np.dtype(np.uint8)


cdef void* allocate(size_t size) noexcept nogil:
    return arena_allocate(size)


cdef void release(void* block, size_t size) noexcept nogil:
    arena_release(block, size)


@cython.final
@cython.internal
cdef class Block:
    """Owns one allocation. It exports no buffer, so a read-only array on it cannot be made writable."""

    cdef void* data
    cdef size_t size

    def __dealloc__(self):
        arena_release(self.data, self.size)


cdef Block new_block(size):
    cdef Block block = Block.__new__(Block)
    if size < 1 << 62:
        block.size = size
        block.data = arena_allocate(block.size)
    if block.data == NULL:
        raise AllocationError(f"cannot allocate {size:,} bytes")
    return block


cdef cnp.ndarray wrap(void* data, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides, cnp.dtype dtype,
                      object owner, bint writable):
    """Return an array on memory that `owner` keeps alive."""
    Py_INCREF(dtype)  # NumPy takes this reference
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, rank, shape, strides, data, cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL)
    cnp.set_array_base(array, owner)
    return array


cdef cnp.ndarray new_bytes(Py_ssize_t size):
    """Return `size` bytes that only C code can write."""
    cdef Block block = new_block(size)
    cdef cnp.npy_intp length = size
    return wrap(block.data, 1, &length, NULL, BYTE, block, False)


cpdef cnp.ndarray empty(tuple shape, cnp.dtype dtype):
    """Return an uninitialised, C-contiguous array of numbers that is 64-byte aligned."""
    cdef cnp.npy_intp[64] dims
    if len(shape) > 64 or cnp.PyDataType_FLAGS(dtype) & 1:
        raise ArgumentError(f"cannot make an array of {dtype} with {len(shape)} axes")
    cdef object size = dtype.itemsize
    for axis, length in enumerate(shape):
        dims[axis] = length
        size *= length
    cdef Block block = new_block(size)
    return wrap(block.data, len(shape), dims, NULL, dtype, block, True)


def trim():
    """Give the pages that are kept for reuse back to the system."""
    arena_trim()


def live_bytes():
    """Return how many of our bytes are in use."""
    return arena_live_bytes()
