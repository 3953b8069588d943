cimport cython
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

cimport mkldnn_py.engine._engine as engine
cimport mkldnn_py.engine._program as program
cimport mkldnn_py.onednn._dnnl as c


cdef extern from "onednn/launcher.h" nogil:
    struct Argument "Launcher::Argument":
        int name
        c.const_dnnl_memory_desc_t desc
        int64_t bytes
    cppclass Launcher(engine.OperatorSource):
        c.dnnl_primitive_t primitive
        c.dnnl_engine_t cpu
        vector[Argument] arguments
        int threads
        atomic[bint] has_run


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
    cdef c.dnnl_memory_desc_t describe_activation(self, int argument, shape, data_type) except NULL
    cdef c.dnnl_memory_desc_t describe_layout(self, int argument, desc) except? NULL
    cdef Operands describe_layer(self, problem) except *
    cdef Request settle(self, c.dnnl_status_t status)


@cython.final
cdef class Primitive(program.Foreign):
    cdef Launcher launcher
    cdef Request request
    cdef readonly str kernel


cdef int fill(c.dnnl_dim_t* dims, values) except -1
