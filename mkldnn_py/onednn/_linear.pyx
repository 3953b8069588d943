"""Describe a linear layer to oneDNN, as an inner product."""

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._post_ops as post_ops
cimport mkldnn_py.onednn._primitive as primitive
cimport mkldnn_py.onednn._runtime as runtime


def request(problem):
    """Return oneDNN's kernels for a `Problem` with row-major activations, or None if it has none."""
    cdef primitive.Request asked = primitive.Request()
    cdef primitive.Operands given = asked.describe_layer(problem)
    if given.weights == NULL:
        return None
    post_ops.attach(asked, problem)
    saved = runtime.enter_team(asked.threads)
    try:
        status = c.dnnl_inner_product_forward_primitive_desc_create(
            &asked.pd, runtime.engine(), c.dnnl_forward_inference, given.src, given.weights, given.bias, given.dst,
            asked.attr)
    finally:
        runtime.leave_team(saved)
    return asked.settle(status)
