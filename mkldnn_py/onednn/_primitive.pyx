"""Choose among oneDNN's kernels for a problem, and run one.

Kernels are made with the GIL held, so that no fork can happen while oneDNN holds a lock.
They run without it.
"""

cimport cython

cimport mkldnn_py.engine._program as program
cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._jit as jit
cimport mkldnn_py.onednn._runtime as runtime

import re

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import ArgumentError, UnsupportedError
from mkldnn_py.values import views
from mkldnn_py.values.dtypes import DataType


cdef int fill(c.dnnl_dim_t* dims, values) except -1:
    if len(values) > c.DNNL_MAX_NDIMS:
        raise ArgumentError(f"oneDNN takes at most {c.DNNL_MAX_NDIMS} axes, not {len(values)}")
    for axis, value in enumerate(values):
        dims[axis] = value
    return 0


cdef c.const_dnnl_memory_desc_t argument_desc(const c.dnnl_primitive_desc* pd, int argument) noexcept:
    return c.dnnl_primitive_desc_query_md(<c.dnnl_primitive_desc_t>pd, c.dnnl_query_exec_arg_md, argument)


cdef int query_count(c.const_dnnl_memory_desc_t md, c.dnnl_query_t what) except -1:
    cdef int count = 0
    runtime.check(c.dnnl_memory_desc_query(md, what, &count), "read a descriptor")
    return count


cdef list query_dims(c.const_dnnl_memory_desc_t md, c.dnnl_query_t what, int count):
    cdef const c.dnnl_dim_t* dims = NULL
    runtime.check(c.dnnl_memory_desc_query(md, what, &dims), "read a descriptor")
    return [dims[axis] for axis in range(count)]


cdef object read_desc(c.const_dnnl_memory_desc_t md):
    """Return `md` as a MemoryDesc, or None if it is opaque or hides bytes of its own, as int8 ones may."""
    if md == NULL or query_count(md, c.dnnl_query_format_kind) != c.dnnl_blocked:
        return None
    rank, depth = query_count(md, c.dnnl_query_ndims_s32), query_count(md, c.dnnl_query_inner_nblks_s32)
    blocks = list(zip(query_dims(md, c.dnnl_query_inner_idxs, depth), query_dims(md, c.dnnl_query_inner_blks, depth)))
    desc = MemoryDesc(query_dims(md, c.dnnl_query_dims, rank), DataType(query_count(md, c.dnnl_query_data_type)),
                      strides=query_dims(md, c.dnnl_query_strides, rank), blocks=blocks)
    span = max([parts[-1][0] * parts[-1][1] for parts in desc.levels()]) * desc.itemsize
    same_padding = list(desc.padded_shape) == query_dims(md, c.dnnl_query_padded_dims, rank)
    return desc if same_padding and c.dnnl_memory_desc_get_size(md) <= max(span, desc.nbytes) else None


cdef dict TAGS = {}  # oneDNN's format tags, by their number of axes and their blocks


cdef tuple tag_key(str layout):
    axes, blocks = re.fullmatch(r"(\D*)(.*)", layout).groups()
    return len(axes), blocks


cdef list tags_like(desc):
    if not TAGS:
        for tag in range(<int>c.dnnl_format_tag_any + 1, <int>c.dnnl_format_tag_last):
            TAGS.setdefault(tag_key(c.dnnl_fmt_tag2str(<c.dnnl_format_tag_t><int>tag).decode()), []).append(tag)
    return TAGS.get(tag_key(desc.layout), [])


