from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "values/dlpack_abi.h" nogil:
    struct DLView:
        void* data
        int32_t device_type
        int32_t ndim
        uint8_t code
        uint8_t bits
        uint16_t lanes
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset
    struct DLLegacy:
        DLView view
        void* context
        void (*deleter)(DLLegacy*) noexcept
    struct DLVersioned:
        uint32_t major
        void* context
        void (*deleter)(DLVersioned*) noexcept
        uint64_t flags
        DLView view
