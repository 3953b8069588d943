cimport mkldnn_py._primitive as primitive


cdef int attach(primitive.Request request, tuple steps, tuple dst) except -1
