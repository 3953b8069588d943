cimport cython
from libcpp.vector cimport vector

cimport mkldnn_py._dnnl as c
cimport mkldnn_py._runtime as runtime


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
    cdef c.dnnl_memory_desc_t describe_channels_last(self, int argument, shape, data_type) except NULL
    cdef c.dnnl_memory_desc_t describe_layout(self, int argument, desc) except? NULL
    cdef Operands describe_layer(self, problem) except *
    cdef Request settle(self, c.dnnl_status_t status)


@cython.final
cdef class Primitive:
    cdef c.dnnl_primitive_t handle
    cdef Request request
    cdef vector[int] arguments
    cdef vector[c.const_dnnl_memory_desc_t] descs
    cdef vector[Py_ssize_t] extents
    cdef size_t scratch_size
    cdef int threads
    cdef bint generates_late
    cdef readonly str kernel

    cdef int run(self, void** pointers) except -1


cdef int fill(c.dnnl_dim_t* dims, values) except -1
