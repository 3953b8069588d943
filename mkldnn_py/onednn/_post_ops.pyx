"""Describe post-ops to oneDNN, to be fused into a kernel."""

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._primitive as primitive
cimport mkldnn_py.onednn._runtime as runtime

from mkldnn_py.values.dtypes import DataType

# oneDNN's algorithms by their names. It numbers each family upwards from the first.
cdef dict ALGORITHMS = {
    c.dnnl_alg_kind2str(<c.dnnl_alg_kind_t><int>number).decode(): number
    for first in (c.dnnl_eltwise_relu, c.dnnl_binary_add) for number in range(first, first + 64)
}


cdef int append(primitive.Request request, c.dnnl_post_ops_t chain, int index, step, problem) except -1:
    if step.name == "sum":
        return runtime.check(c.dnnl_post_ops_append_sum(chain, 1, 0, c.dnnl_data_type_undef), "fuse a sum")
    if step.operand is None:
        status = c.dnnl_post_ops_append_eltwise(chain, ALGORITHMS[f"eltwise_{step.name}"], step.alpha, step.beta)
        return runtime.check(status, f"fuse {step.name}")
    dst, ones = problem.dst, (1,) * len(problem.dst)
    shape = {"scalar": ones, "channel": (1, dst[1], *ones[2:]), "full": dst}[step.operand]
    md = request.describe_activation(c.DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | c.DNNL_ARG_SRC_1, shape, DataType.f32)
    status = c.dnnl_post_ops_append_binary(chain, ALGORITHMS[f"binary_{step.name}"], md)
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
