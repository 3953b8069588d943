"""Describe post-ops to oneDNN, fused into a kernel or on their own."""

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._primitive as primitive
cimport mkldnn_py.onednn._runtime as runtime

from mkldnn_py.onednn import activations
from mkldnn_py.values import views
from mkldnn_py.values.dtypes import DataType

# oneDNN's algorithms by their names. It numbers each family upwards from the first.
cdef dict ALGORITHMS = {
    c.dnnl_alg_kind2str(<c.dnnl_alg_kind_t><int>number).decode(): number
    for first in (c.dnnl_eltwise_relu, c.dnnl_binary_add) for number in range(first, first + 64)
}


cdef c.dnnl_alg_kind_t algorithm_of(step) except *:
    if step.operand is not None:
        return ALGORITHMS[f"binary_{step.name}"]
    return ALGORITHMS[f"eltwise_{activations.ACTIVATIONS[step.name].algorithm or step.name}"]


cdef int append(primitive.Request request, c.dnnl_post_ops_t chain, int index, step, problem) except -1:
    if step.name == "sum":
        return runtime.check(c.dnnl_post_ops_append_sum(chain, 1, 0, c.dnnl_data_type_undef), "fuse a sum")
    if step.operand is None:
        status = c.dnnl_post_ops_append_eltwise(chain, algorithm_of(step), step.alpha, step.beta)
        return runtime.check(status, f"fuse {step.name}")
    dst, ones = problem.dst, (1,) * len(problem.dst)
    layout = problem.dst_layout if step.operand == "full" else views.CHANNELS_LAST
    shape = {"scalar": ones, "channel": (1, dst[1], *ones[2:]), "full": dst}[step.operand]
    cdef int slot = c.DNNL_ARG_ATTR_MULTIPLE_POST_OP(index)
    if step.name == "prelu":
        request.describe_activation(slot | c.DNNL_ARG_WEIGHTS, shape, DataType.f32, layout)
        status = c.dnnl_post_ops_append_prelu(chain, 0 if step.operand == "scalar" else 1 << 1)
    else:
        md = request.describe_activation(slot | c.DNNL_ARG_SRC_1, shape, DataType.f32, layout)
        status = c.dnnl_post_ops_append_binary(chain, algorithm_of(step), md)
    return runtime.check(status, f"fuse {step.name}")


cdef int attach(primitive.Request request, problem) except -1:
    """Give `request` the post-ops of `problem`, and make their operands its next arguments."""
    cdef c.dnnl_post_ops_t chain = NULL
    runtime.check(c.dnnl_post_ops_create(&chain), "create post-ops")
    try:
        for index, step in enumerate(problem.post_ops):
            append(request, chain, index, step, problem)
        return runtime.check(c.dnnl_primitive_attr_set_post_ops(request.attr, chain), "set post-ops")
    finally:
        c.dnnl_post_ops_destroy(chain)


def eltwise(step, count):
    """Return a kernel that applies an eltwise `PostOp` to `count` floats. It takes a source and a destination."""
    cdef primitive.Request request = primitive.Request()
    src = request.describe(c.DNNL_ARG_SRC, (count,), DataType.f32, (1,))
    dst = request.describe(c.DNNL_ARG_DST, (count,), DataType.f32, (1,))
    saved = runtime.enter_team(request.threads)
    try:
        status = c.dnnl_eltwise_forward_primitive_desc_create(
            &request.pd, runtime.engine(), c.dnnl_forward_inference, algorithm_of(step), src, dst,
            step.alpha, step.beta, request.attr)
    finally:
        runtime.leave_team(saved)
    runtime.check(status, f"apply {step.name}")
    return request.compile()
