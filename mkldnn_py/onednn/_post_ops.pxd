cimport mkldnn_py.onednn._primitive as primitive


cdef int attach(primitive.Request request, problem) except -1
