"""A linear layer that runs when it is called. On a small result, waiting for steps to fuse costs more than it gains."""

cimport cython
cimport numpy as cnp

from mkldnn_py.engine._program cimport Program, follow_torch, thread_count
from mkldnn_py.torch.dropin._floats cimport capsule_of, floats_in, is_contiguous, is_vector, start_of_view
from mkldnn_py.values._dlpack_abi cimport DLView

import torch
from torch.autograd import forward_ad

from mkldnn_py.torch.dropin.gradients import is_recorded
from mkldnn_py.torch.dropin.tensor import ordinary, packed_value
from mkldnn_py.values.dtypes import DataType

cnp.import_array()

cdef enum:
    FEW_ROWS = 32
    FEW_RESULTS = 65536
    MOST_PLANS = 256
    MOST_AXES = 8

cdef object float32 = torch.float32, from_numpy = torch.from_numpy
cdef tuple WATCHERS = (
    torch._C._is_any_autocast_enabled,
    torch._C._is_tracing,
    torch._C._are_functorch_transforms_active,
    torch._C._len_torch_function_stack,
    torch._C._len_torch_dispatch_stack,
)


@cython.final
@cython.internal
cdef class RowsPlan:
    """The way to multiply so many rows. It has no program if the weight must be repacked for that."""

    cdef Program program
    cdef cnp.ndarray weights
    cdef object operator, choice

    def __init__(self, weight, rows, has_bias):
        self.operator = weight.operator("linear", (), ())
        prepared = self.operator.prepare((rows, weight.shape[1]), DataType.f32, has_bias, ())
        self.choice = prepared.choice
        if self.choice.repack is None and prepared.src_type is DataType.f32:
            self.program, self.weights = prepared.program, self.operator.weights_for(prepared)


cdef bint is_observed() except -1:
    """Tell whether a tracer, a transform, a mode or autocast must see torch's own function."""
    for watches in WATCHERS:
        if watches():
            return True
    return forward_ad._current_level >= 0


def linear(parameter, x, bias):
    """Return the result if it is small, unless something must see the call or it needs a gradient."""
    weight = packed_value(parameter)
    if weight is None or weight.dtype is not float32 or weight.swapped or weight.is_folded:
        return None
    if is_observed() or is_recorded(parameter):
        return None
    cdef Py_ssize_t axis, outputs, inputs, rows = 1
    outputs, inputs = weight.shape
    if type(x) is type(parameter) and packed_value(x) is None and x.dim() == 2 and len(x) <= FEW_ROWS:
        x = ordinary(x)  # such as the features that a classifier gets

    source_capsule, bias_capsule = capsule_of(x), capsule_of(bias)
    cdef DLView* source = floats_in(source_capsule)
    cdef DLView* terms = floats_in(bias_capsule)
    if source == NULL or not 0 < source.ndim <= MOST_AXES or source.shape[source.ndim - 1] != inputs:
        return None
    if bias is not None and not is_vector(terms, outputs):
        return None
    cdef cnp.npy_intp[MOST_AXES] shape
    for axis in range(source.ndim - 1):
        shape[axis] = source.shape[axis]
        rows *= shape[axis]
    shape[source.ndim - 1] = outputs
    if not (rows and inputs and outputs) or rows > max(FEW_ROWS, FEW_RESULTS // max(inputs, outputs)):
        return None
    if not is_contiguous(source):
        return linear(parameter, x.contiguous(), bias)

    cdef RowsPlan plan = plan_for(weight, rows, bias is not None)
    if plan.program is None:
        return None
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(source.ndim, shape, cnp.NPY_FLOAT32, False)
    cdef char* arguments[5]
    arguments[:] = [NULL, start_of_view(source), plan.weights.data, start_of_view(terms), result.data]
    follow_torch()
    plan.program.launch(arguments, None)
    weight.fused, plan.operator.last = (), plan.choice
    return from_numpy(result)


cdef RowsPlan plan_for(weight, Py_ssize_t rows, bint has_bias):
    weight.settle()
    cdef dict plans = weight.plans_for_rows
    key = rows, has_bias, thread_count()
    plan = plans.get(key)
    if plan is None:
        if len(plans) >= MOST_PLANS:
            plans.clear()
        plan = plans[key] = RowsPlan(weight, rows, has_bias)
    return plan
