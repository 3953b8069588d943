"""oneDNN's C declarations, as of version 3.2."""

from libc.stdint cimport int64_t


cdef extern from "oneapi/dnnl/dnnl.h" nogil:
    enum:
        DNNL_VERSION_MAJOR
        DNNL_VERSION_MINOR
        DNNL_MAX_NDIMS
        DNNL_ARG_SRC
        DNNL_ARG_SRC_1
        DNNL_ARG_WEIGHTS
        DNNL_ARG_BIAS
        DNNL_ARG_DST
        DNNL_ARG_SCRATCHPAD
    int DNNL_ARG_ATTR_MULTIPLE_POST_OP(int index)

    ctypedef int64_t dnnl_dim_t
    ctypedef dnnl_dim_t dnnl_dims_t[12]

    ctypedef enum dnnl_status_t:
        dnnl_success
        dnnl_out_of_memory
        dnnl_invalid_arguments
        dnnl_unimplemented
    ctypedef enum dnnl_data_type_t:
        dnnl_data_type_undef
        dnnl_f32
    ctypedef enum dnnl_format_tag_t:
        dnnl_format_tag_any
        dnnl_format_tag_last
        dnnl_aBcd8b
        dnnl_aBcd16b
        dnnl_aBcde8b
        dnnl_aBcde16b
    ctypedef enum dnnl_format_kind_t:
        dnnl_blocked
    ctypedef enum dnnl_engine_kind_t:
        dnnl_cpu
    ctypedef enum dnnl_stream_flags_t:
        dnnl_stream_default_flags
    ctypedef enum dnnl_prop_kind_t:
        dnnl_forward_inference
    ctypedef enum dnnl_scratchpad_mode_t:
        dnnl_scratchpad_mode_user
    ctypedef enum dnnl_fpmath_mode_t:
        dnnl_fpmath_mode_strict
    ctypedef enum dnnl_cpu_isa_t:
        pass
    ctypedef enum dnnl_alg_kind_t:
        dnnl_convolution_direct
        dnnl_deconvolution_direct
        dnnl_eltwise_relu
        dnnl_eltwise_square
        dnnl_binary_add
    ctypedef enum dnnl_query_t:
        dnnl_query_impl_info_str
        dnnl_query_exec_arg_md
        dnnl_query_ndims_s32
        dnnl_query_dims
        dnnl_query_padded_dims
        dnnl_query_data_type
        dnnl_query_format_kind
        dnnl_query_strides
        dnnl_query_inner_nblks_s32
        dnnl_query_inner_blks
        dnnl_query_inner_idxs

    struct dnnl_engine
    struct dnnl_stream
    struct dnnl_memory
    struct dnnl_memory_desc
    struct dnnl_primitive
    struct dnnl_primitive_desc
    struct dnnl_primitive_attr
    struct dnnl_post_ops
    ctypedef dnnl_engine* dnnl_engine_t
    ctypedef dnnl_stream* dnnl_stream_t
    ctypedef dnnl_memory* dnnl_memory_t
    ctypedef dnnl_memory_desc* dnnl_memory_desc_t
    ctypedef const dnnl_memory_desc* const_dnnl_memory_desc_t
    ctypedef dnnl_primitive* dnnl_primitive_t
    ctypedef dnnl_primitive_desc* dnnl_primitive_desc_t
    ctypedef dnnl_primitive_attr* dnnl_primitive_attr_t
    ctypedef dnnl_post_ops* dnnl_post_ops_t

    ctypedef struct dnnl_version_t:
        int major
        int minor
        int patch
    ctypedef struct dnnl_exec_arg_t:
        int arg
        dnnl_memory_t memory

    const dnnl_version_t* dnnl_version()
    dnnl_cpu_isa_t dnnl_get_effective_cpu_isa()
    dnnl_status_t dnnl_set_primitive_cache_capacity(int capacity)

    dnnl_status_t dnnl_engine_create(dnnl_engine_t* engine, dnnl_engine_kind_t kind, size_t index)
    dnnl_status_t dnnl_stream_create(dnnl_stream_t* stream, dnnl_engine_t engine, unsigned flags)
    dnnl_status_t dnnl_stream_wait(dnnl_stream_t stream)
    dnnl_status_t dnnl_stream_destroy(dnnl_stream_t stream)

    dnnl_status_t dnnl_memory_desc_create_with_strides(
        dnnl_memory_desc_t* md, int ndims, const dnnl_dim_t* dims, dnnl_data_type_t type, const dnnl_dim_t* strides)
    dnnl_status_t dnnl_memory_desc_create_with_tag(
        dnnl_memory_desc_t* md, int ndims, const dnnl_dim_t* dims, dnnl_data_type_t type, dnnl_format_tag_t tag)
    dnnl_status_t dnnl_memory_desc_query(const_dnnl_memory_desc_t md, dnnl_query_t what, void* result)
    size_t dnnl_memory_desc_get_size(const_dnnl_memory_desc_t md)
    dnnl_status_t dnnl_memory_desc_destroy(dnnl_memory_desc_t md)
    dnnl_status_t dnnl_memory_create(
        dnnl_memory_t* memory, const_dnnl_memory_desc_t md, dnnl_engine_t engine, void* handle)
    dnnl_status_t dnnl_memory_destroy(dnnl_memory_t memory)

    dnnl_status_t dnnl_primitive_attr_create(dnnl_primitive_attr_t* attr)
    dnnl_status_t dnnl_primitive_attr_set_scratchpad_mode(dnnl_primitive_attr_t attr, dnnl_scratchpad_mode_t mode)
    dnnl_status_t dnnl_primitive_attr_set_fpmath_mode(dnnl_primitive_attr_t attr, dnnl_fpmath_mode_t mode)
    dnnl_status_t dnnl_primitive_attr_set_post_ops(dnnl_primitive_attr_t attr, dnnl_post_ops_t chain)
    dnnl_status_t dnnl_primitive_attr_destroy(dnnl_primitive_attr_t attr)
    dnnl_status_t dnnl_post_ops_create(dnnl_post_ops_t* chain)
    dnnl_status_t dnnl_post_ops_append_eltwise(dnnl_post_ops_t chain, dnnl_alg_kind_t kind, float alpha, float beta)
    dnnl_status_t dnnl_post_ops_append_binary(dnnl_post_ops_t chain, dnnl_alg_kind_t kind, const_dnnl_memory_desc_t md)
    dnnl_status_t dnnl_post_ops_append_sum(dnnl_post_ops_t chain, float scale, int zero_point, dnnl_data_type_t type)
    dnnl_status_t dnnl_post_ops_destroy(dnnl_post_ops_t chain)

    dnnl_status_t dnnl_primitive_desc_next_impl(dnnl_primitive_desc_t pd)
    dnnl_status_t dnnl_primitive_desc_query(dnnl_primitive_desc_t pd, dnnl_query_t what, int index, void* result)
    const_dnnl_memory_desc_t dnnl_primitive_desc_query_md(dnnl_primitive_desc_t pd, dnnl_query_t what, int index)
    dnnl_status_t dnnl_primitive_desc_destroy(dnnl_primitive_desc_t pd)
    dnnl_status_t dnnl_primitive_create(dnnl_primitive_t* primitive, dnnl_primitive_desc_t pd) except +
    dnnl_status_t dnnl_primitive_get_primitive_desc(dnnl_primitive_t primitive, const dnnl_primitive_desc** pd)
    dnnl_status_t dnnl_primitive_execute(
        dnnl_primitive_t primitive, dnnl_stream_t stream, int count, const dnnl_exec_arg_t* args) except +
    dnnl_status_t dnnl_primitive_destroy(dnnl_primitive_t primitive)

    dnnl_status_t dnnl_reorder_primitive_desc_create(
        dnnl_primitive_desc_t* pd, const_dnnl_memory_desc_t src, dnnl_engine_t src_engine,
        const_dnnl_memory_desc_t dst, dnnl_engine_t dst_engine, dnnl_primitive_attr_t attr) except +
    dnnl_status_t dnnl_convolution_forward_primitive_desc_create(
        dnnl_primitive_desc_t* pd, dnnl_engine_t engine, dnnl_prop_kind_t prop, dnnl_alg_kind_t algorithm,
        const_dnnl_memory_desc_t src, const_dnnl_memory_desc_t weights, const_dnnl_memory_desc_t bias,
        const_dnnl_memory_desc_t dst, const dnnl_dim_t* strides, const dnnl_dim_t* dilates,
        const dnnl_dim_t* before, const dnnl_dim_t* after, dnnl_primitive_attr_t attr) except +
    dnnl_status_t dnnl_deconvolution_forward_primitive_desc_create(
        dnnl_primitive_desc_t* pd, dnnl_engine_t engine, dnnl_prop_kind_t prop, dnnl_alg_kind_t algorithm,
        const_dnnl_memory_desc_t src, const_dnnl_memory_desc_t weights, const_dnnl_memory_desc_t bias,
        const_dnnl_memory_desc_t dst, const dnnl_dim_t* strides, const dnnl_dim_t* dilates,
        const dnnl_dim_t* before, const dnnl_dim_t* after, dnnl_primitive_attr_t attr) except +
    dnnl_status_t dnnl_inner_product_forward_primitive_desc_create(
        dnnl_primitive_desc_t* pd, dnnl_engine_t engine, dnnl_prop_kind_t prop, const_dnnl_memory_desc_t src,
        const_dnnl_memory_desc_t weights, const_dnnl_memory_desc_t bias, const_dnnl_memory_desc_t dst,
        dnnl_primitive_attr_t attr) except +
    dnnl_status_t dnnl_eltwise_forward_primitive_desc_create(
        dnnl_primitive_desc_t* pd, dnnl_engine_t engine, dnnl_prop_kind_t prop, dnnl_alg_kind_t kind,
        const_dnnl_memory_desc_t src, const_dnnl_memory_desc_t dst, float alpha, float beta,
        dnnl_primitive_attr_t attr) except +


