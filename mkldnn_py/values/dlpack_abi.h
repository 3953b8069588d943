// The structures of the DLPack 1.x exchange protocol, declared from its specification.
#pragma once

#include <cstdint>

struct DLView {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct DLLegacy {
    DLView view;
    void *context;
    void (*deleter)(DLLegacy *);
};

struct DLVersioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(DLVersioned *);
    uint64_t flags;
    DLView view;
};
