cimport numpy as cnp

cimport mkldnn_py.descriptor as descriptor


cdef cnp.ndarray pack(cnp.ndarray array, descriptor.MemoryDesc desc)
cdef int unpack(cnp.ndarray data, descriptor.MemoryDesc desc, cnp.ndarray array) except -1
cdef cnp.ndarray repack(cnp.ndarray data, descriptor.MemoryDesc old, descriptor.MemoryDesc new)
