// A threaded, bit-exact copy between two strided views of the same shape.
#pragma once

#include <cstdint>

namespace strided {

constexpr int kMaxAxes = 40;  // 12 axes, split once for each of the 12 blocks on either side

struct Axis {
    int64_t size, src, dst;  // the strides are in bytes; those of the source may be zero or negative
};

struct Box {
    int rank;
    int itemsize;         // 1, 2, 4 or 8
    Axis axes[kMaxAxes];  // innermost in the destination first
    bool bypasses_caches;  // where that is possible: for a destination that is not read soon
};

// Drops axes of size 1, sorts the others and joins those that are adjacent on both sides.
void simplify(Box &box) noexcept;
// Tells whether this CPU has a vectorised transpose for elements of this size.
bool is_vectorised(int itemsize) noexcept;
// Copies a simplified box. Neither pointer needs any alignment.
void copy(const Box &box, const char *src, char *dst, int threads) noexcept;
void copy_bytes(const char *src, char *dst, int64_t size, int threads) noexcept;

}  // namespace strided
