"""NumPy arrays on our aligned memory."""

cimport cython
cimport numpy as cnp

from mkldnn_py.values._arrays cimport wrap

import os
import threading
from math import prod
from time import monotonic, sleep

import numpy as np

from mkldnn_py.errors import AllocationError, ArgumentError

cnp.import_array()


cdef extern from "engine/memory.h" nogil:
    const size_t LARGEST_REUSED "engine::memory::kLargestReused"
    void* engine_allocate "engine::memory::allocate"(size_t size)
    void engine_release "engine::memory::release"(void* block, size_t size)
    void engine_trim "engine::memory::trim"()
    size_t engine_live_bytes "engine::memory::live_bytes"()

cdef cnp.dtype BYTE = np.dtype(np.uint8)
# A large workspace goes back to the system when no call has needed it for a while, or for one call for each megabyte.
cdef double SECONDS_KEPT = 2
cdef size_t BYTES_FOR_A_CALL = 1 << 20
cdef list idle_workspaces = []
cdef Py_ssize_t calls_left = 0
cdef double needed_until = 0
cdef object watcher = None
os.register_at_fork(after_in_child=idle_workspaces.clear)


cdef void* allocate(size_t size) noexcept nogil:
    return engine_allocate(size)


cdef void release(void* block, size_t size) noexcept nogil:
    engine_release(block, size)


@cython.final
cdef class Block:
    """Owns one allocation. It exports no buffer, so a read-only array on it cannot be made writable."""

    def __dealloc__(self):
        engine_release(self.data, self.size)


cdef Block new_block(size_t size):
    cdef Block block = Block.__new__(Block)
    block.size, block.data = size, engine_allocate(size)
    if block.data == NULL:
        raise AllocationError(f"cannot allocate {size:,} bytes")
    return block


cdef Block take_workspace(size_t size):
    """Return memory for one call."""
    if size <= LARGEST_REUSED:
        return new_block(size)
    if idle_workspaces and (<Block>idle_workspaces[-1]).size >= size:
        return idle_workspaces.pop()
    del idle_workspaces[-1:]
    return new_block(size + size // 8)  # which leaves room for sizes that grow


cdef int give_back(Block workspace, size_t used) except -1:
    """Keep a workspace whose pages the allocator would not keep, as fresh ones are slow, while it is needed."""
    global calls_left, needed_until
    if workspace.size > LARGEST_REUSED:
        idle_workspaces.append(workspace)
        if used >= workspace.size // 4:
            calls_left, needed_until = workspace.size // BYTES_FOR_A_CALL, monotonic() + SECONDS_KEPT
            watch_idle_workspaces()
    if idle_workspaces:
        calls_left -= 1
        if calls_left < 0:
            idle_workspaces.clear()
    return 0


cdef int watch_idle_workspaces() except -1:
    global watcher
    if watcher is None or not watcher.is_alive():
        watcher = threading.Thread(target=_clear_when_idle, name="mkldnn_py memory", daemon=True)
        try:
            watcher.start()
        except RuntimeError:  # the system has no thread to spare
            idle_workspaces.clear()
    return 0


def _clear_when_idle():
    global watcher
    while (seconds := needed_until - monotonic()) > 0:
        sleep(seconds)
    watcher = None
    idle_workspaces.clear()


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
    cdef Block block = new_block(min(size, 1 << 62))
    return wrap(block.data, len(shape), dims, NULL, dtype, block, True)


@cython.final
cdef class ArrayForm:
    """The shape of a dense array, and the `order` of its axes in memory from the outermost."""

    cdef cnp.npy_intp[64] dims
    cdef cnp.npy_intp[64] steps  # in elements
    cdef int rank
    cdef size_t size

    def __cinit__(self, tuple shape not None, tuple order not None):
        if len(shape) > 64 or sorted(order) != list(range(len(shape))) or min(shape, default=0) < 0:
            raise ArgumentError(f"cannot make an array of shape {shape} with its axes in the order {order}")
        self.rank, self.size = len(shape), min(prod([int(length) for length in shape]), 1 << 58)
        step = 1
        for axis in reversed(order):
            self.dims[axis], self.steps[axis] = shape[axis], min(step, 1 << 58)
            step *= max(shape[axis], 1)

    def holds(self, cnp.ndarray array not None):
        """Tell whether `array` has this form, and is aligned for its type."""
        cdef int axis
        if array.ndim != self.rank or not cnp.PyArray_ISALIGNED(array):
            return False
        for axis in range(self.rank):
            if array.shape[axis] != self.dims[axis] or (
                    self.dims[axis] > 1 and array.strides[axis] != self.steps[axis] * cnp.PyArray_ITEMSIZE(array)):
                return False
        return True

    def empty(self, cnp.dtype dtype not None):
        """Return an uninitialised array of numbers in this form, 64-byte aligned."""
        cdef cnp.npy_intp[64] strides
        cdef size_t itemsize = cnp.PyDataType_ELSIZE(dtype)
        cdef int axis
        if cnp.PyDataType_FLAGS(dtype) & 1 or itemsize > 16:
            raise ArgumentError(f"cannot make an array of {dtype}")
        cdef Block block = new_block(self.size * itemsize)
        for axis in range(self.rank):
            strides[axis] = self.steps[axis] * itemsize
        return wrap(block.data, self.rank, self.dims, strides, dtype, block, True)


def trim():
    """Give the pages that are kept for reuse back to the system."""
    idle_workspaces.clear()
    engine_trim()


def live_bytes():
    """Return how many of our bytes are in use."""
    return engine_live_bytes()
