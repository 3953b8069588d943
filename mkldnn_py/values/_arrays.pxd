cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject* kind, cnp.dtype dtype, int rank, cnp.npy_intp* shape,
                                cnp.npy_intp* strides, void* data, int flags, void* prototype)


cdef inline cnp.ndarray wrap(void* data, int rank, cnp.npy_intp* shape, cnp.npy_intp* strides, cnp.dtype dtype,
                             object owner, bint writable):
    """Return an array on memory that `owner` keeps alive."""
    Py_INCREF(dtype)  # NumPy takes this reference
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, rank, shape, strides, data, cnp.NPY_ARRAY_WRITEABLE if writable else 0, NULL)
    cnp.set_array_base(array, owner)
    return array
