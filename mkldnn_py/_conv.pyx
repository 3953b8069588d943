"""Describe a convolution, plain or transposed, to oneDNN."""

cimport mkldnn_py._dnnl as c
cimport mkldnn_py._primitive as primitive
cimport mkldnn_py._runtime as runtime

from mkldnn_py.dtypes import DataType


def request(problem):
    """Return oneDNN's kernels for a `Problem` with channels-last activations, or None if it has none.

    The arguments are the source, the weights, the bias if there is one, and the destination.
    """
    cdef primitive.Request asked = primitive.Request()
    cdef c.dnnl_dims_t strides, gaps, before, after
    cdef c.dnnl_memory_desc_t bias = NULL
    primitive.fill(strides, problem.stride)
    primitive.fill(gaps, [step - 1 for step in problem.dilation])
    primitive.fill(before, [pair[0] for pair in problem.padding])
    primitive.fill(after, [pair[1] for pair in problem.padding])
    src = asked.describe_channels_last(c.DNNL_ARG_SRC, problem.src, problem.src_type)
    weights = asked.describe(c.DNNL_ARG_WEIGHTS, problem.weights, problem.weight_type, None)
    if problem.bias:
        bias = asked.describe(c.DNNL_ARG_BIAS, problem.dst[1:2], DataType.f32, (1,))
    dst = asked.describe_channels_last(c.DNNL_ARG_DST, problem.dst, DataType.f32)
    saved = runtime.enter_team(asked.threads)
    try:
        if problem.transposed:
            status = c.dnnl_deconvolution_forward_primitive_desc_create(
                &asked.pd, runtime.engine(), c.dnnl_forward_inference, c.dnnl_deconvolution_direct,
                src, weights, bias, dst, strides, gaps, before, after, asked.attr)
        else:
            status = c.dnnl_convolution_forward_primitive_desc_create(
                &asked.pd, runtime.engine(), c.dnnl_forward_inference, c.dnnl_convolution_direct,
                src, weights, bias, dst, strides, gaps, before, after, asked.attr)
    finally:
        runtime.leave_team(saved)
    return asked.settle(status)
