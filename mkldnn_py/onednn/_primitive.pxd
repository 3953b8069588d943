cimport cython
from libcpp.vector cimport vector

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._routine as routine


cdef extern from "launcher.h" nogil:
    cppclass Launcher:
        Launcher() except +
        c.dnnl_primitive_t primitive
        c.dnnl_engine_t engine
        vector[int] arguments
        vector[c.const_dnnl_memory_desc_t] descs
        c.dnnl_status_t run(void** pointers, void* scratch)


cdef struct Operands:
    c.dnnl_memory_desc_t src
    c.dnnl_memory_desc_t weights
    c.dnnl_memory_desc_t bias
    c.dnnl_memory_desc_t dst


@cython.final
cdef class Request:
    cdef vector[c.dnnl_memory_desc_t] descs
    cdef c.dnnl_primitive_attr_t attr
    cdef c.dnnl_primitive_desc_t pd
    cdef list arguments
    cdef int threads
    cdef readonly object problem

    cdef c.dnnl_memory_desc_t describe(self, int argument, shape, data_type, strides) except NULL
    cdef c.dnnl_memory_desc_t describe_activation(self, int argument, shape, data_type, int layout) except NULL
    cdef c.dnnl_memory_desc_t describe_layout(self, int argument, desc) except? NULL
    cdef Operands describe_layer(self, problem) except *
    cdef Request settle(self, c.dnnl_status_t status)


@cython.final
cdef class Primitive(routine.Routine):
    cdef Launcher* launcher
    cdef Request request
    cdef readonly str kernel


cdef int fill(c.dnnl_dim_t* dims, values) except -1
