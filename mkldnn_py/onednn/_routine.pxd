from libcpp.vector cimport vector


cdef enum:
    INDEX_OUT_OF_RANGE = -1  # a status beside oneDNN's

cdef struct Argument:
    Py_ssize_t extent  # the bytes that are used, from its pointer on
    bint written


cdef class Routine:
    cdef vector[Argument] arguments
    cdef readonly size_t scratch_size
    cdef int threads
    cdef bint generates_late

    cdef int declare(self, extent, bint written) except -1
    cdef int run(self, void** pointers, char* scratch) noexcept nogil
    cdef int launch(self, void** pointers) except -1
