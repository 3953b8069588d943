"""Read the floats of torch's tensors where they lie, for what is needed on every call."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport sqrt

from mkldnn_py.values._dlpack_abi cimport DLLegacy, DLView

import torch

cnp.import_array()

cdef enum:
    CPU = 1
    FLOAT = 2

cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter, to_dlpack = torch.utils.dlpack.to_dlpack


cdef object capsule_of(tensor):
    """Return a DLPack capsule on an ordinary tensor that needs no gradient, and None for anything else."""
    if (type(tensor) is not Tensor and type(tensor) is not Parameter) or tensor.requires_grad or tensor.is_neg():
        return None
    try:
        return to_dlpack(tensor)
    except (BufferError, RuntimeError):  # it is sparse or nested, or has no memory
        return None


cdef DLView* floats_in(capsule) except? NULL:
    """Return what a capsule shows, if that is float32 on the CPU."""
    if capsule is None:
        return NULL
    cdef DLView* view = &(<DLLegacy*>PyCapsule_GetPointer(capsule, "dltensor")).view
    return view if view.data and view.device_type == CPU and view.code == FLOAT and view.bits == 32 else NULL


cdef bint is_contiguous(const DLView* view) noexcept:
    cdef Py_ssize_t axis, stride = 1
    for axis in reversed(range(view.ndim)):
        if view.strides != NULL and view.shape[axis] != 1 and view.strides[axis] != stride:
            return False
        stride *= view.shape[axis]
    return True


cdef bint is_vector(const DLView* view, Py_ssize_t length) noexcept:
    return view != NULL and view.ndim == 1 and view.shape[0] == length and is_contiguous(view)


cdef char* start_of_view(const DLView* view) noexcept:
    return <char*>view.data + view.byte_offset if view else NULL


def normalizing(weight, bias, mean, variance, double epsilon, cnp.npy_intp channels):
    """Return `BatchNorm.scale_and_shift` as float32, or None unless each tensor is an aligned vector of `channels`."""
    cdef const float* starts[4]
    cdef DLView* view
    cdef Py_ssize_t index
    cdef tuple given = (weight, bias, mean, variance)
    cdef list capsules = [capsule_of(tensor) for tensor in given]
    for index in range(4):
        view = floats_in(capsules[index])
        starts[index] = <const float*>start_of_view(view)
        if given[index] is not None and (not is_vector(view, channels) or <size_t>starts[index] % sizeof(float)):
            return None
    cdef const float* weights = starts[0]
    cdef const float* biases = starts[1]
    cdef const float* means = starts[2]
    cdef const float* variances = starts[3]
    if not (means and variances):
        return None

    cdef cnp.ndarray scale = cnp.PyArray_EMPTY(1, &channels, cnp.NPY_FLOAT32, 0)
    cdef cnp.ndarray shift = cnp.PyArray_EMPTY(1, &channels, cnp.NPY_FLOAT32, 0)
    cdef double factor
    for index in range(channels):
        with cython.cdivision(True):
            factor = (weights[index] if weights else 1) / sqrt(variances[index] + epsilon)
        (<float*>scale.data)[index] = factor
        (<float*>shift.data)[index] = (biases[index] if biases else 0) - means[index] * factor
    return scale, shift
