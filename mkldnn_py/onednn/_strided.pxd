from libc.stdint cimport int64_t


cdef extern from "strided_copy.h" namespace "strided" nogil:
    struct Axis:
        int64_t size
        int64_t src
        int64_t dst
    struct Box:
        int rank
        int itemsize
        Axis axes[40]
        bint bypasses_caches
    void simplify(Box& box)
    bint is_vectorised(int itemsize)
    void copy(const Box& box, const char* src, char* dst, int threads)
    void copy_bytes(const char* src, char* dst, int64_t size, int threads)