cdef extern from "oneapi/dnnl/dnnl_debug.h" nogil:
    const char* dnnl_status2str(dnnl_status_t status)
    const char* dnnl_fmt_tag2str(dnnl_format_tag_t tag)
    const char* dnnl_alg_kind2str(dnnl_alg_kind_t kind)
    const char* dnnl_cpu_isa2str(dnnl_cpu_isa_t isa)


# These let C++ exceptions out, hence `except +`.
cdef extern from "oneapi/dnnl/dnnl_graph.h" nogil:
    ctypedef enum dnnl_graph_layout_type_t:
        dnnl_graph_layout_type_any
        dnnl_graph_layout_type_strided
        dnnl_graph_layout_type_opaque
    ctypedef enum dnnl_graph_tensor_property_t:
        dnnl_graph_tensor_property_variable
        dnnl_graph_tensor_property_constant
    ctypedef enum dnnl_graph_partition_policy_t:
        dnnl_graph_partition_policy_fusion
        dnnl_graph_partition_policy_debug
    ctypedef enum dnnl_graph_op_kind_t:
        pass
    ctypedef enum dnnl_graph_op_attr_t:
        pass

    ctypedef union layout_union:
        dnnl_dims_t strides
        size_t layout_id
    ctypedef struct dnnl_graph_logical_tensor_t:
        size_t id
        int ndims
        dnnl_dims_t dims
        dnnl_data_type_t data_type
        dnnl_graph_tensor_property_t property
        dnnl_graph_layout_type_t layout_type
        layout_union layout

    ctypedef struct dnnl_graph_inplace_pair_t:
        size_t input_id
        size_t output_id

    struct dnnl_graph_allocator
    struct dnnl_graph_op
    struct dnnl_graph_graph
    struct dnnl_graph_partition
    struct dnnl_graph_compiled_partition
    struct dnnl_graph_tensor

    dnnl_status_t dnnl_graph_allocator_create(
        dnnl_graph_allocator** allocator, void* (*allocate)(size_t, size_t) noexcept, void (*release)(void*) noexcept)
    dnnl_status_t dnnl_graph_make_engine_with_allocator(
        dnnl_engine_t* engine, dnnl_engine_kind_t kind, size_t index, dnnl_graph_allocator* allocator) except +
    dnnl_status_t dnnl_graph_set_compiled_partition_cache_capacity(int capacity) except +
    dnnl_status_t dnnl_graph_set_constant_tensor_cache(int enabled) except +
    dnnl_status_t dnnl_graph_logical_tensor_get_mem_size(dnnl_graph_logical_tensor_t* tensor, size_t* size) except +

    dnnl_status_t dnnl_graph_op_create(
        dnnl_graph_op** op, size_t id, dnnl_graph_op_kind_t kind, const char* name) except +
    dnnl_status_t dnnl_graph_op_add_input(dnnl_graph_op* op, dnnl_graph_logical_tensor_t* tensor) except +
    dnnl_status_t dnnl_graph_op_add_output(dnnl_graph_op* op, dnnl_graph_logical_tensor_t* tensor) except +
    dnnl_status_t dnnl_graph_op_set_attr_f32(
        dnnl_graph_op* op, dnnl_graph_op_attr_t name, const float* values, size_t count) except +
    dnnl_status_t dnnl_graph_op_set_attr_s64(
        dnnl_graph_op* op, dnnl_graph_op_attr_t name, const int64_t* values, size_t count) except +
    dnnl_status_t dnnl_graph_op_set_attr_bool(
        dnnl_graph_op* op, dnnl_graph_op_attr_t name, const unsigned char* values, size_t count) except +
    dnnl_status_t dnnl_graph_op_set_attr_str(
        dnnl_graph_op* op, dnnl_graph_op_attr_t name, const char* text, size_t count) except +
    dnnl_status_t dnnl_graph_op_destroy(dnnl_graph_op* op)

    dnnl_status_t dnnl_graph_graph_create(dnnl_graph_graph** graph, dnnl_engine_kind_t kind) except +
    dnnl_status_t dnnl_graph_add_op(dnnl_graph_graph* graph, dnnl_graph_op* op) except +
    dnnl_status_t dnnl_graph_graph_finalize(dnnl_graph_graph* graph) except +
    dnnl_status_t dnnl_graph_graph_filter(dnnl_graph_graph* graph, dnnl_graph_partition_policy_t policy) except +
    dnnl_status_t dnnl_graph_graph_get_partition_num(dnnl_graph_graph* graph, size_t* count) except +
    dnnl_status_t dnnl_graph_graph_get_partitions(
        dnnl_graph_graph* graph, size_t count, dnnl_graph_partition** partitions) except +
    dnnl_status_t dnnl_graph_graph_destroy(dnnl_graph_graph* graph)

    dnnl_status_t dnnl_graph_partition_is_supported(dnnl_graph_partition* partition, unsigned char* answer) except +
    dnnl_status_t dnnl_graph_partition_get_op_num(dnnl_graph_partition* partition, size_t* count) except +
    dnnl_status_t dnnl_graph_partition_get_ops(dnnl_graph_partition* partition, size_t count, size_t* ids) except +
    dnnl_status_t dnnl_graph_partition_get_input_ports_num(dnnl_graph_partition* partition, size_t* count) except +
    dnnl_status_t dnnl_graph_partition_get_output_ports_num(dnnl_graph_partition* partition, size_t* count) except +
    dnnl_status_t dnnl_graph_partition_get_input_ports(
        dnnl_graph_partition* partition, size_t count, dnnl_graph_logical_tensor_t* ports) except +
    dnnl_status_t dnnl_graph_partition_get_output_ports(
        dnnl_graph_partition* partition, size_t count, dnnl_graph_logical_tensor_t* ports) except +
    dnnl_status_t dnnl_graph_partition_compile(
        dnnl_graph_partition* partition, dnnl_graph_compiled_partition* compiled,
        size_t input_count, const dnnl_graph_logical_tensor_t** inputs,
        size_t output_count, const dnnl_graph_logical_tensor_t** outputs, dnnl_engine_t engine) except +
    dnnl_status_t dnnl_graph_partition_destroy(dnnl_graph_partition* partition)

    dnnl_status_t dnnl_graph_compiled_partition_create(
        dnnl_graph_compiled_partition** compiled, dnnl_graph_partition* partition) except +
    dnnl_status_t dnnl_graph_compiled_partition_query_logical_tensor(
        dnnl_graph_compiled_partition* compiled, size_t id, dnnl_graph_logical_tensor_t* tensor) except +
    dnnl_status_t dnnl_graph_compiled_partition_get_inplace_ports(
        dnnl_graph_compiled_partition* compiled, size_t* count, const dnnl_graph_inplace_pair_t** pairs) except +
    dnnl_status_t dnnl_graph_compiled_partition_execute(
        dnnl_graph_compiled_partition* compiled, dnnl_stream_t stream, size_t input_count,
        const dnnl_graph_tensor** inputs, size_t output_count, const dnnl_graph_tensor** outputs) except +
    dnnl_status_t dnnl_graph_compiled_partition_destroy(dnnl_graph_compiled_partition* compiled)
    dnnl_status_t dnnl_graph_tensor_create(
        dnnl_graph_tensor** tensor, dnnl_graph_logical_tensor_t* logical, dnnl_engine_t engine, void* data) except +
    dnnl_status_t dnnl_graph_tensor_destroy(dnnl_graph_tensor* tensor)
