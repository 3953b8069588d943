"""Describe post-ops to oneDNN, fused into a kernel or on their own."""

cimport mkldnn_py._dnnl as c
cimport mkldnn_py._primitive as primitive
cimport mkldnn_py._runtime as runtime

from mkldnn_py.dtypes import DataType

cdef dict ALGORITHMS = {
    "abs": c.dnnl_eltwise_abs,
    "clip": c.dnnl_eltwise_clip,
    "elu": c.dnnl_eltwise_elu,
    "exp": c.dnnl_eltwise_exp,
    "gelu_erf": c.dnnl_eltwise_gelu_erf,
    "gelu_tanh": c.dnnl_eltwise_gelu_tanh,
    "hardsigmoid": c.dnnl_eltwise_hardsigmoid,
    "hardswish": c.dnnl_eltwise_hardswish,
    "linear": c.dnnl_eltwise_linear,
    "log": c.dnnl_eltwise_log,
    "mish": c.dnnl_eltwise_mish,
    "pow": c.dnnl_eltwise_pow,
    "relu": c.dnnl_eltwise_relu,
    "round": c.dnnl_eltwise_round,
    "sigmoid": c.dnnl_eltwise_logistic,
    "soft_relu": c.dnnl_eltwise_soft_relu,
    "sqrt": c.dnnl_eltwise_sqrt,
    "square": c.dnnl_eltwise_square,
    "swish": c.dnnl_eltwise_swish,
    "tanh": c.dnnl_eltwise_tanh,
    "add": c.dnnl_binary_add,
    "sub": c.dnnl_binary_sub,
    "mul": c.dnnl_binary_mul,
    "div": c.dnnl_binary_div,
    "min": c.dnnl_binary_min,
    "max": c.dnnl_binary_max,
    "eq": c.dnnl_binary_eq,
    "ne": c.dnnl_binary_ne,
    "ge": c.dnnl_binary_ge,
    "gt": c.dnnl_binary_gt,
    "le": c.dnnl_binary_le,
    "lt": c.dnnl_binary_lt,
}


cdef int append(primitive.Request request, c.dnnl_post_ops_t chain, int index, step, tuple dst) except -1:
    if step.name == "sum":
        return runtime.check(c.dnnl_post_ops_append_sum(chain, 1, 0, c.dnnl_data_type_undef), "fuse a sum")
    if step.operand is None:
        status = c.dnnl_post_ops_append_eltwise(chain, ALGORITHMS[step.name], step.alpha, step.beta)
        return runtime.check(status, f"fuse {step.name}")
    ones = (1,) * len(dst)
    shape = {"scalar": ones, "channel": (1, dst[1], *ones[2:]), "full": dst}[step.operand]
    cdef int slot = c.DNNL_ARG_ATTR_MULTIPLE_POST_OP(index)
    if step.name == "prelu":
        request.describe_channels_last(slot | c.DNNL_ARG_WEIGHTS, shape, DataType.f32)
        status = c.dnnl_post_ops_append_prelu(chain, 0 if step.operand == "scalar" else 1 << 1)
    else:
        md = request.describe_channels_last(slot | c.DNNL_ARG_SRC_1, shape, DataType.f32)
        status = c.dnnl_post_ops_append_binary(chain, ALGORITHMS[step.name], md)
    return runtime.check(status, f"fuse {step.name}")


cdef int attach(primitive.Request request, tuple steps, tuple dst) except -1:
    """Make `steps` the post-ops of `request`, and their operands its next arguments."""
    cdef c.dnnl_post_ops_t chain = NULL
    runtime.check(c.dnnl_post_ops_create(&chain), "create post-ops")
    try:
        for index, step in enumerate(steps):
            append(request, chain, index, step, dst)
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
            &request.pd, runtime.engine(), c.dnnl_forward_inference, ALGORITHMS[step.name], src, dst,
            step.alpha, step.beta, request.attr)
    finally:
        runtime.leave_team(saved)
    runtime.check(status, f"apply {step.name}")
    return request.compile()
