cimport numpy as cnp


cdef void* allocate(size_t size) noexcept nogil
cdef void release(void* block, size_t size) noexcept nogil
cdef cnp.ndarray wrap(void* data, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides, cnp.dtype dtype,
                      object owner, bint writable)
cdef cnp.ndarray new_bytes(Py_ssize_t size)
cpdef cnp.ndarray empty(tuple shape, cnp.dtype dtype)