@cython.final
cdef class Request:
    """A problem put to oneDNN, standing at one of the kernels that can solve it, best first."""

    def __cinit__(self):
        runtime.count_handles(1)
        jit.require_room_to_choose()
        self.arguments = []
        self.threads = program.thread_count()
        runtime.check(c.dnnl_primitive_attr_create(&self.attr), "create attributes")
        # oneDNN's own scratchpad is shared by all threads that run the primitive.
        runtime.check(c.dnnl_primitive_attr_set_scratchpad_mode(self.attr, c.dnnl_scratchpad_mode_user), "set a mode")
        runtime.check(c.dnnl_primitive_attr_set_fpmath_mode(self.attr, c.dnnl_fpmath_mode_strict), "set a mode")

    def __dealloc__(self):
        runtime.count_handles(-1)
        c.dnnl_primitive_desc_destroy(self.pd)
        c.dnnl_primitive_attr_destroy(self.attr)
        for md in self.descs:
            c.dnnl_memory_desc_destroy(md)

    cdef c.dnnl_memory_desc_t describe(self, int argument, shape, data_type, strides) except NULL:
        """Declare the next argument. Without `strides`, oneDNN chooses its layout."""
        cdef c.dnnl_dims_t dims, steps
        cdef c.dnnl_memory_desc_t md = NULL
        cdef c.dnnl_data_type_t code = <c.dnnl_data_type_t><int>data_type.value
        fill(dims, shape)
        if strides is None:
            status = c.dnnl_memory_desc_create_with_tag(&md, len(shape), dims, code, c.dnnl_format_tag_any)
        else:
            fill(steps, strides)
            status = c.dnnl_memory_desc_create_with_strides(&md, len(shape), dims, code, steps)
        if status != c.dnnl_success:
            runtime.check(status, f"describe shape {shape} with strides {strides}")
        self.descs.push_back(md)
        self.arguments.append(argument)
        return md

    cdef c.dnnl_memory_desc_t describe_activation(self, int argument, shape, data_type) except NULL:
        """Declare the next argument with its channels last."""
        return self.describe(argument, shape, data_type, views.dense(shape, views.CHANNELS_LAST).strides)

    cdef c.dnnl_memory_desc_t describe_layout(self, int argument, desc) except? NULL:
        """Declare the next argument with the layout of a MemoryDesc. Return NULL if oneDNN has no name for it."""
        cdef c.dnnl_dims_t dims
        cdef c.dnnl_memory_desc_t md = NULL
        cdef c.dnnl_data_type_t code = <c.dnnl_data_type_t><int>desc.data_type.value
        if not desc.blocks:
            return self.describe(argument, desc.shape, desc.data_type, desc.strides)
        fill(dims, desc.shape)
        for tag in tags_like(desc):
            status = c.dnnl_memory_desc_create_with_tag(&md, len(desc.shape), dims, code, <c.dnnl_format_tag_t><int>tag)
            if status == c.dnnl_success:
                if read_desc(md) == desc:
                    self.descs.push_back(md)
                    self.arguments.append(argument)
                    return md
                c.dnnl_memory_desc_destroy(md)
        return NULL

    cdef Operands describe_layer(self, problem) except *:
        """Declare the source, the weights, the bias if there is one, and the destination of a `Problem`.

        The weights are NULL if the problem offers a layout that oneDNN cannot be told of.
        """
        cdef Operands given
        self.problem = problem
        if problem.is_tiny:
            self.threads = 1
        given.src = self.describe_activation(c.DNNL_ARG_SRC, problem.src, problem.src_type)
        if problem.offered is None:
            given.weights = self.describe(c.DNNL_ARG_WEIGHTS, problem.weights, problem.weight_type, None)
        else:
            given.weights = self.describe_layout(c.DNNL_ARG_WEIGHTS, problem.offered)
        given.bias = self.describe(c.DNNL_ARG_BIAS, problem.dst[1:2], DataType.f32, (1,)) if problem.bias else NULL
        given.dst = self.describe_activation(c.DNNL_ARG_DST, problem.dst, DataType.f32)
        return given

    cdef Request settle(self, c.dnnl_status_t status):
        """Return this request if oneDNN took it, and None if it has no kernel for it."""
        if status == c.dnnl_unimplemented or status == c.dnnl_invalid_arguments:  # versions differ in which
            return None
        runtime.check(status, "choose a kernel")
        return self

    @property
    def kernel(self):
        """oneDNN's name for the current kernel."""
        cdef const char* name = NULL
        runtime.check(c.dnnl_primitive_desc_query(self.pd, c.dnnl_query_impl_info_str, 0, &name), "name a kernel")
        return name.decode()

    @property
    def weights(self):
        """The layout that the current kernel wants its weights in, or None if we cannot make it."""
        return read_desc(argument_desc(self.pd, c.DNNL_ARG_WEIGHTS))

    def advance(self):
        """Move to the next kernel, and tell whether there was one."""
        if self.pd == NULL:
            return False
        saved = runtime.enter_team(self.threads)
        status = c.dnnl_primitive_desc_next_impl(self.pd)
        runtime.leave_team(saved)
        return status == c.dnnl_success

    def compile(self):
        """Generate the current kernel. The request belongs to it from now on, and must not advance."""
        cdef Primitive primitive = Primitive.__new__(Primitive)
        cdef const c.dnnl_primitive_desc* pd = NULL
        cdef c.const_dnnl_memory_desc_t md
        primitive.kernel, primitive.launcher.threads = self.kernel, self.threads
        primitive.launcher.cpu = runtime.engine()
        jit.require_room_for_code()
        saved = runtime.enter_team(self.threads)
        try:
            status = c.dnnl_primitive_create(&primitive.launcher.primitive, self.pd)
        finally:
            runtime.leave_team(saved)
        jit.confirm_code()
        runtime.check(status, "generate a kernel")
        runtime.check(c.dnnl_primitive_get_primitive_desc(primitive.launcher.primitive, &pd), "read a kernel")
        primitive.request = self  # the kernel points into its descriptors and attributes
        for index, argument in enumerate(self.arguments):
            chosen = argument == c.DNNL_ARG_WEIGHTS
            md = argument_desc(pd, argument) if chosen else self.descs[index]
            # For weights with gaps, oneDNN's size counts one after the last row too.
            extent = self.weights.nbytes if chosen else c.dnnl_memory_desc_get_size(md)
            primitive.launcher.arguments.push_back(Argument(argument, md, extent))
        md = argument_desc(pd, c.DNNL_ARG_SCRATCHPAD)
        if c.dnnl_memory_desc_get_size(md):
            primitive.launcher.arguments.push_back(Argument(c.DNNL_ARG_SCRATCHPAD, md, c.dnnl_memory_desc_get_size(md)))
        return primitive


