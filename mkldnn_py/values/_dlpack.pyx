"""DLPack capsules from and to NumPy arrays. NumPy's own exchange lacks bfloat16."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport calloc, free

from mkldnn_py.values._arrays cimport wrap
from mkldnn_py.values._dlpack_abi cimport DLLegacy, DLVersioned, DLView

import numpy as np

from mkldnn_py.values.dtypes import numpy_dtype
from mkldnn_py.errors import AllocationError, ArgumentError, ArgumentTypeError, ExportError

cnp.import_array()


cdef extern from "Python.h":
    int Py_IsInitialized() nogil
    int is_capsule "PyCapsule_IsValid"(PyObject* capsule, const char* name)
    void* capsule_pointer "PyCapsule_GetPointer"(PyObject* capsule, const char* name)

cdef enum:
    CPU = 1
    READ_ONLY = 1
    COPIED = 2
    MAX_RANK = 64

cdef struct Export:  # one allocation for either kind of capsule
    DLLegacy legacy
    DLVersioned versioned
    PyObject* array
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]

_FLOAT8_FORMS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    (4, 16): "bfloat16",
    (6, 8): "bool",
    **{(7 + index, 8): f"float8_{form}" for index, form in enumerate(_FLOAT8_FORMS)},
}
_CODES = {name: code for (code, _), name in _NAMES.items()}
_DEVICES = {2: "CUDA", 3: "CUDA host", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI"}


cdef void end_export(void* context) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>(<Export*>context).array)
    free(context)


cdef void delete_legacy(DLLegacy* managed) noexcept nogil:
    end_export(managed.context)


cdef void delete_versioned(DLVersioned* managed) noexcept nogil:
    end_export(managed.context)


cdef void delete_unconsumed(object capsule) noexcept:
    if is_capsule(<PyObject*>capsule, "dltensor"):
        delete_legacy(<DLLegacy*>capsule_pointer(<PyObject*>capsule, "dltensor"))
    elif is_capsule(<PyObject*>capsule, "dltensor_versioned"):
        delete_versioned(<DLVersioned*>capsule_pointer(<PyObject*>capsule, "dltensor_versioned"))


def export(cnp.ndarray array not None, bint versioned, bint copied):
    """Return a capsule on the memory of `array`."""
    name = array.dtype.type.__name__
    if name not in _CODES:
        raise ExportError(f"DLPack has no {array.dtype}")
    cdef uint8_t code = _CODES[name]
    cdef Export* record = <Export*>calloc(1, sizeof(Export))
    if record == NULL:
        raise AllocationError("cannot allocate a DLPack capsule")
    cdef DLView* view = &record.versioned.view if versioned else &record.legacy.view
    cdef int axis, itemsize = cnp.PyArray_ITEMSIZE(array)
    for axis in range(array.ndim):
        record.shape[axis] = array.shape[axis]
        record.strides[axis] = array.strides[axis] // itemsize
    view.data, view.device_type, view.ndim = array.data, CPU, array.ndim
    view.code, view.bits, view.lanes = code, 8 * itemsize, 1
    view.shape, view.strides = &record.shape[0], &record.strides[0]
    record.legacy.context = record.versioned.context = record
    record.legacy.deleter = delete_legacy
    record.versioned.deleter = delete_versioned
    record.versioned.major = 1
    record.versioned.flags = (COPIED if copied else 0) | (0 if cnp.PyArray_ISWRITEABLE(array) else READ_ONLY)
    Py_INCREF(array)
    record.array = <PyObject*>array
    if versioned:
        return PyCapsule_New(&record.versioned, "dltensor_versioned", delete_unconsumed)
    return PyCapsule_New(&record.legacy, "dltensor", delete_unconsumed)


@cython.final
@cython.internal
cdef class Loan:
    """Holds another library's memory, and gives it back."""

    cdef DLLegacy* legacy
    cdef DLVersioned* versioned

    def __dealloc__(self):
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


cdef int require_cpu(device, str what) except -1:
    if device != CPU:
        name = _DEVICES.get(device, f"DLPack type {device}")
        raise ArgumentError(f"{what} is on a {name} device; only CPU tensors can be read")
    return 0


def consume(producer, str what):
    """Return a read-only array on the memory of `producer`, which errors call `what`."""
    if hasattr(producer, "__dlpack_device__"):
        require_cpu(int(producer.__dlpack_device__()[0]), what)
    try:
        capsule = producer.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = producer.__dlpack__()
    return from_capsule(capsule, what)


def from_capsule(capsule, str what):
    """Return a read-only array on the memory of an unused DLPack capsule."""
    cdef Loan loan = Loan.__new__(Loan)
    cdef DLView* view
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        loan.versioned = <DLVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if loan.versioned.major != 1:
            raise ArgumentTypeError(f"{what} uses DLPack {loan.versioned.major}, not 1")
        view = &loan.versioned.view
    elif PyCapsule_IsValid(capsule, "dltensor"):
        loan.legacy = <DLLegacy*>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
        view = &loan.legacy.view
    else:
        raise ArgumentTypeError(f"{what}: its __dlpack__ did not return an unused DLPack capsule")

    require_cpu(view.device_type, what)
    name = _NAMES.get((view.code, view.bits)) if view.lanes == 1 else None
    if name is None or not 0 <= view.ndim <= MAX_RANK:
        raise ArgumentTypeError(f"{what} has DLPack type {view.code} of {view.bits} bits and {view.ndim} axes")
    dtype = numpy_dtype(name)
    cdef cnp.npy_intp[MAX_RANK] shape, strides
    cdef int axis
    cdef bint is_empty = False
    for axis in range(view.ndim):
        shape[axis] = view.shape[axis]
        strides[axis] = view.strides[axis] * (view.bits // 8) if view.strides != NULL else 0
        is_empty |= shape[axis] == 0
    if is_empty:
        return np.empty([shape[axis] for axis in range(view.ndim)], dtype)
    if view.data == NULL:
        raise ArgumentError(f"{what} has no data")
    return wrap(<char*>view.data + view.byte_offset, view.ndim, shape,
                &strides[0] if view.strides != NULL else NULL, dtype, loan, False)
