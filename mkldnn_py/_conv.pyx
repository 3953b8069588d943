"""Describe a convolution, plain or transposed, to oneDNN."""

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._post_ops as post_ops
cimport mkldnn_py.onednn._primitive as primitive
cimport mkldnn_py.onednn._runtime as runtime


def request(problem):
    """Return oneDNN's kernels for a `Problem`, or None if it has none."""
    cdef primitive.Request asked = primitive.Request()
    cdef c.dnnl_dims_t strides, gaps, before, after
    cdef primitive.Operands given = asked.describe_layer(problem)
    primitive.fill(strides, problem.stride)
    primitive.fill(gaps, [step - 1 for step in problem.dilation])
    primitive.fill(before, [pair[0] for pair in problem.padding])
    primitive.fill(after, [pair[1] for pair in problem.padding])
    post_ops.attach(asked, problem)
    saved = runtime.enter_team(asked.threads)
    try:
        if problem.transposed:
            status = c.dnnl_deconvolution_forward_primitive_desc_create(
                &asked.pd, runtime.engine(), c.dnnl_forward_inference, c.dnnl_deconvolution_direct,
                given.src, given.weights, given.bias, given.dst, strides, gaps, before, after, asked.attr)
        else:
            status = c.dnnl_convolution_forward_primitive_desc_create(
                &asked.pd, runtime.engine(), c.dnnl_forward_inference, c.dnnl_convolution_direct,
                given.src, given.weights, given.bias, given.dst, strides, gaps, before, after, asked.attr)
    finally:
        runtime.leave_team(saved)
    return asked.settle(status)
