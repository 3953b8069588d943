// What the Graph binding needs from C++: names for oneDNN's enumerators, and its allocator callbacks.
#pragma once

#include <cstdint>
#include <map>
#include <new>
#include <string>

#include "oneapi/dnnl/dnnl.h"
#include "oneapi/dnnl/dnnl_graph.h"

namespace graph_support {

#define OP(name) {#name, dnnl_graph_op_##name}
inline std::map<std::string, int> op_kinds() {
    return {
        OP(abs),
        OP(add),
        OP(avg_pool),
        OP(batch_norm_inference),
        OP(clamp),
        OP(concat),
        OP(conv_transpose),
        OP(convolution),
        OP(dequantize),
        OP(divide),
        OP(elu),
        OP(end),
        OP(exp),
        OP(gelu),
        OP(hard_sigmoid),
        OP(hard_swish),
        OP(interpolate),
        OP(layer_norm),
        OP(leaky_relu),
        OP(log),
        OP(log_softmax),
        OP(matmul),
        OP(max_pool),
        OP(maximum),
        OP(minimum),
        OP(mish),
        OP(multiply),
        OP(quantize),
        OP(reduce_max),
        OP(reduce_mean),
        OP(reduce_min),
        OP(reduce_prod),
        OP(reduce_sum),
        OP(relu),
        OP(reorder),
        OP(round),
        OP(sigmoid),
        OP(softmax),
        OP(softplus),
        OP(sqrt),
        OP(square),
        OP(static_reshape),
        OP(static_transpose),
        OP(subtract),
        OP(tanh),
        OP(type_cast),
        OP(wildcard),
#if DNNL_VERSION_MAJOR > 3 || DNNL_VERSION_MINOR >= 6
        OP(group_norm),
#endif
    };
}
#undef OP

#define ATTR(name) {#name, dnnl_graph_op_attr_##name}
inline std::map<std::string, int> attribute_names() {
    return {
        ATTR(alpha),        ATTR(axes),
        ATTR(axis),         ATTR(begin_norm_axis),
        ATTR(beta),         ATTR(data_format),
        ATTR(dilations),    ATTR(epsilon),
        ATTR(exclude_pad),  ATTR(groups),
        ATTR(keep_dims),    ATTR(keep_stats),
        ATTR(kernel),       ATTR(max),
        ATTR(min),          ATTR(mode),
        ATTR(order),        ATTR(output_padding),
        ATTR(pads_begin),   ATTR(pads_end),
        ATTR(qtype),        ATTR(scales),
        ATTR(shape),        ATTR(sizes),
        ATTR(special_zero), ATTR(strides),
        ATTR(transpose_a),  ATTR(transpose_b),
        ATTR(use_affine),   ATTR(weights_format),
        ATTR(zps),
    };
}
#undef ATTR

// The arena lives in another extension module, which hands these over at import.
inline void *(*arena_allocate)(size_t) = nullptr;
inline void (*arena_release)(void *, size_t) = nullptr;

struct Header {  // just before each block, as oneDNN does not say how large a block was when it frees it
    void *start;
    size_t size;
};

inline void *allocate(size_t size, size_t alignment) {
    const size_t step = alignment > 64 ? alignment : 64;
    char *start = size < SIZE_MAX / 2 ? static_cast<char *>(arena_allocate(size + step)) : nullptr;
    if (!start) throw std::bad_alloc();  // oneDNN would use a null pointer
    char *block = start + step - reinterpret_cast<uintptr_t>(start) % step;
    reinterpret_cast<Header *>(block)[-1] = {start, size + step};
    return block;
}

inline void release(void *block) {
    if (!block) return;
    const Header header = static_cast<Header *>(block)[-1];
    arena_release(header.start, header.size);
}

}  // namespace graph_support