@cython.final
cdef class Primitive(program.Foreign):
    """A generated kernel. It takes its arguments in the order in which the request declared them."""

    def __cinit__(self):
        runtime.count_handles(1)
        self.source = &self.launcher

    def __dealloc__(self):
        runtime.count_handles(-1)

    cdef int before_run(self) except -1:
        if not self.launcher.has_run.load() and "gemm" in self.kernel:  # which makes its code when it first runs
            jit.require_room_for_code()
        return 0


def reorder(list axes, int itemsize):
    """Return oneDNN's JIT reorder for axes of (size, source stride, target stride) in bytes, if it has an exact one.

    Its other reorders pass values through float. It takes the source, and the target.
    """
    if itemsize == 2 or not 1 < len(axes) <= c.DNNL_MAX_NDIMS or max([n * dst for n, _, dst in axes]) >= 1 << 31:
        return None
    span = itemsize
    for stride, size in sorted([(src, size) for size, src, _ in axes]):
        if stride < span or stride % itemsize or stride * size >= 1 << 31:  # oneDNN refuses or misreads these
            return None
        span = stride * size
    shape, src_strides, dst_strides = zip(*[(n, src // itemsize, dst // itemsize) for n, src, dst in axes])
    data_type = DataType.f32 if itemsize == 4 else DataType.u8
    cdef Request request = Request()
    try:
        src_md = request.describe(c.DNNL_ARG_SRC, shape, data_type, src_strides)
        dst_md = request.describe(c.DNNL_ARG_DST, shape, data_type, dst_strides)
    except ArgumentError:
        return None
    saved = runtime.enter_team(request.threads)
    try:
        status = c.dnnl_reorder_primitive_desc_create(
            &request.pd, src_md, runtime.engine(), dst_md, runtime.engine(), request.attr)
    finally:
        runtime.leave_team(saved)
    try:
        return request.compile() if request.settle(status) and request.kernel.startswith("jit") else None
    except UnsupportedError:  # the system forbids generated code
        return None
