cimport cython


@cython.final
cdef class MemoryDesc:
    cdef readonly tuple shape
    cdef readonly tuple padded_shape
    cdef readonly tuple strides
    cdef readonly tuple blocks
    cdef readonly object data_type
    cdef readonly Py_ssize_t nbytes
    cdef readonly Py_ssize_t itemsize
    cdef readonly Py_ssize_t size
    cdef bint row_major
    cdef tuple _order
    cdef tuple _levels
    cdef Py_hash_t _hash

    cpdef tuple levels(self)


cdef MemoryDesc row_major_desc(tuple shape, object data_type, Py_ssize_t itemsize)
