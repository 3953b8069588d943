cimport cython
cimport numpy as cnp


@cython.final
cdef class Block:
    cdef void* data
    cdef size_t size


cdef void* allocate(size_t size) noexcept nogil
cdef void release(void* block, size_t size) noexcept nogil
cdef Block take_workspace(size_t size)
cdef int give_back(Block workspace, size_t used) except -1
cdef cnp.ndarray new_bytes(Py_ssize_t size)
cpdef cnp.ndarray empty(tuple shape, cnp.dtype dtype)
cdef Block new_block(size_t size)
